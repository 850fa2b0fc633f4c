//! Starts, controls and stops the recorder's thread.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::directory::{PcapCounters, PcapDirectory};
use super::matcher::KeyMatcher;
use super::recorder::{PcapRecorder, PcapRequest, PcapRule, RecorderFeed, RecorderMessage};
use crate::alert::event::AlertEvent;
use crate::sink::WhenFull;
use crate::sql::physical::{KeyLineage, Plan};
use crate::threads::propagate_panic;

/// The alert dispatcher's handle on the recorder's thread.
pub struct RecorderHandle {
    pub feed: Arc<RecorderFeed>,
    pub counters: Arc<PcapCounters>,
    /// This is `None` once the thread has been joined.
    thread: Option<JoinHandle<()>>,
}

impl RecorderHandle {
    /// Starts the thread. `when_full` decides whether the workers wait for a recorder that has fallen behind.
    pub fn start(directory: PcapDirectory, when_full: WhenFull) -> io::Result<RecorderHandle> {
        let (sender, receiver) = mpsc::channel();
        let feed = Arc::new(RecorderFeed::new(sender, when_full));
        let counters = directory.counters.clone();
        let recorder = PcapRecorder::new(directory, feed.clone());
        let thread = thread::Builder::new().name("recorder".into()).spawn(move || recorder.run(&receiver))?;
        Ok(RecorderHandle { feed, counters, thread: Some(thread) })
    }

    /// Switches to the rules of a new plan. `compile_matcher` is called for each rule that has the `capture` option.
    pub fn begin_plan(&self, plan: &Plan, compile_matcher: impl Fn(&[KeyLineage]) -> Box<dyn KeyMatcher>) {
        let mut rules = Vec::new();
        for output in &plan.outputs {
            if let Some(life_cycle) = &output.life_cycle
                && let Some(max_packets) = life_cycle.max_pcap_packets
            {
                let matcher = compile_matcher(&life_cycle.key_lineages);
                rules.push(PcapRule { name: output.name.clone(), max_packets, matcher });
            }
        }
        self.feed.set_enabled(!rules.is_empty());
        self.feed.send(RecorderMessage::NewPlan(rules));
    }

    /// Starts a pcap if the event is a raise that has a `capture` attribute.
    pub fn handle_event(&self, event: &AlertEvent) {
        if event.is_raise()
            && let Some(file_name) = event.attribute("capture")
        {
            self.feed.send(RecorderMessage::StartPcap(PcapRequest {
                rule_name: event.name.clone(),
                file_name: file_name.into(),
                raised_at: event.time,
                key_part_hashes: event.key_part_hashes.clone(),
            }));
        }
    }

    /// Saves the pcaps that are in progress, and waits for the thread to end.
    pub fn finish(&mut self) {
        self.feed.send(RecorderMessage::Stop);
        if let Some(thread) = self.thread.take() {
            propagate_panic(thread.join());
        }
    }
}
