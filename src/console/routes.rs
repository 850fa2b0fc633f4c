//! Maps each request to its handler, and applies the access checks and the security headers.
//!
//! The checks run in this order, and the first check that fails determines the response:
//!
//! | Check                                                      | Status on failure |
//! |------------------------------------------------------------|-------------------|
//! | The request does not come from another web site            | 403               |
//! | The method is GET or HEAD, or is POST for `/api/ask`       | 405               |
//! | The route is public, or the client has the required access | 401               |
//! | The route exists                                           | 404               |

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, Method};
use axum::middleware::{map_request, map_request_with_state};
use axum::routing::{get, post};
use tower_http::set_header::SetResponseHeaderLayer;

use super::error::ApiError;
use super::state::ConsoleState;
use super::{adhoc, api, assets};

const AD_HOC_PATH: &str = "/api/ask";

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// The headers of every response. These headers stop a browser from caching packet data, from running the data as
/// code, and from exposing the data to other sites.
const SECURITY_HEADERS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

/// Builds the service that answers all requests.
pub fn router(console: Arc<ConsoleState>) -> Router {
    let routes = public_routes().merge(protected_routes(&console)).with_state(console.clone());

    // The outer router has no routes of its own, so its layers run before any path or method is matched.
    // The layer that is added last runs first.
    let mut router = Router::new()
        .fallback_service(routes)
        .layer(map_request(reject_wrong_method))
        .layer(map_request_with_state(console, reject_cross_site));
    for (name, value) in SECURITY_HEADERS {
        let layer = SetResponseHeaderLayer::overriding(HeaderName::from_static(name), HeaderValue::from_static(value));
        router = router.layer(layer);
    }
    router
}

/// Returns the routes that never need the token. The files of the page contain no data.
fn public_routes() -> Router<Arc<ConsoleState>> {
    assets::routes().route("/healthz", get(api::health))
}

/// Returns the routes that expose the run's data. Unknown paths are protected in the same way.
fn protected_routes(console: &Arc<ConsoleState>) -> Router<Arc<ConsoleState>> {
    let run_query = post(adhoc::run_query).route_layer(map_request_with_state(console.clone(), require_token));
    Router::new()
        .route("/metrics", get(api::metrics))
        .route("/api/state", get(api::state))
        .route("/api/events", get(api::state_events))
        .route("/api/plan", get(api::plan))
        .route("/api/rows/{output}", get(api::rows))
        .route("/api/alerts/{id}", get(api::alert))
        .route("/api/captures/{name}", get(api::alert_pcap))
        .route(AD_HOC_PATH, run_query.get(not_found))
        .fallback(not_found)
        .layer(map_request_with_state(console.clone(), require_read_access))
}

async fn reject_cross_site(State(console): State<Arc<ConsoleState>>, request: Request) -> Result<Request, ApiError> {
    if console.access_control.is_cross_site(request.headers()) { Err(ApiError::CrossSite) } else { Ok(request) }
}

async fn reject_wrong_method(request: Request) -> Result<Request, ApiError> {
    match *request.method() {
        Method::GET | Method::HEAD => Ok(request),
        Method::POST if request.uri().path() == AD_HOC_PATH => Ok(request),
        _ => Err(ApiError::MethodNotAllowed),
    }
}

async fn require_read_access(State(console): State<Arc<ConsoleState>>, request: Request) -> Result<Request, ApiError> {
    if console.access_control.may_read(request.headers()) { Ok(request) } else { Err(ApiError::TokenRequired) }
}

async fn require_token(State(console): State<Arc<ConsoleState>>, request: Request) -> Result<Request, ApiError> {
    if console.access_control.has_token(request.headers()) { Ok(request) } else { Err(ApiError::TokenRequired) }
}

async fn not_found() -> ApiError {
    ApiError::NotFound
}
