//! One BGP session, from the OPEN messages until the connection ends (RFC 4271).

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use bgpkit_parser::models::{AsnLength, BgpError, BgpMessage, BgpNotificationMessage};
use bgpkit_parser::parser::bgp::parse_bgp_message;
use ipnet::IpNet;
use tracing::warn;

use super::flow_rule::FlowRule;
use super::messages::{self, PeerOffer};
use super::route::{Family, Method, Route};
use super::settings::{BgpSettings, PeerSettings};
use super::socket;

/// A change of the routes or a stop waits at most this long.
const POLL_PERIOD: Duration = Duration::from_millis(50);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

// The header of a message is a marker, a length and a type.
const MARKER_BYTES: usize = 16;
const HEADER_BYTES: usize = 19;
const MAX_MESSAGE_BYTES: usize = 4096;
const UPDATE_TYPE: u8 = 2;

/// The error code and the subcode of a NOTIFICATION.
type ErrorCodes = (u8, u8);
const BAD_HEADER: ErrorCodes = (1, 0);
const UNSUPPORTED_VERSION: ErrorCodes = (2, 1);
const BAD_PEER_AS: ErrorCodes = (2, 2);
const UNACCEPTABLE_HOLD_TIME: ErrorCodes = (2, 6);
const UNSUPPORTED_CAPABILITY: ErrorCodes = (2, 7);
const HOLD_TIMER_EXPIRED: ErrorCodes = (4, 0);
const UNEXPECTED_MESSAGE: ErrorCodes = (5, 0);
const ADMINISTRATIVE_SHUTDOWN: ErrorCodes = (6, 2);

pub struct Session<'a> {
    settings: &'a BgpSettings,
    peer: &'a PeerSettings,
    stream: TcpStream,
    /// The received bytes that are not yet a whole message.
    received: Vec<u8>,
    as_length: AsnLength,
    /// The negotiated hold time. `None` means that the session has no timers.
    hold_time: Option<Duration>,
    last_received: Instant,
    last_sent: Instant,
    /// The families that both sides support.
    pub families: Vec<Family>,
    pub has_graceful_restart: bool,
    /// The routes that the peer should have. It has not been sent those for which it lacks the family.
    announced: BTreeMap<(IpNet, Option<FlowRule>), Route>,
}

impl<'a> Session<'a> {
    /// Connects to the peer, and establishes the session unless `is_stopping` becomes true.
    pub fn establish(
        settings: &'a BgpSettings,
        peer: &'a PeerSettings,
        is_restarting: bool,
        is_stopping: impl Fn() -> bool,
    ) -> io::Result<Session<'a>> {
        let stream = socket::connect(peer)?;
        stream.set_read_timeout(Some(POLL_PERIOD))?;
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let is_wanted =
            |family: &Family| peer.methods.iter().any(|&method| (method == Method::Flowspec) == family.is_flowspec);
        let mut session = Session {
            settings,
            peer,
            stream,
            received: Vec::new(),
            as_length: AsnLength::Bits32,
            hold_time: Some(OPEN_TIMEOUT),
            last_received: Instant::now(),
            last_sent: Instant::now(),
            families: Family::ALL.into_iter().filter(is_wanted).collect(),
            has_graceful_restart: false,
            announced: BTreeMap::new(),
        };
        session.send(&messages::open(settings, &session.families, is_restarting))?;
        let mut has_open = false;
        while !is_stopping() {
            match session.receive()? {
                None => {}
                Some(BgpMessage::Open(open)) if !has_open => {
                    session.accept_open(open.version, open.hold_time, PeerOffer::from_open(&open))?;
                    has_open = true;
                }
                Some(BgpMessage::KeepAlive) if has_open => return Ok(session),
                Some(_) => return Err(session.fail(UNEXPECTED_MESSAGE, "the peer sent a message out of order")),
            }
        }
        Err(ErrorKind::Interrupted.into())
    }

    fn accept_open(&mut self, version: u8, hold_seconds: u16, offer: PeerOffer) -> io::Result<()> {
        self.families.retain(|family| offer.families.contains(family));
        let refusal = if version != messages::VERSION {
            Some((UNSUPPORTED_VERSION, format!("the peer speaks BGP version {version}")))
        } else if offer.asn != self.peer.remote_as {
            Some((BAD_PEER_AS, format!("the peer's AS is {}, but `remote-as` is {}", offer.asn, self.peer.remote_as)))
        } else if matches!(hold_seconds, 1 | 2) {
            Some((UNACCEPTABLE_HOLD_TIME, "the peer's hold time is below 3 s".into()))
        } else if !offer.has_four_octet_as && self.settings.local_as > u16::MAX.into() {
            Some((UNSUPPORTED_CAPABILITY, "the peer does not support AS numbers of four octets".into()))
        } else if self.families.is_empty() {
            Some((UNSUPPORTED_CAPABILITY, "the peer accepts none of the address families of its routes".into()))
        } else {
            None
        };
        if let Some((codes, reason)) = refusal {
            return Err(self.fail(codes, &reason));
        }
        let hold_seconds = hold_seconds.min(self.settings.hold_seconds);
        self.hold_time = (hold_seconds > 0).then(|| Duration::from_secs(hold_seconds.into()));
        self.as_length = if offer.has_four_octet_as { AsnLength::Bits32 } else { AsnLength::Bits16 };
        self.has_graceful_restart = offer.has_graceful_restart;
        self.send(&BgpMessage::KeepAlive)
    }

    /// Sends the announcements and the withdrawals that give the peer exactly those of `routes` that it should get.
    pub fn reconcile(&mut self, routes: &BTreeSet<Route>) -> io::Result<()> {
        let for_peer = routes.iter().filter(|route| self.peer.methods.contains(&route.method()));
        let wanted: BTreeMap<_, _> = for_peer.map(|route| (route.key(), route.clone())).collect();
        let previous = std::mem::take(&mut self.announced);
        // The new routes go first, because they may replace some of the old ones.
        for (_, route) in wanted.iter().filter(|&(key, route)| previous.get(key) != Some(route)) {
            match messages::announcement(route, self.settings, self.peer) {
                Some(message) if self.families.contains(&route.family()) => self.send(&message)?,
                _ => warn!(
                    "the BGP peer {} does not accept {}, so it does not get {route}",
                    self.peer.address.ip(),
                    route.family()
                ),
            }
        }
        for (_, route) in previous.iter().filter(|(key, _)| !wanted.contains_key(key)) {
            if self.families.contains(&route.family()) {
                self.send(&messages::withdrawal(route.family(), Some(route)))?;
            }
        }
        self.announced = wanted;
        Ok(())
    }

    /// Tells the peer that it has all the routes, so that it deletes any others that it has kept from an earlier session.
    pub fn send_end_of_rib(&mut self) -> io::Result<()> {
        self.families.clone().into_iter().try_for_each(|family| self.send(&messages::withdrawal(family, None)))
    }

    /// Waits briefly for a message, and keeps the session alive.
    pub fn poll(&mut self) -> io::Result<()> {
        if let Some(BgpMessage::Open(_)) = self.receive()? {
            return Err(self.fail(UNEXPECTED_MESSAGE, "the peer sent a second OPEN"));
        }
        if self.hold_time.is_some_and(|hold_time| self.last_sent.elapsed() >= hold_time / 3) {
            self.send(&BgpMessage::KeepAlive)?;
        }
        Ok(())
    }

    /// Ends the session in such a way that the peer deletes the routes at once.
    pub fn shut_down(mut self) {
        self.fail(ADMINISTRATIVE_SHUTDOWN, "");
    }

    fn send(&mut self, message: &BgpMessage) -> io::Result<()> {
        self.last_sent = Instant::now();
        self.stream.write_all(&message.encode(self.as_length).map_err(io::Error::other)?)
    }

    /// Sends a NOTIFICATION, and returns the error with which the session ends.
    fn fail(&mut self, (code, subcode): ErrorCodes, reason: &str) -> io::Error {
        let notification = BgpNotificationMessage { error: BgpError::new(code, subcode), data: Vec::new() };
        let _ = self.send(&BgpMessage::Notification(notification));
        io::Error::other(reason)
    }

    /// Returns the next message, or `None` if none has arrived or it is an UPDATE.
    fn receive(&mut self) -> io::Result<Option<BgpMessage>> {
        let Some(bytes) = self.take_message()? else {
            let mut buffer = [0; MAX_MESSAGE_BYTES];
            match self.stream.read(&mut buffer) {
                Ok(0) => return Err(io::Error::other("the peer closed the connection")),
                Ok(length) => self.received.extend(&buffer[..length]),
                Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return Err(error);
                }
                Err(_) if self.hold_time.is_some_and(|hold_time| self.last_received.elapsed() > hold_time) => {
                    return Err(self.fail(HOLD_TIMER_EXPIRED, "the peer has been silent for the hold time"));
                }
                Err(_) => {}
            }
            return Ok(None);
        };
        self.last_received = Instant::now();
        if bytes[HEADER_BYTES - 1] == UPDATE_TYPE {
            return Ok(None);
        }
        match parse_bgp_message(&mut bytes.into(), false, &self.as_length) {
            Ok(BgpMessage::Notification(notification)) => {
                Err(io::Error::other(format!("the peer ended the session with {:?}", notification.error)))
            }
            Ok(message) => Ok(Some(message)),
            Err(error) => Err(self.fail(BAD_HEADER, &format!("the peer sent a malformed message: {error}"))),
        }
    }

    /// Removes the first message from the received bytes, if it is complete.
    fn take_message(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(header) = self.received.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let length = usize::from(u16::from_be_bytes([header[MARKER_BYTES], header[MARKER_BYTES + 1]]));
        if header[..MARKER_BYTES] != [0xff; MARKER_BYTES] || !(HEADER_BYTES..=MAX_MESSAGE_BYTES).contains(&length) {
            return Err(self.fail(BAD_HEADER, "the peer does not speak BGP"));
        }
        Ok((self.received.len() >= length).then(|| self.received.drain(..length).collect()))
    }
}
