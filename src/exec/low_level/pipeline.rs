//! The low level of one worker: batches of packets in, partial aggregates and watermarks out.
//!
//! It is the packets' [`EdgeSender`], with what only packets have: streams, lateness, and a time from
//! which their windows follow with no arithmetic for each row.

use std::collections::BTreeSet;

use super::prorate;
use super::prorate::Prorate;
use super::sampler::{Sampler, Shed};
use crate::exec::ExecContext;
use crate::exec::aggregate::Reduction;
use crate::exec::exchange::{EdgeSelector, EdgeSender, MAX_WAITING_LOSSES, Selection, Timing, Windows};
use crate::exec::message::{OutputBuffer, Watermark};
use crate::packet::schema::field;
use crate::packet::{Anomaly, AnomalyCounters, Source, layer};
use crate::sql::physical::{Edge, Expr, Op, Operation, Origin, Plan, Target, Temporal};
use crate::types::arithmetic::{Arithmetic, Comparison};
use crate::types::time::{END, Interval, START};
use crate::types::{Batch, Loss, Type};

/// What the low level needs of the decoder.
///
/// Beyond `columns`, a batch must have the time if its packets [straddle](Self::straddles) a window's
/// end, and the time, horizon and layers if any of them is behind its horizon. Under pressure it must
/// have the draw and the layers, unless all edges are shed alike.
pub struct PacketNeeds {
    /// Only frames with one of these layers can matter to any query.
    pub layers: u16,
    pub columns: BTreeSet<usize>,
    windows: Vec<Temporal>,
}

impl PacketNeeds {
    pub fn of(plan: &Plan) -> PacketNeeds {
        PacketNeeds::of_source(plan, Source::Frames)
    }

    pub fn of_source(plan: &Plan, source: Source) -> PacketNeeds {
        let mut needs = PacketNeeds { layers: 0, columns: BTreeSet::new(), windows: Vec::new() };
        let own = plan.edges.iter().filter(|edge| edge.source() == Some(source));
        needs.layers = own.fold(0, |layers, edge| layers | stream_layers(edge));
        for (_, edge) in plan.edges_from(None) {
            if edge.source() == Some(source) {
                needs.columns.extend(needs.inputs(plan, edge));
            }
            if !needs.windows.contains(&edge.window) {
                needs.windows.push(edge.window.clone());
            }
        }
        needs
    }

    /// The first end of any window after this time.
    fn next_end(&self, time: i64) -> i64 {
        self.windows.iter().map(|window| window.end_at(time)).min().unwrap_or(END)
    }

    pub fn straddles(&self, times: Interval) -> bool {
        self.next_end(times.from) < times.to
    }

    fn selection(&self, plan: &Plan, edge: &Edge) -> Selection {
        let (mut filter, mut columns) = (edge.filter.clone(), edge.columns.clone());
        if is_spread(plan, edge) {
            filter = filter.iter().map(prorate::of_whole_record).collect();
        }
        let layers = stream_layers(edge);
        let takes_all =
            layers == self.layers || layers == layer::FRAME || (layers == layer::IP && self.layers & layer::FRAME == 0);
        if !takes_all {
            let operands = vec![Expr::column(field::LAYERS, Type::Integer), Expr::integer(layers.into())];
            let shared = Expr::apply(Op::Arithmetic(Arithmetic::And), operands, Type::Integer);
            filter.insert(0, Expr::test(Op::Compare(Comparison::NotEqual), [shared, Expr::integer(0)]));
        }
        if let Target::Stage { stage, .. } = edge.target
            && edge.combines
            && matches!(plan.stages[stage].operation, Operation::Aggregate(_))
        {
            // The window follows from the time, so its column is a stand-in that is never read or filled.
            columns[0] = Expr::column(field::UNUSED, Type::Integer);
        }
        Selection { filter, columns }
    }

    /// The columns that an edge reads, and that spreading its records does.
    fn inputs(&self, plan: &Plan, edge: &Edge) -> impl Iterator<Item = usize> + use<> {
        let is_spread = is_spread(plan, edge);
        self.selection(plan, edge).inputs().into_iter().chain(prorate::NEEDS.into_iter().filter(move |_| is_spread))
    }
}

/// Only an aggregation's windows cut a flow record. Anything else takes it whole, at its end.
fn is_spread(plan: &Plan, edge: &Edge) -> bool {
    let is_aggregated = edge.target.stage().is_some_and(|stage| plan.stages[stage].operation.merges());
    edge.source() == Some(Source::Flows) && is_aggregated && !edge.window.is_never()
}

fn stream_layers(edge: &Edge) -> u16 {
    if let Origin::Packets(stream) = edge.origin { stream.layers } else { 0 }
}

/// The packets that came after their window had ended.
#[derive(Default)]
pub struct Late {
    /// Those that at least one query wanted and refused, and how many of them are also undecoded.
    pub packets: u64,
    pub undecoded: u64,
    pub by_edge: Vec<u64>,
    /// The rows of other sources, once for each edge that refused them.
    pub others: AnomalyCounters,
    /// The least lateness that would have admitted them all, beyond the one in force.
    pub excess_ns: i64,
}

pub struct LowLevel {
    outlet: EdgeSender,
    sampler: Sampler,
    needs: PacketNeeds,
    spreads: Vec<Prorate>,
    flow_edges: Vec<usize>,
    batch_rows: usize,
    /// Selected packets or connections are waiting on every step of progress, and not only on a window's end.
    has_selection: bool,
    /// Every edge is of frames, so none need be asked whether a batch is for it.
    is_unmixed: bool,
    mark: Watermark,
    stamp: u64,
    next_end: i64,
    pub late: Late,
}

impl LowLevel {
    pub fn new(plan: &Plan, worker: usize, context: &ExecContext) -> LowLevel {
        let needs = PacketNeeds::of(plan);
        let mut columns = vec![BTreeSet::new(); plan.shedding.classes.len()];
        for (edge, class) in
            plan.edges.iter().zip(&plan.shedding.passages).filter_map(|(edge, passage)| Some((edge, passage.class?)))
        {
            columns[class].extend(needs.inputs(plan, edge));
        }
        let mut outlet = EdgeSender::new(plan, None, worker, context, |edge| needs.selection(plan, edge));
        let mut spreads: Vec<Prorate> = Vec::new();
        for (number, edge) in plan.edges_from(None).filter(|(_, edge)| is_spread(plan, edge)) {
            let at = spreads.iter().position(|known| known.window == edge.window).unwrap_or(spreads.len());
            spreads.extend(
                (at == spreads.len()).then(|| Prorate { window: edge.window.clone(), columns: BTreeSet::new() }),
            );
            spreads[at].columns.extend(needs.selection(plan, edge).inputs());
            outlet.set_spread(number, at);
        }
        let keeps_order = |edge: &Edge| {
            edge.target.stage().is_none_or(|stage| matches!(plan.stages[stage].operation, Operation::Connections(_)))
        };
        LowLevel {
            spreads,
            flow_edges: plan
                .edges_from(None)
                .filter(|(_, edge)| edge.source() == Some(Source::Flows))
                .map(|(number, _)| number)
                .collect(),
            batch_rows: context.batch_rows,
            sampler: Sampler::new(&plan.shedding, columns, context.seed, context.mirror_weight),
            outlet,
            needs,
            has_selection: plan.edges_from(None).any(|(_, edge)| keeps_order(edge)),
            is_unmixed: plan.edges.iter().filter_map(Edge::source).all(|source| source == Source::Frames),
            mark: Watermark::FIRST,
            stamp: 0,
            next_end: START,
            late: Late { by_edge: vec![0; plan.edges.len()], ..Late::default() },
        }
    }

    /// Under a `pressure` of more than 1, the batch has been sampled by the weight that all edges have in common.
    pub fn push(&mut self, source: Source, batch: &Batch, pressure: u64, dock: &mut OutputBuffer) {
        let mut refused = BTreeSet::new();
        let mut push = |class, batch: &Batch, places: Option<&[u32]>| {
            let takers = EdgeSelector { source: Some(source).filter(|_| !self.is_unmixed), class, spread: None };
            let mut push = |takers, batch: &Batch| {
                let (late, refused, has_stragglers) = (&mut self.late, &mut refused, has_stragglers(batch));
                let mut timing = PacketTiming { batch, source, places, late, refused, has_stragglers };
                self.outlet.push(batch, takers, Interval::ALWAYS, &mut timing, dock);
            };
            push(takers, batch);
            for (at, spread) in self.spreads.iter().enumerate().filter(|_| source == Source::Flows) {
                spread.cut(batch, self.batch_rows, |pieces| push(EdgeSelector { spread: Some(at), ..takers }, pieces));
            }
        };
        if self.sampler.is_needed(pressure) {
            self.sampler
                .split(source, batch, pressure, |class, sample, places| push(Some(class), sample, Some(places)));
        } else {
            push(None, batch, None);
        }
    }

    /// Notes a loss that concerns only the flow records.
    pub fn lose_flows(&mut self, loss: Loss) {
        self.flow_edges.iter().for_each(|&edge| self.outlet.lose_on(edge, loss));
    }

    pub fn press(&mut self, pressure: Loss) {
        self.outlet.press(pressure);
    }

    pub fn shed(&self) -> &Shed {
        &self.sampler.shed
    }

    pub fn lose(&mut self, loss: Loss) {
        self.outlet.lose(loss);
    }

    /// Notes that every packet before `mark` has been pushed. `stamp` is read if that ends a window.
    pub fn advance(&mut self, mark: Watermark, stamp: impl FnOnce() -> u64) {
        if self.mark.watermark <= self.next_end && self.next_end <= mark.watermark {
            self.stamp = stamp();
        }
        self.mark = mark;
    }

    /// Sends one batch of partials upward, or else the progress that is due. False if there is neither.
    pub fn step(&mut self, dock: &mut OutputBuffer) -> bool {
        if self.outlet.drain(self.mark, dock) {
            return true;
        }
        // Progress that closes nothing would only wake other threads.
        let is_wanted = self.mark.is_last || self.mark.watermark >= self.next_end || self.has_selection;
        let is_due = (is_wanted && self.mark != self.outlet.published()) || self.outlet.has_losses_due();
        if is_due {
            self.outlet.publish(self.mark, self.stamp, dock);
            self.next_end = self.needs.next_end(self.mark.watermark);
        }
        is_due
    }

    /// Whether its tables must be drained even into a full ring, to keep within their bound.
    pub fn is_overdue(&self) -> bool {
        self.outlet.is_overdue()
    }

    pub fn reduction(&self) -> Reduction {
        self.outlet.reduction()
    }

    pub fn is_done(&self) -> bool {
        self.outlet.published().is_last
    }
}

/// Whether any packet is behind its horizon. Without one, no edge need look for late packets.
fn has_stragglers(batch: &Batch) -> bool {
    let [times, horizons] = [field::TIME_NS, field::HORIZON].map(|at| &batch.columns[at].words);
    times.iter().zip(horizons).fold(false, |any, (time, horizon)| any | (time < horizon))
}

struct PacketTiming<'a> {
    batch: &'a Batch,
    has_stragglers: bool,
    source: Source,
    late: &'a mut Late,
    /// If it is a sample, where each row was in the whole batch.
    places: Option<&'a [u32]>,
    /// The rows of the whole batch that some edge has refused.
    refused: &'a mut BTreeSet<usize>,
}

impl Timing for PacketTiming<'_> {
    fn admit(&mut self, edge: usize, windows: &Windows, rows: &mut Vec<u32>, losses: &mut Vec<(usize, Loss)>) {
        let window = windows.admits.as_ref().unwrap_or(&windows.filed);
        let [times, horizons, layers] =
            [field::TIME_NS, field::HORIZON, field::LAYERS].map(|at| &self.batch.columns[at].words);
        if window.is_never() || !self.has_stragglers || layers.is_empty() {
            return;
        }
        rows.retain(|&row| {
            let (row, horizon) = (row as usize, horizons[row as usize]);
            if times[row] >= horizon {
                return true;
            }
            let end = window.end_at(times[row]);
            if end > horizon {
                return true;
            }
            self.late.by_edge[edge] += 1;
            // Its own window may have left, but those that are built on it and still open can be marked.
            let is_marked =
                |(known, loss): &(usize, Loss)| *known == edge && loss.times.to == end && loss.times.from <= horizon;
            if !losses.iter().rev().take(MAX_WAITING_LOSSES).any(is_marked) {
                losses.push((edge, Loss::of(Interval { from: horizon, to: end })));
            }
            if self.source != Source::Frames {
                self.late.others.add(self.source, Anomaly::Late, 1);
                return false;
            }
            self.late.excess_ns = self.late.excess_ns.max(horizon - end + 1);
            if self.refused.insert(self.places.map_or(row, |places| places[row] as usize)) {
                self.late.packets += 1;
                self.late.undecoded += u64::from(layers[row] as u16 & layer::UNDECODED != 0);
            }
            false
        });
    }

    fn has_late(&self, windows: &Windows) -> bool {
        let [times, horizons] = [field::TIME_NS, field::HORIZON].map(|at| &self.batch.columns[at].words);
        let is_late = |(&time, &horizon): (&i64, &i64)| time < horizon && windows.filed.end_at(time) <= horizon;
        self.has_stragglers && times.iter().zip(horizons).any(is_late)
    }

    fn by_window(&self, windows: &Windows, mut rows: &[u32], mut visit: impl FnMut(Option<i64>, &[u32])) {
        let (Interval { from, to }, window) = (self.batch.times, &windows.filed);
        let [times, horizons] = [field::TIME_NS, field::HORIZON].map(|at| &self.batch.columns[at].words);
        // A packet that is late only for its pane goes into the earliest that is still open.
        let is_moved = windows.admits.is_some() && self.has_stragglers;
        if to <= window.end_at(from) && !is_moved {
            return visit(Some(window.value_at(from)), rows);
        }
        let time = |row: u32| times[row as usize].max(if is_moved { horizons[row as usize] } else { START });
        while let Some(&first) = rows.first() {
            let value = window.value_at(time(first));
            let span = window.end_of(value.saturating_sub(1))..window.end_of(value);
            let length = 1 + rows[1..].iter().take_while(|&&row| span.contains(&time(row))).count();
            visit(Some(value), &rows[..length]);
            rows = &rows[length..];
        }
    }
}
