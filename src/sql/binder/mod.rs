//! Resolves names and assigns types.

pub mod clauses;
mod expression;
pub mod functions;
mod options;
mod params;
pub mod scope;
mod streams;
mod tables;
pub mod typing;

pub use clauses::{Clauses, made_unique};
pub use expression::{Binder, stand_in};
pub use options::QueryOptions;
pub use scope::{Globals, Input, Scope, names_read};
pub use streams::Streams;
