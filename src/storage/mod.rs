//! Access to files: writing files that must survive a crash or a full disk, and reading the text files of users.

mod atomic_write;
mod io;
pub mod pcapng;
mod pcapng_writer;
mod spool;
pub mod text_file;

pub use atomic_write::replace_file;
pub use io::{identity, uninterrupted};
pub use pcapng_writer::PcapngWriter;
pub use spool::Spool;
