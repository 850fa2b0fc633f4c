//! The threads that keep a session with each peer, and bring each peer up to date with the wanted routes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ipnet::IpNet;
use tracing::warn;

use super::route::{Family, Method, Route};
use super::session::Session;
use super::settings::BgpSettings;
use crate::threads::{Unpoisoned, propagate_panic};

/// The delay before the first new attempt to connect. It doubles up to the maximum.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// If the routes have not been confirmed for this long, the rest of wireql is stuck and could never withdraw them.
const MAX_UNCONFIRMED_TIME: Duration = Duration::from_secs(300);

/// A session has been established, or has failed for a new reason.
pub struct SessionChange {
    pub peer: IpAddr,
    /// `None` if the session is up.
    pub failure: Option<String>,
}

struct SpeakerState {
    /// `None` until the routes are first set. Connecting earlier would delete the routes of the previous run.
    routes: Option<Arc<BTreeSet<Route>>>,
    confirmed_at: Instant,
    /// For each peer, the negotiated families if its session is up.
    families: Vec<Option<Vec<Family>>>,
    changes: Vec<SessionChange>,
    /// When the speaker is stopping, whether the peers are to keep the routes for the next run.
    keeps_routes: Option<bool>,
}

struct SpeakerShared {
    settings: Arc<BgpSettings>,
    state: Mutex<SpeakerState>,
    /// Signalled when the routes are first set, and at a stop.
    changed: Condvar,
}

pub struct BgpSpeaker {
    shared: Arc<SpeakerShared>,
    threads: Vec<JoinHandle<()>>,
}

impl BgpSpeaker {
    pub fn start(settings: Arc<BgpSettings>) -> io::Result<BgpSpeaker> {
        let peers = settings.peers.len();
        let state = SpeakerState {
            routes: None,
            confirmed_at: Instant::now(),
            families: vec![None; peers],
            changes: Vec::new(),
            keeps_routes: None,
        };
        let shared = Arc::new(SpeakerShared { settings, state: Mutex::new(state), changed: Condvar::new() });
        let spawn = |peer| {
            let shared = shared.clone();
            thread::Builder::new().name("bgp".into()).spawn(move || shared.run(peer))
        };
        Ok(BgpSpeaker { threads: (0..peers).map(spawn).collect::<io::Result<_>>()?, shared })
    }

    /// Replaces the wanted routes. The caller must repeat the call regularly, even if they have not changed.
    pub fn set_routes(&self, routes: BTreeSet<Route>) {
        let mut state = self.shared.lock();
        state.confirmed_at = Instant::now();
        if state.routes.as_deref() != Some(&routes) && state.routes.replace(Arc::new(routes)).is_none() {
            self.shared.changed.notify_all();
        }
    }

    /// Returns false if every peer that should get such a route has refused its family.
    pub fn may_be_accepted(&self, method: Method, prefix: IpNet) -> bool {
        let state = self.shared.lock();
        self.shared.settings.peers.iter().zip(&state.families).any(|(peer, families)| {
            peer.methods.contains(&method)
                && families.as_ref().is_none_or(|list| list.contains(&Family::new(method, prefix)))
        })
    }

    pub fn take_changes(&self) -> Vec<SessionChange> {
        std::mem::take(&mut self.shared.lock().changes)
    }

    /// Returns whether each peer's session is up.
    pub fn sessions(&self) -> BTreeMap<String, bool> {
        let state = self.shared.lock();
        let peers = self.shared.settings.peers.iter().map(|peer| peer.address.ip().to_string());
        peers.zip(state.families.iter().map(Option::is_some)).collect()
    }

    /// Ends the sessions. With `keeps_routes`, the peers keep the routes for the restart time.
    pub fn finish(self, keeps_routes: bool) {
        self.shared.lock().keeps_routes = Some(keeps_routes);
        self.shared.changed.notify_all();
        self.threads.into_iter().for_each(|thread| propagate_panic(thread.join()));
    }
}

impl SpeakerShared {
    fn lock(&self) -> MutexGuard<'_, SpeakerState> {
        self.state.lock().unpoisoned()
    }

    fn is_stopping(&self) -> bool {
        self.lock().keeps_routes.is_some()
    }

    /// The body of the thread for the peer with this index.
    fn run(&self, index: usize) {
        let peer = &self.settings.peers[index];
        let is_waiting = |state: &mut SpeakerState| state.routes.is_none() && state.keeps_routes.is_none();
        drop(self.changed.wait_while(self.lock(), is_waiting).unpoisoned());
        let (mut is_restarting, mut delay, mut last_failure) = (true, FIRST_RETRY_DELAY, None);
        while !self.is_stopping() {
            let result =
                Session::establish(&self.settings, peer, is_restarting, || self.is_stopping()).and_then(|session| {
                    if std::mem::take(&mut is_restarting) && !session.has_graceful_restart {
                        warn!(
                            "the BGP peer {} has no graceful restart, so a restart of wireql will flap its routes",
                            peer.address.ip()
                        );
                    }
                    (delay, last_failure) = (FIRST_RETRY_DELAY, None);
                    self.serve(index, session)
                });
            let mut state = self.lock();
            state.families[index] = None;
            let failure = result.err().map(|error| error.to_string());
            if failure != last_failure && state.keeps_routes.is_none() {
                state.changes.push(SessionChange { peer: peer.address.ip(), failure: failure.clone() });
            }
            last_failure = failure;
            drop(self.changed.wait_timeout_while(state, delay, |state| state.keeps_routes.is_none()).unpoisoned());
            delay = (delay * 2).min(MAX_RETRY_DELAY);
        }
    }

    /// Keeps an established session up to date, until it fails or the speaker stops.
    fn serve(&self, index: usize, mut session: Session) -> io::Result<()> {
        let mut state = self.lock();
        state.families[index] = Some(session.families.clone());
        state.changes.push(SessionChange { peer: self.settings.peers[index].address.ip(), failure: None });
        drop(state);

        let no_routes = Arc::default();
        let mut sent: Option<Arc<BTreeSet<Route>>> = None;
        loop {
            let state = self.lock();
            let confirmed = state.routes.as_ref().filter(|_| state.confirmed_at.elapsed() < MAX_UNCONFIRMED_TIME);
            let (routes, keeps_routes) = (confirmed.unwrap_or(&no_routes).clone(), state.keeps_routes);
            drop(state);
            if sent.as_ref().is_none_or(|sent| !Arc::ptr_eq(sent, &routes)) {
                session.reconcile(&routes)?;
                if sent.replace(routes).is_none() {
                    session.send_end_of_rib()?;
                }
            }
            match keeps_routes {
                None => session.poll()?,
                // A connection that ends without a NOTIFICATION starts a graceful restart.
                Some(true) => return Ok(()),
                Some(false) => {
                    session.shut_down();
                    return Ok(());
                }
            }
        }
    }
}
