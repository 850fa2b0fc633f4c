//! The way of an alert's rows to those who are told of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::key_matcher::compile_matcher;
use crate::alert::{Action, AlertEvent, AlertTracker, DeliveryStats, RecorderHandle, Syslog};
use crate::metrics::{AlertStats, Outcomes};
use crate::runtime::state::RecentResults;
use crate::sink::{Items, LogFile, OutputRow, SinkQueue, WhenFull};
use crate::sql::physical::Plan;
use crate::types::time::wall_clock;

const QUEUED_LINES: usize = 65_536;
const REQUEST_PERIOD: Duration = Duration::from_millis(200);

/// What becomes of the messages that name a webhook or a program.
pub enum ActionMode {
    Off,
    /// Each is only mentioned on standard error.
    Dry,
    On(Vec<Action>),
}

pub struct AlertDispatcher {
    pub desk: AlertTracker,
    syslog: Syslog,
    acting: ActionMode,
    pub recorder: Option<RecorderHandle>,
    /// The file of `--events`, and the lines that did not reach it.
    log: Option<SinkQueue<String, ()>>,
    unlogged: Arc<AtomicU64>,
    /// Only where the console may look.
    pub journal: Option<Arc<RecentResults>>,
    /// The rows are from files, for which no action is taken.
    pub is_replay: bool,
    raised: BTreeMap<String, u64>,
    withheld: u64,
    looked: Instant,
}

/// The counters of the alerts, of the syslog receivers and of the actions.
pub type Report = (AlertStats, Vec<DeliveryStats>, Vec<DeliveryStats>);

impl AlertDispatcher {
    pub fn new(
        desk: AlertTracker,
        (syslog, acting): (Syslog, ActionMode),
        recorder: Option<RecorderHandle>,
        log: Option<LogFile>,
        when_full: WhenFull,
    ) -> std::io::Result<AlertDispatcher> {
        let unlogged = log.as_ref().map(|file| file.unwritten.clone()).unwrap_or_default();
        let start = |mut file: LogFile| {
            let write = move |lines: Items<String>| lines.for_each(|line| file.write(&line));
            SinkQueue::start("events", QUEUED_LINES, when_full, write)
        };
        let log = log.map(start).transpose()?;
        Ok(AlertDispatcher {
            desk,
            syslog,
            acting,
            recorder,
            log,
            unlogged,
            journal: None,
            is_replay: false,
            raised: BTreeMap::new(),
            withheld: 0,
            looked: Instant::now(),
        })
    }

    pub fn begin(&mut self, plan: &Plan, now: i64) {
        self.desk.begin(plan, now);
        // A counter that first appears at 1 shows no increase.
        for alert in plan.outputs.iter().filter(|output| plan.sends_alerts && output.severity.is_some()) {
            self.raised.entry(alert.name.clone()).or_default();
        }
        if let Some(journal) = &self.journal {
            journal.begin(plan);
            self.desk.open_events().for_each(|raise| journal.note_event(&raise));
        }
        self.recorder.iter().for_each(|recorder| recorder.begin(plan, compile_matcher));
    }

    /// Takes a row of the output with this number.
    pub fn observe(&mut self, number: usize, row: OutputRow, time: i64) {
        if let Some(journal) = &self.journal {
            journal.note_row(number, row, time);
            self.desk.id_of(number, row).into_iter().for_each(|id| journal.note_values(&id, row, time));
        }
        if self.desk.is_heard() {
            self.desk.observe(number, row, time);
            if row.output.severity.is_some() && row.output.life_cycle.is_none() {
                self.flush();
            }
        }
    }

    fn actions(&self) -> &[Action] {
        if let ActionMode::On(actions) = &self.acting { actions } else { &[] }
    }

    pub fn tell(&mut self, event: &AlertEvent) {
        if !event.audience.skips_syslog {
            self.syslog.send(event);
        }
        for name in &event.audience.actions {
            match (&self.acting, self.actions().iter().find(|action| action.is_named(name))) {
                (ActionMode::Off, _) => {}
                (ActionMode::Dry, _) => info!("dry run: {name} would get: {}", event.sentence(usize::MAX)),
                _ if self.is_replay => {}
                (_, Some(action)) => action.send(event),
                (_, None) => {
                    warn!("the action {name} is gone, and misses: {}", event.sentence(usize::MAX))
                }
            }
        }
        self.journal.iter().for_each(|journal| journal.note_event(event));
        self.withheld += u64::from(event.fact("withheld").is_some());
        self.recorder.iter().for_each(|recorder| recorder.hear(event));
        if self.log.as_ref().is_some_and(|log| !log.push(event.json() + "\n")) {
            self.unlogged.fetch_add(1, SeqCst);
        }
    }

    /// Sends what the desk has ready.
    pub fn flush(&mut self) {
        let mut desk = std::mem::take(&mut self.desk);
        desk.send(|event| {
            if let (None | Some("raised"), Some(count)) = (event.state(), self.raised.get_mut(&event.name)) {
                *count += 1;
            }
            self.tell(event);
        });
        self.desk = desk;
    }

    /// Every row up to this time has been observed.
    pub fn advance(&mut self, now: i64) {
        if self.desk.has_lives() {
            self.desk.raise();
            self.flush();
            self.desk.run_timers(now);
            self.flush();
        }
    }

    /// Sees to what operators have asked for, and to what the actions have to say.
    pub fn look_around(&mut self) {
        if self.looked.elapsed() >= REQUEST_PERIOD {
            self.looked = Instant::now();
            self.desk.take_requests(wall_clock());
            self.flush();
            self.pass_on_news();
        }
    }

    fn pass_on_news(&mut self) {
        while let Some(news) = self.actions().iter().find_map(Action::take_news) {
            self.tell(&news);
        }
    }

    pub fn settle(&self) -> bool {
        self.log.as_ref().is_none_or(SinkQueue::settle) && self.unlogged.load(SeqCst) == 0
    }

    /// Whether a receiver or an action has yet to get some message.
    pub fn has_waiting(&self) -> bool {
        let mut all = self.syslog.deliveries().into_iter().chain(self.actions().iter().map(Action::delivery));
        all.any(|delivery| delivery.waiting > 0)
    }

    pub fn report(&self) -> Report {
        let alerts = AlertStats {
            raised: self.raised.clone(),
            open: self.desk.open_keys(),
            held_back: self.desk.held_back(),
            withheld: self.withheld,
            unlogged: self.unlogged.load(SeqCst),
            captures: self.recorder.as_ref().map(|recorder| Outcomes::of(&recorder.counts)).unwrap_or_default(),
            uncaptured: self.recorder.as_ref().map_or(0, |recorder| recorder.feed.missed.load(SeqCst)),
        };
        (alerts, self.syslog.deliveries(), self.actions().iter().map(Action::delivery).collect())
    }

    pub fn finish(mut self) -> Report {
        self.desk.finish();
        self.flush();
        let actions = match &mut self.acting {
            ActionMode::On(actions) => {
                actions.iter().for_each(Action::wind_down);
                actions.iter_mut().map(Action::finish).collect()
            }
            _ => Vec::new(),
        };
        self.pass_on_news();
        self.recorder.iter_mut().for_each(RecorderHandle::finish);
        self.log.take().into_iter().for_each(SinkQueue::finish);
        (self.report().0, self.syslog.finish(), actions)
    }
}
