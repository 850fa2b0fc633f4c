//! Maps each request to its handler, and applies the access checks and the security headers.
//!
//! The checks run in this order, and the first check that fails determines the response:
//!
//! | Check                                                      | Status on failure |
//! |------------------------------------------------------------|-------------------|
//! | The request does not come from another web site            | 403               |
//! | The method is GET or HEAD, or is POST for a POST route     | 405               |
//! | The route is public, or the client has the required access | 401               |
//! | The route exists                                           | 404               |

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, Method};
use axum::middleware::{map_request, map_request_with_state};
use axum::routing::{MethodRouter, get, post};
use tower_http::set_header::SetResponseHeaderLayer;

use super::error::ApiError;
use super::state::ConsoleState;
use super::{actions, adhoc, api, assets, catalog, incidents, saved_queries};

const AD_HOC_PATH: &str = "/api/ask";
const ACTIONS_PATH: &str = "/api/actions";
const SAVED_QUERIES_PATH: &str = "/api/saved-queries";

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

/// The headers of every response. These headers stop a browser from caching packet data, from running the data as
/// code, and from exposing the data to other sites. `x-accel-buffering` makes nginx pass each event on at once.
const COMMON_HEADERS: [(&str, &str); 6] = [
    ("x-accel-buffering", "no"),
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
    for (name, value) in COMMON_HEADERS {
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
    let with_token = |route: MethodRouter<_>| route.route_layer(map_request_with_state(console.clone(), require_token));
    Router::new()
        .route("/metrics", get(api::metrics))
        .route("/api/state", get(api::state))
        .route("/api/events", get(api::state_events))
        .route("/api/plan", get(api::plan))
        .route("/api/rows/{output}", get(api::rows))
        .route("/api/alerts/{id}", get(api::alert))
        .route("/api/captures/{name}", get(api::alert_pcap))
        .route("/api/capture-status/{name}", get(api::alert_pcap_status))
        .route("/api/catalog", get(catalog::catalog))
        .route("/api/customers", get(catalog::customers))
        .route("/api/incidents", get(incidents::list))
        .route("/api/incidents/{id}", get(incidents::incident))
        .route(AD_HOC_PATH, with_token(post(adhoc::run_query)).get(not_found))
        .route(ACTIONS_PATH, with_token(post(actions::take_action)).get(not_found))
        .route(SAVED_QUERIES_PATH, with_token(post(saved_queries::change)).get(saved_queries::list))
        .fallback(not_found)
        .layer(map_request_with_state(console.clone(), require_read_access))
}

async fn reject_cross_site(State(console): State<Arc<ConsoleState>>, request: Request) -> Result<Request, ApiError> {
    if console.access_control.is_cross_site(request.headers()) { Err(ApiError::CrossSite) } else { Ok(request) }
}

async fn reject_wrong_method(request: Request) -> Result<Request, ApiError> {
    match *request.method() {
        Method::GET | Method::HEAD => Ok(request),
        Method::POST if [AD_HOC_PATH, ACTIONS_PATH, SAVED_QUERIES_PATH].contains(&request.uri().path()) => Ok(request),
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
