//! The low level of one worker: takes batches of packets, and sends rows, partial aggregates and watermarks.
//!
//! [`LowLevel`] wraps the [`EdgeSender`] of the packet streams, and adds what only packets need: load shedding,
//! prorating, lateness, and window assignment that needs no arithmetic for each row.

use std::collections::BTreeSet;
use std::ops::Range;

use super::needs::PacketNeeds;
use super::prorate::{Prorate, is_prorated};
use super::sampler::{Sampler, ShedCounters};
use super::slow_edges::SlowEdgeControl;
use super::timing::{LateCounters, PacketTiming};
use crate::exec::context::ExecContext;
use crate::exec::exchange::{EdgeSelector, EdgeSender};
use crate::exec::message::{EdgeLoss, MessageBuffer, Watermark};
use crate::exec::operator::Reduction;
use crate::exec::profiler::Stopwatch;
use crate::packet::Source;
use crate::sql::physical::{Edge, Plan, Temporal};
use crate::types::time::{END, Interval, SECOND, START};
use crate::types::{Batch, Loss};

/// A stage that orders its packets gets a new ordinal after this many batches, which limits the packets that wait for their turn.
const BATCHES_PER_ORDINAL: usize = 2;

/// An edge is timed if its string functions read at least this many bytes for each row.
const MIN_STRING_WORK_TO_TIME: usize = 1024;

/// The low level of one worker.
///
/// The worker calls [`push`](Self::push) for each batch, and [`advance`](Self::advance) when its watermark moves. It
/// then calls [`step`](Self::step) to send the partials of the closed windows, followed by the watermark.
pub struct LowLevel {
    sender: EdgeSender,
    sampler: Sampler,
    needs: PacketNeeds,
    /// One entry for each distinct window by which flow records are aggregated.
    prorates: Vec<Prorate>,
    /// The index and the source of each edge.
    edge_sources: Vec<(usize, Source)>,
    batch_rows: usize,
    /// Whether every new watermark is published, and not only a watermark that ends a window. An output of selected
    /// packets needs this, because it waits for the watermark to put the packets in order.
    publishes_every_watermark: bool,
    /// Whether the shards put packets in order, as for `CONN`. They then need a watermark every second, and the ordinal more often.
    shards_need_order: bool,
    rows_since_publishing: usize,
    /// Whether all edges read frames, so that a batch's source does not have to be compared with each edge's source.
    reads_only_frames: bool,
    /// The latest watermark, which may not have been published yet.
    watermark: Watermark,
    /// When the watermark last passed the end of a window, by the runtime's clock. It is used to measure latency.
    closed_at_ns: u64,
    /// The earliest end of any edge's window after the published watermark.
    next_window_end: i64,
    flow_lag_ns: i64,
    /// With a flow lag, all partials of flow records are sent once a second, so that alerts can be tested on them. This is the
    /// watermark at which that is next due.
    next_flow_flush: i64,
    pub late: LateCounters,
    slow_edges: Option<SlowEdgeControl>,
    /// Each edge that has been too slow for a batch, with the number of rows that it lost. The runtime empties the list.
    pub slow_edge_losses: Vec<(usize, usize)>,
}

impl LowLevel {
    pub fn new(plan: &Plan, worker: usize, context: &ExecContext) -> LowLevel {
        let needs = PacketNeeds::for_frames(plan);
        let mut sender = EdgeSender::new(plan, None, worker, context, |edge| needs.selection(plan, edge));
        let prorates = plan_prorates(plan, &needs, &mut sender);
        let sampler = Sampler::new(&plan.shedding, context.seed, context.mirror_weight);

        let edge_sources = plan.edges_from(None).filter_map(|(edge_index, edge)| Some((edge_index, edge.source()?)));
        LowLevel {
            sender,
            sampler,
            needs,
            prorates,
            edge_sources: edge_sources.collect(),
            batch_rows: context.batch_rows,
            publishes_every_watermark: plan.edges_from(None).any(|(_, edge)| {
                edge.target.stage().is_none() || (plan.leaves_engine(edge) && plan.needs_packet_order(edge))
            }),
            shards_need_order: plan.edges.iter().any(|edge| plan.needs_packet_order(edge) && !plan.leaves_engine(edge)),
            rows_since_publishing: 0,
            reads_only_frames: plan.edges.iter().filter_map(Edge::source).all(|source| source == Source::Frames),
            watermark: Watermark::FIRST,
            closed_at_ns: 0,
            next_window_end: START,
            flow_lag_ns: if plan.reads_source(Source::Flows) { context.flow_lag_ns } else { 0 },
            next_flow_flush: START,
            late: LateCounters { by_edge: vec![0; plan.edges.len()], ..LateCounters::default() },
            slow_edges: None,
            slow_edge_losses: Vec::new(),
        }
    }

    /// Limits the time that very slow edges can take from the others. `clock` must be monotonic.
    pub fn limit_slow_edges(&mut self, plan: &Plan, clock: Stopwatch) {
        let edges = plan.edges_from(None).map(|(edge_index, _)| edge_index);
        let timed_edges: Vec<usize> = edges.filter(|&edge| plan.string_work[edge] >= MIN_STRING_WORK_TO_TIME).collect();
        for &edge_index in &timed_edges {
            self.sender.run_separately(edge_index);
        }
        self.slow_edges = (!timed_edges.is_empty()).then(|| SlowEdgeControl::new(timed_edges.into_iter(), clock));
    }

    /// Passes a batch to every edge that reads its source.
    ///
    /// If `shed_factor` is more than 1, the caller has already sampled the batch at the rate that all edges have in
    /// common. Any further sampling for individual classes of edges is done here.
    pub fn push(&mut self, source: Source, batch: &Batch, shed_factor: u64, output: &mut MessageBuffer) {
        let source_filter = if self.reads_only_frames { None } else { Some(source) };
        let mut counted_late_rows = BTreeSet::new();

        self.rows_since_publishing += batch.len;

        // Passes rows to the edges of some sampling classes, or to all edges if `classes` is `None`.
        let mut push_to_classes = |classes: Option<&[usize]>, batch: &Batch, original_rows: Option<&[u32]>| {
            let mut push_to_edges = |edges: EdgeSelector, batch: &Batch| {
                let mut timing =
                    PacketTiming::new(batch, source, original_rows, &mut counted_late_rows, &mut self.late);
                self.sender.push(batch, edges, Interval::ALWAYS, &mut timing, output);

                let Some(slow_edges) = &mut self.slow_edges else { return };
                let separate_edges = self.sender.separate_edges(edges);
                let push_slice = |edge_index, range: Range<usize>| {
                    let rows: Vec<u32> = (range.start as u32..range.end as u32).collect();
                    let slice = if rows.len() < batch.len { &slice_of(batch, &rows) } else { batch };
                    let original_rows = original_rows.and_then(|all| all.get(range)).unwrap_or(&rows);
                    let mut timing =
                        PacketTiming::new(slice, source, Some(original_rows), &mut counted_late_rows, &mut self.late);
                    let selector = EdgeSelector { only_edges: Some(&[edge_index]), ..edges };
                    self.sender.push(slice, selector, Interval::ALWAYS, &mut timing, output);
                };
                for (edge_index, rows) in
                    slow_edges.push_in_slices(batch.len, |edge| separate_edges.contains(&edge), push_slice)
                {
                    self.sender.record_edge_loss(edge_index, Loss::discarded(batch.times));
                    self.slow_edge_losses.push((edge_index, rows));
                }
            };
            let unprorated_edges =
                EdgeSelector { source: source_filter, sampling_classes: classes, ..EdgeSelector::default() };
            push_to_edges(unprorated_edges, batch);
            if source == Source::Flows {
                for (prorate_index, prorate) in self.prorates.iter().enumerate() {
                    let prorated_edges = EdgeSelector { proration: Some(prorate_index), ..unprorated_edges };
                    prorate.split(batch, self.batch_rows, |pieces| push_to_edges(prorated_edges, pieces));
                }
            }
        };

        if self.sampler.is_needed(shed_factor) {
            self.sampler.sample_by_class(source, batch, shed_factor, |classes, sample, original_rows| {
                push_to_classes(Some(classes), sample, Some(original_rows));
            });
        } else {
            push_to_classes(None, batch, None);
        }
    }

    /// Records a loss of input that affects all queries. It is sent with the next watermark.
    pub fn record_loss(&mut self, loss: Loss) {
        self.sender.record_loss(loss);
    }

    /// Records a loss that affects only the queries that read one source.
    pub fn record_source_loss(&mut self, source: Source, loss: Loss) {
        for &(edge_index, _) in self.edge_sources.iter().filter(|&&(_, edge_source)| edge_source == source) {
            self.sender.record_edge_loss(edge_index, loss);
        }
    }

    /// Records a loss that affects only the queries that depend on one edge.
    pub fn record_edge_loss(&mut self, EdgeLoss { edge_index, loss }: EdgeLoss) {
        self.sender.record_edge_loss(edge_index, loss);
    }

    /// Records an interval in which load was shed. The 1-in-N rate of its completeness is the shed factor.
    pub fn record_shed_interval(&mut self, shed_interval: Loss) {
        self.sender.record_shed_interval(shed_interval);
    }

    /// Records that every packet before `watermark` has been pushed.
    ///
    /// `read_clock` is called only if the watermark ends a window.
    pub fn advance(&mut self, watermark: Watermark, read_clock: impl FnOnce() -> u64) {
        if self.watermark.time <= self.next_window_end && self.next_window_end <= watermark.time {
            self.closed_at_ns = read_clock();
        }
        self.watermark = watermark;
    }

    /// Sends one batch of partials or, if there is none, publishes the watermark. Returns false if nothing is due.
    pub fn step(&mut self, output: &mut MessageBuffer) -> bool {
        let is_flushing_flows = self.is_flushing_flows();
        if self.flow_lag_ns > 0 {
            let lagged_time = self.watermark.delayed_by(self.flow_lag_ns).time;
            self.sender.flow_drain_time =
                Some(if is_flushing_flows || self.watermark.is_last { END } else { lagged_time });
        }
        if self.sender.drain(self.watermark, output) {
            return true;
        }
        // A watermark that closes nothing would only wake other threads.
        let is_useful =
            self.watermark.is_last || self.watermark.time >= self.next_window_end || self.publishes_every_watermark;
        let published = self.sender.published();
        if (is_useful && self.watermark != published) || self.sender.must_publish_losses() || is_flushing_flows {
            self.sender.publish(self.watermark, self.closed_at_ns, output);
            self.next_flow_flush = Temporal::event_time(SECOND).window_end_at(self.watermark.time);
            self.next_window_end = self.needs.next_window_end(self.watermark.time);
            if self.shards_need_order {
                self.next_window_end =
                    self.next_window_end.min(Temporal::event_time(SECOND).window_end_at(self.watermark.time));
            }
        } else if self.shards_need_order
            && self.rows_since_publishing >= BATCHES_PER_ORDINAL * self.batch_rows
            && self.watermark.ordinal != published.ordinal
        {
            // Only the ordinal changes, so the stages have no new watermark to pass on.
            self.sender.publish(Watermark { ordinal: self.watermark.ordinal, ..published }, self.closed_at_ns, output);
        } else {
            return false;
        }
        self.rows_since_publishing = 0;
        true
    }

    /// Returns whether the steps until the next watermark is published will send all the partials of flow records.
    pub fn is_flushing_flows(&self) -> bool {
        self.flow_lag_ns > 0 && self.watermark.time >= self.next_flow_flush && self.watermark != self.sender.published()
    }

    /// Returns whether the partial tables must be drained, even into a full ring, to stay within their size limit.
    pub fn is_backlogged(&self) -> bool {
        self.sender.is_backlogged()
    }

    /// Returns whether the last watermark has been published.
    pub fn is_done(&self) -> bool {
        self.sender.published().is_last
    }

    /// Returns the counts of the packets that were shed after they had been decoded.
    pub fn shed_counters(&self) -> &ShedCounters {
        self.sampler.counters()
    }

    /// Returns how many rows the partial aggregations have received, and how many groups they have made of them.
    pub fn reduction(&self) -> Reduction {
        self.sender.reduction()
    }
}

fn slice_of(batch: &Batch, rows: &[u32]) -> Batch {
    let mut slice = Batch::default();
    slice.gather(&batch.column_refs(), rows);
    Batch { times: batch.times, weight: batch.weight, completeness: batch.completeness, ..slice }
}

/// Creates a [`Prorate`] for each distinct window of the prorated edges, and registers each edge's choice with
/// `sender`.
fn plan_prorates(plan: &Plan, needs: &PacketNeeds, sender: &mut EdgeSender) -> Vec<Prorate> {
    let mut prorates: Vec<Prorate> = Vec::new();
    for (edge_index, edge) in plan.edges_from(None).filter(|(_, edge)| is_prorated(plan, edge)) {
        let prorate_index = prorates.iter().position(|prorate| prorate.window == edge.window).unwrap_or_else(|| {
            prorates.push(Prorate { window: edge.window.clone(), columns: BTreeSet::new() });
            prorates.len() - 1
        });
        prorates[prorate_index].columns.extend(needs.selection(plan, edge).input_columns());
        sender.set_proration(edge_index, prorate_index);
    }
    prorates
}
