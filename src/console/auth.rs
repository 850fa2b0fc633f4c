//! Who may read and who may ask. Packet data is private, and a page in any browser on the machine can send requests to loopback.

use std::io::{self, Read};
use std::net::IpAddr;

use hyper::header::{AUTHORIZATION, HOST, HeaderMap, ORIGIN};
use hyper::http::uri::Authority;

pub struct AccessControl {
    pub token: String,
    pub is_on_loopback: bool,
}

impl AccessControl {
    pub fn new_token() -> io::Result<String> {
        let mut bytes = [0; 16];
        std::fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
        Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
    }

    /// Whether another site's page has sent it: as it says, or by a name that the site has pointed at loopback.
    pub fn is_foreign(&self, headers: &HeaderMap) -> bool {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let is_own =
            |origin: &str| origin.split_once("://").is_some_and(|(_, place)| Some(place) == text(HOST.as_str()));
        // A link from elsewhere may open the page, which it then cannot read.
        let is_embedded = matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"))
            && text("sec-fetch-dest") != Some("document");
        text(ORIGIN.as_str()).is_some_and(|origin| !is_own(origin))
            || is_embedded
            || (self.is_on_loopback && !names_loopback(headers) && !self.has_token(headers))
    }

    pub fn may_read(&self, headers: &HeaderMap) -> bool {
        self.is_on_loopback || self.has_token(headers)
    }

    pub fn has_token(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        // The time that this takes does not tell where the two differ.
        let difference = |given: &[u8]| self.token.bytes().zip(given).fold(0, |bits, (a, b)| bits | (a ^ b));
        given.is_some_and(|given| given.len() == self.token.len() && difference(given) == 0)
    }
}

fn names_loopback(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok()) else { return false };
    let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>();
    host.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
