//! The streams and fields that a query can name.
//!
//! # Columns
//!
//! A field is identified by the index of its column, which is the same in the batches of all streams. A batch of frames
//! ends after the hidden columns, and the other batches also have the record fields. Only the columns that the running
//! queries use are filled. The rest stay empty.
//!
//! | Columns | Defined in | Filled by |
//! |---|---|---|
//! | Packet fields, such as `srcIP` | `packet_field.rs` ([`FIELDS`]) | The reader in the field's own entry |
//! | Hidden columns, which queries cannot name | `hidden_column.rs` | [`field::read`] or the runtime |
//! | Record fields, such as `qname` | [`record_field`] | The code that produces the stream's rows |
//!
//! [`STREAMS`] lists the columns that each stream exposes. [`field`] looks fields up by index, and has constants for
//! the indexes that other code needs.
//!
//! # Adding a packet field
//!
//! 1. Add the offset of the header field to `packet/ip` or `packet/link`, under the name that its RFC uses.
//! 2. Add an entry to [`FIELDS`], anywhere before `sensor` that does not separate a group of adjacent fields. Increase
//!    the length in the type of `FIELDS`. For example:
//!
//!    ```text
//!    inline_field!("urgent_pointer", Integer, 16, "The TCP urgent pointer",
//!        |packet| packet.transport_field::<2>(TCP, tcp::URGENT_POINTER)),
//!    ```
//!
//!    Every packet stream then has the field. The index constants in [`field`] are calculated from the names at compile
//!    time, so they need no renumbering. Assertions in `field.rs` list the groups of fields that must stay adjacent,
//!    and stop the build if a group is separated.
//! 3. If the field reads beyond the fixed part of the transport header, add it to `field::NEED_WHOLE_FRAME`.
//!    Otherwise, a live capture may truncate the bytes that the field needs. Add the field to `field::NAMED_ONLY` in
//!    any case, so that the columns of `SELECT *` stay as they were released.
//! 4. Optionally, add the field to [`SimpleFrame::locate`], so that conditions on it can be tested in the kernel.
//! 5. To offer the field on `DNS`, `TLS` or `HTTP` too, add a constant in `field.rs` and list it in [`STREAMS`]. For
//!    `FLOW` or `CONN`, also fill the column as for a record field.
//! 6. Add a case to `packet/tests/fields.rs`, and run `WIREQL_BLESS=1 cargo test transcripts`. That command updates
//!    `docs/reference.md`, which contains the output of `wireql fields`.
//!
//! # Adding a record field
//!
//! 1. Add a line to [`record_field`]. The line also defines the constant for the field's index.
//! 2. List the constant in the stream's entry in [`STREAMS`], and in [`Stream::is_named_only`] if the stream is released.
//! 3. Fill the column where the stream's rows are produced: `push_field` in `packet/app` for `DNS`, `TLS` and `HTTP`,
//!    `FlowExports::read_column` for `FLOW`, `exec/operators/connections` for `CONN`, and `metrics` for `STATS`. Each of
//!    these has a catch-all match arm, so the compiler does not report a missing field.
//! 4. Add a test, and update `docs/reference.md` with the same command.
//!
//! # What must not change
//!
//! Checkpoints and the cluster log identify a stage by its fingerprint (see `sql/physical/signature.rs`). State that
//! was stored under another fingerprint cannot be used. A fingerprint depends on:
//!
//! - The name of each stream, including the two internal streams that queries cannot name.
//! - The main name and the type of each field.
//! - The order of the fields of `CONN`, because later stages refer to those columns by position.
//!
//! A fingerprint does not depend on a field's column index, aliases, usual width or description. However, the order of
//! a stream's fields is also the order of the columns of `SELECT *`, so do not reorder existing fields.

mod definition;
pub mod field;
mod file_stream;
pub mod header_readers;
mod hidden_column;
mod packet_field;
mod predicate;
mod readers;
pub mod record_field;
#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has kernel filters"))]
mod simple_frame;
mod stream;

pub use file_stream::FileSchema;
pub use packet_field::FIELDS;
pub use predicate::PushdownPredicate;
#[cfg(target_os = "linux")]
pub use simple_frame::{FieldLocation, SimpleFrame};
pub use stream::{CONN, EXPORTED_TRAFFIC, STREAMS, Source, Stream, TCP_AND_UDP, TCP_HEALTH, TRAFFIC};
