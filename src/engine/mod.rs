//! Runs queries inside another program, on the caller's thread.
//!
//! A [`Compiler`] turns GSQL into [`Queries`], and each [`Engine`] is one run of them. The caller supplies the input and
//! the time, so the engine starts no thread, reads no clock and shares no state with another engine.

mod compiler;
mod error;
mod run;

pub use compiler::{Compiler, Queries};
pub use error::{CompileError, InputError};
pub use run::{Engine, Statistics};
