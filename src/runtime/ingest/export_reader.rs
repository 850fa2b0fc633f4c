//! Does the part of finding flow records that needs the frames in input order.
//!
//! A flow export can be read only with a template from an earlier export. [`ExportReader`] holds the templates of one
//! input. It also decides how long windows wait for flow records: see [`FlowLag`].

use std::sync::Arc;

use crate::exec::{MemoryReservation, PacketNeeds};
use crate::packet::decode::HeaderWords;
use crate::packet::schema::record_field;
use crate::packet::{AnomalyCounters, FlowCollector, FlowExports, Frames, ReassembledMessages, Source};
use crate::runtime::input_clock::InputClock;
use crate::runtime::settings::Settings;
use crate::runtime::state::TemplateCache;
use crate::sql::physical::Plan;
use crate::types::time::{END, SECOND, START};

/// Changed templates are copied to the cache at most this often. Unchanged ones are copied at the second interval, which
/// records that their exporters are still sending.
const MIN_SAVE_INTERVAL_NS: u64 = 2 * SECOND as u64;
const MAX_SAVE_INTERVAL_NS: u64 = 300 * SECOND as u64;

/// How far the watermark is held back so that routers have time to export their flows.
///
/// For example, take a lag of 60 s that begins when the arrival watermark is at 100 s. The delayed watermark stays at
/// 100 s until the arrival watermark reaches 160 s, and follows 60 s behind it from then on.
#[derive(Clone, Copy)]
pub struct FlowLag {
    /// The length of the lag, which is `--flow-timeout`.
    pub duration_ns: i64,
    /// The arrival watermark when the lag began. A watermark never moves back, so the delayed watermark starts here.
    min_watermark: i64,
}

impl FlowLag {
    const NONE: FlowLag = FlowLag { duration_ns: 0, min_watermark: START };

    /// Converts an arrival watermark of packets to the watermark that applies to flow records.
    pub fn delay(self, arrival_watermark: i64) -> i64 {
        arrival_watermark.saturating_sub(self.duration_ns).max(self.min_watermark)
    }
}

/// The results of processing one burst in input order. The buffers are reused from one burst to the next.
pub struct Reassembled {
    /// The DNS, TLS and HTTP messages over TCP that the burst has completed, in the order of their last frames.
    pub messages: ReassembledMessages,
    /// The indexes of the frames that are UDP datagrams to or from a DNS port, if DNS is wanted.
    pub dns_datagrams: Vec<u32>,
    /// The header words of all the frames, if any messages are wanted. Otherwise this is empty.
    pub headers: HeaderWords,
    /// The flow records in the burst, in the order of their frames.
    pub exports: FlowExports,
    /// The problems that were found in the burst's messages and exports.
    pub anomalies: AnomalyCounters,
    /// The ordinal of each frame, on a sensor that reads a file and bases its ordinals on time. Otherwise this is
    /// empty.
    pub ordinals: Vec<i64>,
    /// The lag that is in force at the end of the burst.
    pub flow_lag: FlowLag,
}

impl Default for Reassembled {
    fn default() -> Reassembled {
        Reassembled {
            messages: ReassembledMessages::default(),
            dns_datagrams: Vec::new(),
            headers: HeaderWords::default(),
            exports: FlowExports::default(),
            anomalies: AnomalyCounters::default(),
            ordinals: Vec::new(),
            flow_lag: FlowLag::NONE,
        }
    }
}

impl Reassembled {
    /// Removes the messages, flow records and anomalies of the previous burst.
    fn clear(&mut self) {
        self.messages.clear();
        self.dns_datagrams.clear();
        self.headers.clear();
        self.exports.clear();
        self.anomalies = AnomalyCounters::default();
    }
}

/// The flow exporters' templates of one input.
pub struct ExportReader {
    flow_collector: FlowCollector,
    template_memory: MemoryReservation,
    /// Whether captured packets are searched for flow exports. A live run never searches them, because anyone could
    /// send a forged export past the mirror port.
    reads_captured_exports: bool,
    /// This is `None` while the watermark does not wait for flow records.
    flow_lag: Option<FlowLag>,
    /// The earliest time that a flow record has covered, or [`END`] if there has been no record. This time may be
    /// before the first packet of the input.
    pub earliest_flow_time: i64,
    /// The `--flows` port under which the templates are saved, if they are.
    port: Option<u16>,
    saved_at_ns: i64,
}

impl ExportReader {
    /// Creates a state that looks for nothing until [`ExportReader::set_plan`] is called.
    pub fn new(settings: &Settings) -> ExportReader {
        ExportReader {
            flow_collector: FlowCollector::new(settings.flow_settings.clone(), settings.memory_pool.limit()),
            template_memory: MemoryReservation::new(&settings.memory_pool),
            reads_captured_exports: false,
            flow_lag: None,
            earliest_flow_time: END,
            port: None,
            saved_at_ns: 0,
        }
    }

    /// Loads the cached templates of `port`, and saves them there from now on. An ad hoc query has no port, and loads the
    /// templates of all ports.
    pub fn use_template_cache(&mut self, port: Option<u16>, cache: &TemplateCache, now_ns: i64) {
        self.port = port;
        for (cached_port, exporters) in cache.exporters() {
            if port.is_none_or(|port| port == cached_port) {
                self.flow_collector.restore(&exporters, now_ns);
            }
        }
    }

    pub fn save_templates_if_due(&mut self, cache: &TemplateCache, now_ns: i64) {
        let interval_ns =
            if self.flow_collector.has_unsaved_changes() { MIN_SAVE_INTERVAL_NS } else { MAX_SAVE_INTERVAL_NS };
        if now_ns.abs_diff(self.saved_at_ns) >= interval_ns {
            self.save_templates(cache, now_ns);
        }
    }

    pub fn save_templates(&mut self, cache: &TemplateCache, now_ns: i64) {
        self.saved_at_ns = now_ns;
        if let Some(port) = self.port {
            cache.update(port, Arc::new(self.flow_collector.save()));
        }
    }

    /// Adds the exports that are still incomplete at the end of the input to the losses in `reassembled`.
    pub fn finish(&mut self, reassembled: &mut Reassembled) {
        self.flow_collector.finish(&mut reassembled.exports, &mut reassembled.anomalies);
    }

    /// Configures the reader for `plan`. The templates are kept.
    ///
    /// A live run waits for flow records if it has a `--flows` socket. A run over a file waits from the start if the
    /// plan reads `FLOW` by name. If the plan reads flows only through `TRAFFIC`, the wait begins at the first export.
    pub fn set_plan(&mut self, plan: &Plan, settings: &Settings, is_live: bool) {
        self.reads_captured_exports = !is_live && plan.reads_exports();
        let flow_columns = PacketNeeds::for_source(plan, Source::Flows).columns;
        let label_fields = record_field::IN_IFACE_NAME..=record_field::OUT_IFACE_DESCRIPTION;
        self.flow_collector.settings.reads_interface_labels = flow_columns.range(label_fields).next().is_some();
        self.flow_collector.settings.expects_exports = plan.reads_flow_stream() || plan.reads_source(Source::Counters);
        let waits_for_flows = if is_live { settings.receives_flows } else { plan.reads_flow_stream() };
        self.flow_lag =
            waits_for_flows.then_some(FlowLag { duration_ns: settings.flow_settings.timeout_ns, min_watermark: START });
    }

    pub fn flow_lag(&self) -> FlowLag {
        self.flow_lag.unwrap_or(FlowLag::NONE)
    }

    /// Replaces the contents of `reassembled` with the flow records in a burst of captured frames.
    pub fn process_captured(&mut self, frames: &Frames, clock_before: InputClock, reassembled: &mut Reassembled) {
        reassembled.clear();
        if self.reads_captured_exports {
            let is_from_flow_socket = false;
            self.flow_collector.process(
                frames,
                is_from_flow_socket,
                &mut reassembled.exports,
                &mut reassembled.anomalies,
            );
        }
        if self.flow_lag.is_none()
            && let Some(first_export) = reassembled.exports.first_export_row
        {
            self.start_flow_lag(frames, clock_before, first_export as usize);
        }
        self.template_memory.resize(self.flow_collector.memory_bytes());
        self.update_earliest_flow_time(frames, clock_before, &reassembled.exports);
        reassembled.flow_lag = self.flow_lag();
    }

    /// Replaces the contents of `reassembled` with the flow records in a burst from a `--flows` socket.
    pub fn process_exports(&mut self, frames: &Frames, clock_before: InputClock, reassembled: &mut Reassembled) {
        reassembled.clear();
        let is_from_flow_socket = true;
        self.flow_collector.process(frames, is_from_flow_socket, &mut reassembled.exports, &mut reassembled.anomalies);
        self.template_memory.resize(self.flow_collector.memory_bytes());
        self.update_earliest_flow_time(frames, clock_before, &reassembled.exports);
        reassembled.flow_lag = self.flow_lag();
    }

    /// Starts to hold the watermark back, from its value when the frame at `export_row` arrived. `clock` is the input
    /// clock before `frames`.
    fn start_flow_lag(&mut self, frames: &Frames, mut clock: InputClock, export_row: usize) {
        for frame in &frames.list[..=export_row] {
            clock.observe(frame.time);
        }
        let flow_settings = &self.flow_collector.settings;
        let min_watermark = clock.arrival_watermark(flow_settings.lateness_ns);
        self.flow_lag = Some(FlowLag { duration_ns: flow_settings.timeout_ns, min_watermark });
    }

    /// Moves the earliest flow time back to the start of the earliest record in `exports`. `clock` is the input clock
    /// before `frames`.
    ///
    /// A record never extends the time into a window that may have closed before the record arrived. The result is
    /// therefore the same however the input is divided into bursts.
    fn update_earliest_flow_time(&mut self, frames: &Frames, mut clock: InputClock, exports: &FlowExports) {
        let flow_lag = self.flow_lag();
        let mut observed_frames = 0;
        for run in &exports.runs {
            // The clock only advances, so once this holds, no later record can lower the time.
            if self.earliest_flow_time <= flow_lag.delay(clock.now) {
                return;
            }
            let row = run.row as usize;
            let export_time = frames.list[row].time;
            for frame in &frames.list[observed_frames..=row] {
                clock.observe(frame.time);
            }
            observed_frames = row + 1;
            let open_since = flow_lag.delay(clock.now.max(export_time));
            self.earliest_flow_time = self.earliest_flow_time.min(run.summary.times.from.max(open_since));
        }
    }
}
