//! Decides which clients may read data and which may run ad hoc queries or take actions.
//!
//! Packet data is private. Listening on loopback does not protect the data by itself, because a page from any web site
//! can make a browser on the same machine send requests to loopback. The console therefore also rejects cross-site
//! requests.

use std::io;
use std::net::IpAddr;

use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, AsHeaderName, HOST, ORIGIN};
use axum::http::uri::Authority;
use subtle::ConstantTimeEq;

/// The access rules of one listener.
pub struct AccessControl {
    /// The bearer token. Every POST needs the token.
    pub token: String,
    /// Whether the listener is on a loopback address, where reading data needs no token unless `requires_token` is set.
    pub is_on_loopback: bool,
    /// The value of `--require-token`.
    pub requires_token: bool,
}

impl AccessControl {
    /// Returns a random token of 32 hexadecimal digits.
    pub fn generate_token() -> io::Result<String> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(io::Error::other)?;
        Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
    }

    /// Returns whether the request appears to come from a page of another web site.
    pub fn is_cross_site(&self, headers: &HeaderMap) -> bool {
        has_foreign_origin(headers) || is_cross_site_subresource(headers) || self.may_be_dns_rebinding(headers)
    }

    /// Returns whether the request may be part of a DNS rebinding attack.
    ///
    /// A web site can point its own host name at loopback. The browser then treats the console as part of that site,
    /// and only the `Host` header reveals the difference. With `--require-token` such a site can read nothing, so a proxy may
    /// use any name.
    fn may_be_dns_rebinding(&self, headers: &HeaderMap) -> bool {
        self.is_on_loopback && !self.requires_token && !is_host_loopback(headers) && !self.has_token(headers)
    }

    /// Returns whether the client may read the run's data.
    pub fn may_read(&self, headers: &HeaderMap) -> bool {
        (self.is_on_loopback && !self.requires_token) || self.has_token(headers)
    }

    /// Returns whether the request has the header `Authorization: Bearer TOKEN` with the correct token.
    pub fn has_token(&self, headers: &HeaderMap) -> bool {
        let offered = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        // A comparison in constant time does not reveal how many leading bytes are correct.
        offered.is_some_and(|offered| offered.ct_eq(self.token.as_bytes()).into())
    }
}

/// Returns the value of a header. A value that is not printable ASCII is returned as an empty string.
fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Returns whether the request has an `Origin` header that does not match its `Host` header.
fn has_foreign_origin(headers: &HeaderMap) -> bool {
    let Some(origin) = header_text(headers, ORIGIN) else { return false };
    match origin.split_once("://") {
        Some((_scheme, authority)) => Some(authority) != header_text(headers, HOST),
        None => true,
    }
}

/// Returns whether the browser reports that another site is loading the response into one of that site's pages.
/// A link from another site to the console is allowed, because the other site cannot read the page that opens.
fn is_cross_site_subresource(headers: &HeaderMap) -> bool {
    matches!(header_text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"))
        && header_text(headers, "sec-fetch-dest") != Some("document")
}

/// Returns whether the `Host` header is `localhost` or a loopback address, with any port.
fn is_host_loopback(headers: &HeaderMap) -> bool {
    let Some(authority) = headers.get(HOST).and_then(|value| Authority::try_from(value.as_bytes()).ok()) else {
        return false;
    };
    let host = authority.host();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
