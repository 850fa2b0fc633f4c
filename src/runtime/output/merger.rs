//! Merges the rows of all shards and workers into their one order, and passes them to the sinks.
//!
//! The order is that of a monitor that took one packet at a time: a window's rows leave when the
//! watermark reaches its end, and a selected packet's row leaves as the packet comes.

use std::cmp::Ordering;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use super::provenance::{Provenance, id_in_window};
use super::sinks::Sinks;
use crate::exec::{
    BatchPool, Destination, ExecContext, Frontier, MemoryPool, MemoryReservation, Message, Progress, Watermark,
    sort_rows,
};
use crate::metrics::Ticker;
use crate::runtime::rings::{Idle, Rings};
use crate::runtime::state::RunContext;
use crate::sink::{OutputRow, RowProvenance};
use crate::sql::physical::{Order, Plan, Role, Target};
use crate::types::{Batch, Quality};

/// A batch of selected packets, whose last three columns are their horizon, ordinal and time.
struct Selected {
    /// The next row's ordinal, and what settles ties: its edge, its worker, and the batch's arrival.
    place: (i64, usize, usize, u64),
    output: usize,
    batch: Batch,
    next: usize,
}

fn stamps(batch: &Batch, row: usize) -> [i64; 3] {
    batch.columns.last_chunk().map_or([0; 3], |columns| columns.each_ref().map(|column| column.words[row]))
}

/// The earliest is the greatest, and so the top of a heap.
impl Ord for Selected {
    fn cmp(&self, other: &Self) -> Ordering {
        other.place.cmp(&self.place)
    }
}

impl PartialOrd for Selected {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Selected {
    fn eq(&self, other: &Self) -> bool {
        self.place == other.place
    }
}

impl Eq for Selected {}

pub struct Merger<'a> {
    plan: &'a Plan,
    pub sinks: &'a mut Sinks,
    control: &'a RunContext,
    /// Only on an aggregator.
    pub provenance: Option<Provenance>,
    /// It is going over what an earlier process has told of.
    is_mute: bool,
    mirror_weight: u64,
    /// The progress of each origin that feeds an output.
    frontiers: BTreeMap<Option<usize>, Frontier>,
    shards: usize,
    /// When the input ends, so much of it may be yet to be exported.
    lag_ns: i64,
    /// By their end, and then their output.
    windows: BTreeMap<(i64, usize), Batch>,
    selected: BinaryHeap<Selected>,
    arrivals: u64,
    /// How many more rows each output may give.
    pub allowances: Vec<u64>,
    released: Watermark,
    last_end: Option<i64>,
    /// When the low level last ended a window, and the last such time that has been measured from.
    stamp: u64,
    measured_stamp: u64,
    held_bytes: usize,
    /// Over the memory limit, a window that has more than this takes no more rows. A join can give far more than it holds.
    most_window_bytes: Option<usize>,
    account: Arc<MemoryPool>,
    charge: MemoryReservation,
}

impl<'a> Merger<'a> {
    /// `now` is when the plan takes over. On a file it is the start of time.
    pub fn new(
        plan: &'a Plan,
        context: &ExecContext,
        sinks: &'a mut Sinks,
        control: &'a RunContext,
        now: i64,
    ) -> Merger<'a> {
        sinks.begin(plan, now);
        control.metrics.forget_costs();
        control.metrics.edit(|stats| stats.partition.clone_from(&plan.partition.name));
        let feeding = plan.edges.iter().filter(|edge| plan.leaves(edge));
        let allowance = |order: &Order| if let Order::Packets { limit } = order { *limit } else { u64::MAX };
        Merger {
            plan,
            sinks,
            control,
            provenance: (plan.tier == Role::Aggregator).then(Provenance::default),
            is_mute: false,
            mirror_weight: context.mirror_weight,
            frontiers: feeding.map(|edge| (edge.origin.stage(), Frontier::new(context.shards))).collect(),
            shards: context.shards,
            lag_ns: 0,
            windows: BTreeMap::new(),
            selected: BinaryHeap::new(),
            arrivals: 0,
            allowances: plan.outputs.iter().map(|output| allowance(&output.order)).collect(),
            released: Watermark::FIRST,
            last_end: None,
            stamp: 0,
            measured_stamp: 0,
            held_bytes: 0,
            most_window_bytes: context.may_summarise.then_some(context.account.limit() / 2),
            account: context.account.clone(),
            charge: MemoryReservation::new(&context.account),
        }
    }

    pub fn lagging(self, lag_ns: i64) -> Merger<'a> {
        Merger { lag_ns, ..self }
    }

    /// Runs until every producer has said its last. It can then be run again, if they go on.
    pub fn run(&mut self, rings: &Rings, mut idle: Idle) {
        let mut pace = Ticker::new();
        self.frontiers.values_mut().for_each(|frontier| *frontier = Frontier::new(self.shards));
        self.released = Watermark::FIRST;
        while !self.is_done() && self.control.handle.failure().is_none() {
            if !rings.receive(Destination::Output, |message| self.receive(message, &rings.spares)) {
                idle.wait(false);
            }
            self.tend(&rings.spares, &mut pace);
        }
        self.post();
        self.control.handle.note_output_done();
    }

    pub fn is_done(&self) -> bool {
        self.released.is_last
    }

    /// Does all that follows from the messages that it has had.
    pub fn tend(&mut self, spares: &BatchPool, pace: &mut Ticker) {
        self.sinks.announce(&self.control.overload);
        if self.is_mute {
            let watermark = self.mark().watermark;
            let past = self.windows.extract_if(.., |(end, _), _| *end <= watermark);
            self.held_bytes -= past.map(|(_, window)| window.bytes()).sum::<usize>();
        } else {
            self.sinks.alerting.look_around();
            self.release(spares);
        }
        self.charge.set(self.held_bytes);
        if pace.is_due(&self.control.metrics) {
            self.post();
        }
    }

    pub fn post(&mut self) {
        self.sinks.post(self.plan, self.control);
    }

    pub fn mute(&mut self) {
        self.is_mute = true;
    }

    /// Selected packets go only now, all at once: at any other pace, one could go that the earlier process still held.
    pub fn unmute(&mut self, spares: &BatchPool) {
        self.tend(spares, &mut Ticker::new());
        while self.next_packet(self.mark()).is_some() {
            self.release_packet(0, spares);
        }
        self.is_mute = false;
    }

    fn mark(&self) -> Watermark {
        Watermark::least(self.frontiers.values().map(Frontier::mark))
    }

    /// The stamps of the first selected packet, if the mark lets it go.
    fn next_packet(&self, mark: Watermark) -> Option<[i64; 3]> {
        let head = self.selected.peek().map(|selected| stamps(&selected.batch, selected.next));
        head.filter(|&[horizon, ordinal, _]| mark.is_last || (ordinal < mark.ordinal && horizon <= mark.watermark))
    }

    pub fn receive(&mut self, message: Message, spares: &BatchPool) {
        match message {
            Message::Progress(progress) => {
                for (number, loss) in progress.by_edge(self.plan, self.mirror_weight) {
                    let edge = &self.plan.edges[number];
                    match (&mut self.sinks.uplink, edge.target) {
                        (Some(uplink), _) if self.plan.is_shipped(edge) => uplink.lose(number, loss),
                        (None, Target::Output(output)) if loss.grade.quality == Quality::LowerBound => {
                            self.sinks.alerting.desk.doubt(output, loss.times)
                        }
                        _ => {}
                    }
                }
                let Progress { origin, producer, mark, stamp, .. } = progress;
                self.frontiers.entry(origin).and_modify(|frontier| frontier.advance(producer, mark));
                self.stamp = self.stamp.max(stamp);
            }
            Message::Rows { edge, batch, .. } if self.sinks.uplink.is_some() => {
                self.sinks.uplink.iter_mut().for_each(|uplink| uplink.take(edge, &batch));
                spares.give(batch);
            }
            Message::Rows { edge, producer, batch } => {
                let Target::Output(output) = self.plan.edges[edge].target else { return };
                match self.plan.outputs[output].order {
                    Order::Packets { .. } => self.hold_packets((edge, output), producer, batch),
                    Order::Windows(_) => {
                        self.hold_window(output, &batch);
                        spares.give(batch);
                    }
                }
            }
        }
    }

    fn hold_window(&mut self, output: usize, batch: &Batch) {
        let window = self.windows.entry((batch.times.to, output)).or_default();
        if self.most_window_bytes.is_some_and(|most| window.bytes() > most && self.account.is_over()) {
            window.grade.quality = Quality::LowerBound;
            self.control.metrics.edit(|stats| stats.rows.given_up += batch.len as u64);
            return;
        }
        self.held_bytes -= window.bytes();
        window.append(&batch.borrowed(), &batch.rows());
        window.grade = window.grade.worst(batch.grade);
        self.held_bytes += window.bytes();
    }

    fn hold_packets(&mut self, (edge, output): (usize, usize), worker: usize, batch: Batch) {
        self.held_bytes += batch.bytes();
        self.arrivals += 1;
        let [_, ordinal, _] = stamps(&batch, 0);
        self.selected.push(Selected { place: (ordinal, edge, worker, self.arrivals), output, batch, next: 0 });
    }

    /// Lets go of every row that nothing still to come could precede.
    fn release(&mut self, spares: &BatchPool) {
        let mark = self.mark();
        if let Some(uplink) = &mut self.sinks.uplink {
            uplink.reach(mark);
            self.released = mark;
        }
        if mark == self.released {
            return;
        }
        loop {
            let end = self.windows.first_key_value().map(|((end, _), _)| *end).filter(|&end| end <= mark.watermark);
            let head = self.next_packet(mark);
            // A window that the input's end cut short clears nothing. All windows of one end come before its timers run.
            let reached = [end, head.map(|[horizon, ..]| horizon.saturating_add(1))]
                .into_iter()
                .flatten()
                .min()
                .map_or(mark.watermark, |next| next - 1);
            if end.is_none() || end != self.last_end {
                self.sinks.alerting.advance(reached.min(mark.observed.to.saturating_sub(self.lag_ns)));
            }
            match (end, head) {
                (None, None) => break,
                (Some(end), Some([horizon, ..])) if end <= horizon => self.release_window(),
                (_, Some([.., time])) => self.release_packet(time, spares),
                (Some(_), None) => self.release_window(),
            }
        }
        self.sinks.flush();
        if mark.watermark > self.released.watermark && self.stamp > self.measured_stamp {
            self.sinks.close_latency.0.saturating_record(self.control.handle.stamp().saturating_sub(self.stamp));
            self.measured_stamp = self.stamp;
        }
        if self.allowances.iter().all(|&rows| rows == 0) {
            self.control.handle.note_satisfied();
        }
        self.released = mark;
    }

    fn release_window(&mut self) {
        let Some(((end, number), mut batch)) = self.windows.pop_first() else { return };
        self.last_end = Some(end);
        let output = &self.plan.outputs[number];
        let Order::Windows(keys) = &output.order else { return };
        // A window that the end of input cut short is an event of that time, and not of the future.
        let time = end.min(self.control.handle.end_of_input());
        self.sinks.preview(output, &batch);
        let mut note = self.provenance.as_ref().map(|provenance| {
            // No stage here has graded the rows that sensors have finished.
            let is_finished = || self.plan.shipped().any(|(_, edge)| edge.target == Target::Output(number));
            let may_lack = batch.grade.quality == Quality::LowerBound || is_finished();
            let missing = if may_lack { provenance.missing(self.plan, number, end) } else { Vec::new() };
            if !missing.is_empty() {
                batch.grade.quality = Quality::LowerBound;
            }
            RowProvenance { id: 0, missing }
        });
        for (place, index) in (0..).zip(sort_rows(&batch, keys)) {
            note.iter_mut().for_each(|note| note.id = id_in_window(&output.name, end, place));
            self.sinks.send(
                number,
                OutputRow { output, batch: &batch, index: index as usize, note: note.as_ref() },
                time,
            );
        }
        self.held_bytes -= batch.bytes();
    }

    fn release_packet(&mut self, time: i64, spares: &BatchPool) {
        let Some(mut first) = self.selected.peek_mut() else { return };
        let number = first.output;
        let row = OutputRow { output: &self.plan.outputs[number], batch: &first.batch, index: first.next, note: None };
        let (ordinal, _, sensor, _) = first.place;
        let note = self
            .provenance
            .as_mut()
            .map(|own| RowProvenance { id: own.id_of_packet(number, row, sensor, ordinal), missing: Vec::new() });
        if let Some(left) = self.allowances[number].checked_sub(1).filter(|_| !self.is_mute) {
            self.allowances[number] = left;
            self.sinks.send(number, OutputRow { note: note.as_ref(), ..row }, time);
        }
        first.next += 1;
        if first.next < first.batch.len {
            first.place.0 = stamps(&first.batch, first.next)[1];
        } else {
            let batch = PeekMut::pop(first).batch;
            self.held_bytes -= batch.bytes();
            spares.give(batch);
        }
    }
}
