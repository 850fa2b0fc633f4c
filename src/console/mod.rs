//! The HTTP server behind `--listen`: the console's web page, its JSON API, `/metrics` and `/healthz`.
//!
//! The server runs on one thread of its own, and packet capture never waits for a client. A request passes through
//! these modules:
//!
//! 1. [`server`] accepts the connection, performs the TLS handshake, and enforces the connection limits.
//! 2. [`routes`] lists the routes, and applies the checks of [`auth`] in a fixed order.
//! 3. A handler builds the response from the shared [`ConsoleState`]. [`assets`] serves the files of the page. [`api`],
//!    [`incidents`] and [`catalog`] read the data of the run. [`adhoc`] runs queries, [`saved_queries`] keeps them, and
//!    [`actions`] changes alerts and mitigations.
//!
//! [`status`] summarises a run for the API and for `wireql top`, and [`error`] lists the error responses.
//! `docs/api.md` describes the API from a client's point of view.

mod actions;
mod adhoc;
mod adhoc_input;
mod api;
mod assets;
mod auth;
mod catalog;
mod error;
mod incidents;
mod request;
mod routes;
mod saved_queries;
mod server;
mod state;
mod status;

pub use auth::AccessControl;
pub use server::ConsoleServer;
pub use state::{AdHocSettings, ConsoleState, MAX_HISTORY_QUERIES};
pub use status::StatusSnapshot;
