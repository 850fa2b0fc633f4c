//! One timely worker: a shard of the high level, and its part in the exchange.
//!
//! All workers go in step. What one sends in a tick is with its receiver when timely's frontier has passed that tick, and
//! is then taken in an order that does not depend on who was quicker.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Operator, Probe};
use timely::dataflow::{InputHandleVec, ProbeHandle};
use timely::worker::Worker;

use super::log_state::AcceptedChunk;
use super::peers::Channels;
use crate::cluster::log::rows;
use crate::exec::{
    BatchPool, Checkpoint, Destination, EvictionStats, ExecContext, Message, OutputBuffer, Progress, Router, Shard,
    Watermark,
};
use crate::sql::physical::Plan;
use crate::types::time::Interval;
use crate::types::{Batch, Loss};

const SPARES: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub enum Item {
    /// To be unpacked and exchanged.
    Chunk(AcceptedChunk),
    /// From the log. With no mark, a chunk was damaged.
    Advance(Option<Watermark>, Vec<(usize, Loss)>),
    Shard(Message),
    /// Go on after a pause, and first read these checkpoints, if there are any, as of a time.
    Resume(Option<Restoring>),
    Quit,
    /// These are for the first worker.
    Output(Message),
    Paused(Vec<u8>),
    Relief(EvictionStats),
    Stop,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Restoring {
    pub checkpoints: Vec<Vec<u8>>,
    pub now: i64,
    /// No replay has rebuilt the stages that are in no snapshot.
    pub is_of_all_stages: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct ExchangeMessage {
    to: usize,
    /// The entry that it comes of, or else [`LATER`]; its sender; and a count of the sender's.
    order: (u64, usize, u64),
    item: Item,
}

/// After the rows of all entries.
pub const LATER: u64 = u64::MAX;

pub struct AggregatorWorker<'p> {
    plan: &'p Plan,
    context: ExecContext,
    kept: Vec<bool>,
    shard: Shard<'p>,
    pub dock: OutputBuffer,
    routers: BTreeMap<usize, Router>,
    mark: Watermark,
    is_paused: bool,
    pub has_quit: bool,
    number: usize,
    sent: u64,
    input: InputHandleVec<u64, (u64, ExchangeMessage)>,
    inbox: Rc<RefCell<BTreeMap<u64, Vec<ExchangeMessage>>>>,
    probe: ProbeHandle<u64>,
    worker: Worker,
}

impl<'p> AggregatorWorker<'p> {
    pub fn new(channels: Channels, plan: &'p Plan, context: &ExecContext) -> AggregatorWorker<'p> {
        let mut worker = Worker::new(timely::WorkerConfig::default(), channels.open(), Some(Instant::now()));
        let (mut input, probe) = (InputHandleVec::new(), ProbeHandle::new());
        let inbox: Rc<RefCell<BTreeMap<u64, Vec<ExchangeMessage>>>> = Rc::default();
        worker.dataflow::<u64, _, _>(|scope| {
            let (inbox, by_receiver) =
                (inbox.clone(), Exchange::new(|(_, parcel): &(u64, ExchangeMessage)| parcel.to as u64));
            let stream = input.to_stream(scope).unary::<timely::container::CapacityContainerBuilder<Vec<()>>, _, _, _>(
                by_receiver,
                "inbox",
                |_, _| {
                    move |input, _| {
                        input.for_each(|_, parcels| {
                            let inbox = &mut *inbox.borrow_mut();
                            parcels.drain(..).for_each(|(tick, parcel)| inbox.entry(tick).or_default().push(parcel));
                        })
                    }
                },
            );
            stream.probe_with(&probe);
        });
        let (number, context) = (worker.index(), context.clone());
        let router = |stage: usize| (stage, Router::new(&plan.stages[stage].shard_key, context.shards, context.seed));
        AggregatorWorker {
            plan,
            kept: plan.kept_stages(),
            shard: Shard::new(plan, number, &context),
            dock: OutputBuffer::new(BatchPool::new(SPARES)),
            routers: plan.shipped().filter_map(|(_, edge)| edge.target.stage()).map(router).collect(),
            context,
            mark: Watermark::FIRST,
            is_paused: false,
            has_quit: false,
            number,
            sent: 0,
            input,
            inbox,
            probe,
            worker,
        }
    }

    pub fn count(&self) -> usize {
        self.context.shards
    }

    pub fn send(&mut self, to: usize, entry: u64, item: Item) {
        self.sent += 1;
        let tick = *self.input.time();
        self.input.send((tick, ExchangeMessage { to, order: (entry, self.number, self.sent), item }));
    }

    pub fn broadcast(&mut self, entry: u64, item: impl Fn() -> Item) {
        (0..self.count()).for_each(|to| self.send(to, entry, item()));
    }

    /// Waits for what all have sent in this tick, and does the work that follows. Gives `pass_on` all that a leader needs.
    pub fn tick(&mut self, mut pass_on: impl FnMut(Item, &BatchPool)) {
        let tick = *self.input.time();
        self.input.advance_to(tick + 1);
        self.worker.step_or_park_while(None, || self.probe.less_equal(&tick));
        let mut parcels = self.inbox.borrow_mut().remove(&tick).unwrap_or_default();
        parcels.sort_unstable_by_key(|parcel| parcel.order);
        for ExchangeMessage { order: (entry, ..), item, .. } in parcels {
            match item {
                Item::Chunk(chunk) => self.exchange(entry, chunk),
                Item::Shard(message) => self.shard.receive(message, &mut self.dock),
                Item::Resume(restoring) => self.resume(restoring),
                Item::Quit => self.has_quit = true,
                Item::Advance(mark, losses) => {
                    self.mark = mark.unwrap_or(self.mark);
                    for progress in self.as_progress(&losses) {
                        if self.number == 0 {
                            pass_on(Item::Output(Message::Progress(progress.clone())), &self.dock.spares);
                        }
                        self.shard.receive(Message::Progress(progress), &mut self.dock);
                    }
                    pass_on(Item::Advance(mark, losses), &self.dock.spares);
                }
                item => pass_on(item, &self.dock.spares),
            }
        }
        self.work();
    }

    /// The log's mark stands for that of every worker and shard of every sensor.
    fn as_progress(&self, losses: &[(usize, Loss)]) -> Vec<Progress> {
        let origins = std::collections::BTreeSet::from_iter(self.plan.shipped().map(|(_, edge)| edge.origin.stage()));
        let of_origin = |origin| losses.iter().filter(move |(edge, _)| self.plan.edges[*edge].origin.stage() == origin);
        let progress = |origin, producer| Progress {
            origin,
            producer,
            mark: self.mark,
            losses: Default::default(),
            pressures: Default::default(),
            edge_losses: of_origin(origin).filter(|_| producer == 0).copied().collect(),
            stamp: 0,
        };
        origins
            .into_iter()
            .flat_map(|origin| (0..self.count()).map(move |producer| progress(origin, producer)))
            .collect()
    }

    /// The one exchange that a sensor's rows go through.
    fn exchange(&mut self, entry: u64, AcceptedChunk { sensor: producer, body, listed, counts }: AcceptedChunk) {
        let batches = rows::unpack(&body, &listed, self.plan);
        let counted = listed.iter().zip(counts).map(|(own, counts)| counts.then_some(own));
        let Some(batches) = batches else {
            let losses = Vec::from_iter(counted.flatten().map(|own| (own.edge, Loss::of(own.times))));
            return self.broadcast(entry, || Item::Advance(None, losses.clone()));
        };
        for (edge, batch) in counted.zip(batches).filter_map(|(own, batch)| Some((own?.edge, batch))) {
            let Some(router) = self.plan.edges[edge].target.stage().and_then(|stage| self.routers.get_mut(&stage))
            else {
                self.send(0, entry, Item::Output(Message::Rows { edge, producer, batch }));
                continue;
            };
            let columns = batch.borrowed();
            let part = |(to, rows): (usize, &[u32])| {
                let mut part = self.dock.spares.take();
                part.gather(&columns, rows);
                let Batch { times, weight, grade, is_partial, .. } = batch;
                (to, Batch { times, weight, grade, is_partial, ..part })
            };
            let parts =
                router.split(&columns, batch.len, &batch.rows()).enumerate().filter(|(_, rows)| !rows.is_empty());
            for (to, batch) in Vec::from_iter(parts.map(part)) {
                self.send(to, entry, Item::Shard(Message::Rows { edge, producer, batch }));
            }
        }
    }

    fn work(&mut self) {
        if self.is_paused {
            return;
        }
        while self.shard.step(&mut self.dock) {}
        for (destination, message) in std::mem::take(&mut self.dock.outgoing) {
            match destination {
                Destination::Shard(to) => self.send(to, LATER, Item::Shard(message)),
                Destination::Output => self.send(0, LATER, Item::Output(message)),
            }
        }
        let relief = self.shard.take_relief();
        if relief != EvictionStats::default() {
            self.send(0, LATER, Item::Relief(relief));
        }
        // It stays still until all have paused: its next progress would take back its last.
        if self.mark.is_last && self.shard.is_done() {
            self.shard.resume();
            let stages = self.shard.snapshot(|stage| self.kept[stage]);
            let checkpoint = Checkpoint { seed: self.context.seed, observed: Interval::ALWAYS, stages };
            self.send(0, LATER, Item::Paused(checkpoint.write()));
            self.is_paused = true;
        }
    }

    fn resume(&mut self, restoring: Option<Restoring>) {
        (self.is_paused, self.mark) = (false, Watermark { is_last: false, ..self.mark });
        let Some(Restoring { checkpoints, now, is_of_all_stages }) = restoring else { return };
        let readable = checkpoints.iter().filter_map(|bytes| Checkpoint::read(bytes).ok());
        let saved = Vec::from_iter(readable.filter(|own| own.seed == self.context.seed).flat_map(|own| own.stages));
        let is_wanted = |stage: usize| is_of_all_stages || self.kept[stage];
        Shard::restore_some(std::slice::from_mut(&mut self.shard), &saved, now, is_wanted);
    }

    /// Lets timely end on all hosts together.
    pub fn finish(self) {
        let AggregatorWorker { input, mut worker, .. } = self;
        drop(input);
        while worker.has_dataflows() {
            worker.step_or_park(None);
        }
    }
}
