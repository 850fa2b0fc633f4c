//! The functions that need more than a fixed signature.
//!
//! A scalar function with fixed argument types is defined in [`crate::sql::scalar`]. The functions here accept several
//! types, need a constant argument, or depend on other rows. Each is a [`Function`](call::Function): its names, its
//! entry in `wireql fields`, and a Rust function that binds a call of it through a [`CallBinder`](call::CallBinder).
//!
//! To add a function, add an entry to the table in one of these files:
//!
//! | File | Contents |
//! |---|---|
//! | [`window`] | Functions that define a window or describe a group, such as `hop` and `rate`. |
//! | [`aggregate`] | Exact aggregates, such as `sum`. |
//! | [`sketch`] | Approximate aggregates, such as `top_k`. |
//! | [`over`] | Functions that need OVER, such as `rank` and `ewma`. |
//! | [`general`] | Scalar functions, such as `coalesce` and `regexp_matches`. |
//!
//! [`registry`] finds a function by name and checks that the call is allowed where it appears.

mod aggregate;
mod calendar;
mod call;
mod general;
mod models;
mod names;
mod over;
mod registered;
mod registry;
mod sampling;
mod sketch;
mod window;

pub use registry::{bind_call, function_docs};
