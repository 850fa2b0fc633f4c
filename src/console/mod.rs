//! The HTTP server behind `--listen`: the console's web page, its JSON API, `/metrics` and `/healthz`.
//!
//! The server runs on one thread of its own, and packet capture never waits for a client. A request passes through
//! these modules:
//!
//! 1. [`server`] accepts the connection, performs the TLS handshake, and enforces the connection limits.
//! 2. [`routes`] lists the routes, and applies the checks of [`auth`] in a fixed order.
//! 3. A handler builds the response from the shared [`ConsoleState`]. The handlers are in [`assets`] for the files of
//!    the page, in [`api`] for the data of the run, and in [`adhoc`] for ad hoc queries.
//!
//! [`status`] summarises a run for the API and for `wireql top`, and [`error`] lists the error responses.
//! `docs/console.md` describes the API from a client's point of view.

mod adhoc;
mod api;
mod assets;
mod auth;
mod error;
mod routes;
mod server;
mod state;
mod status;

pub use auth::AccessControl;
pub use server::ConsoleServer;
pub use state::{AdHocSettings, ConsoleState};
pub use status::StatusSnapshot;
