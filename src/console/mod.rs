//! What `--listen` serves: the page, its API, the metrics and the health check.

mod adhoc;
mod api;
mod auth;
mod response;
mod routes;
mod server;

pub use adhoc::Asking;
pub use api::Glance;
pub use auth::Guard;
pub use routes::Site;
pub use server::Server;



