//! What `--listen` serves: the page, its API, the metrics and the health check.

mod adhoc;
mod api;
mod auth;
mod response;
mod routes;
mod server;

pub use adhoc::AdHocSettings;
pub use api::StatusSnapshot;
pub use auth::AccessControl;
pub use routes::ConsoleState;
pub use server::Server;
