//! The scalar functions, which compute one value from the values in one row.
//!
//! A function is implemented by a *kernel*, which takes a column for each argument and fills a column of results. A
//! kernel cannot fail: a row that has no valid result, such as `sqrt(-1)`, gets NULL.
//!
//! - A [`ScalarFunction`] is one overload of a function with fixed argument types. Its entry holds its names, types,
//!   kernel and documentation. [`SCALAR_GROUPS`] lists all the entries.
//! - A [`ScalarCall`] is a named kernel, as it appears in a plan. The binder makes it from a [`ScalarFunction`]. For a
//!   function that accepts any type or needs a constant argument, the binder calls a constructor in [`cast`],
//!   [`conditional`] or [`pattern`] instead.
//!
//! # Adding a function
//!
//! Add an entry to `FUNCTIONS` in `numeric.rs`, `text.rs`, `time.rs`, `address.rs` or `sketches.rs`:
//!
//! ```text
//! overload(&["tan"], &[Float], Float, |args, out| map_floats(args, out, |[x]| x.tan()))
//!     .with_doc("tan(x)", "Tangent of x, which is in radians"),
//! ```
//!
//! The arguments of `overload` are the name followed by any aliases, the parameter types, the return type and the
//! kernel. The `map_` functions in `row_loops.rs` turn a closure for one row into a kernel, and handle NULL arguments.
//!
//! To accept other types, add another entry with the same name and without `with_doc`. The binder chooses the first
//! entry that the arguments can be converted to, so put an integer overload before a float overload.
//!
//! The function then appears in `wireql fields`, from which `docs/reference.md` is generated.
//!
//! **The name of a call is a stored format.** Stage fingerprints include it, and checkpoints and the cluster log store
//! those fingerprints. Never change the first name of a released function. Add an alias instead.

mod address;
pub mod cast;
pub mod conditional;
mod function;
mod numeric;
pub mod pattern;
mod registry;
mod row_loops;
mod sketches;
mod text;
pub mod time;

pub use address::{IS_SUBNET, IS_WITHIN, geoip_lookup};
pub use function::{ScalarCall, ScalarFunction};
pub use registry::SCALAR_GROUPS;
pub use row_loops::MAX_STRING_BYTES;
pub use sketches::{frequency, join_counted_strings, pack_values, read_quantile, round_for_quantiles};
