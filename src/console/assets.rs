//! Serves the files of the web page, which are compiled into the binary from `page/`.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, get};

use super::state::ConsoleState;

/// One file of the web page.
struct Asset {
    name: &'static str,
    content_type: &'static str,
    content: &'static str,
}

macro_rules! asset {
    ($name:literal, $content_type:expr) => {
        Asset { name: $name, content_type: $content_type, content: include_str!(concat!("page/", $name)) }
    };
}

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

const INDEX: Asset = asset!("index.html", "text/html; charset=utf-8");

const ASSETS: &[Asset] = &[
    INDEX,
    asset!("console.css", "text/css; charset=utf-8"),
    asset!("icon.svg", "image/svg+xml"),
    asset!("main.js", JAVASCRIPT),
    asset!("dom.js", JAVASCRIPT),
    asset!("api.js", JAVASCRIPT),
    asset!("chart.js", JAVASCRIPT),
    asset!("sheet.js", JAVASCRIPT),
    asset!("plan.js", JAVASCRIPT),
    asset!("overview.js", JAVASCRIPT),
    asset!("alerts.js", JAVASCRIPT),
    asset!("queries.js", JAVASCRIPT),
    asset!("health.js", JAVASCRIPT),
    asset!("ask.js", JAVASCRIPT),
];

/// Returns a route `/NAME` for each file, and the route `/` for `index.html`.
pub fn routes() -> Router<Arc<ConsoleState>> {
    let mut router = Router::new().route("/", serve(&INDEX));
    for asset in ASSETS {
        router = router.route(&format!("/{}", asset.name), serve(asset));
    }
    router
}

fn serve(asset: &Asset) -> MethodRouter<Arc<ConsoleState>> {
    get(([(CONTENT_TYPE, asset.content_type)], asset.content))
}
