//! Syntax trees to a plan: names, types, temporal columns, the two-level split and the partition key.
//!
//! A plan is a graph. Its [`Stage`]s hold state: aggregations, joins, OVER and limits. Its
//! [`Edge`]s filter and project, and carry rows from the packets or a stage to a stage or an
//! [`Output`]. The edges that leave the packets are the low level; all the rest is the high level.

use std::path::PathBuf;
use std::sync::Arc;

use super::expr::Expr;
use super::operation::{Band, Grouping, JoinKind, JoinSpec, Operation, Trigger};
use super::output::Output;
use super::protected::ProtectedAddresses;
use super::role::Role;
use super::sharing::SharedAggregationPlan;
use super::shedding::Shedding;
use super::temporal::Temporal;
use crate::packet::{Source, Stream};
use crate::sql::parser::Span;
use crate::types::time::{END, Interval, SECOND};
use crate::types::{Loss, Type};

pub struct Plan {
    /// Each stage comes after those that feed it.
    pub stages: Vec<Stage>,
    pub edges: Vec<Edge>,
    /// In order of name, which is the order of their rows within a window.
    pub outputs: Vec<Output>,
    pub partition: Partition,
    pub tier: Role,
    pub families: Vec<SharedAggregationPlan>,
    pub shedding: Shedding,
    /// The tables and databases that it was made with.
    pub files: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// Something hears of its alerts, beyond their rows.
    pub sends_alerts: bool,
    pub protected: Arc<ProtectedAddresses>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Packets(&'static Stream),
    Stage(usize),
}

impl Origin {
    /// `None` for the packets.
    pub fn stage(self) -> Option<usize> {
        if let Origin::Stage(stage) = self { Some(stage) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// `side` tells a join's two inputs apart.
    Stage {
        stage: usize,
        side: usize,
    },
    Output(usize),
}

impl Target {
    /// `None` for an output.
    pub fn stage(self) -> Option<usize> {
        if let Target::Stage { stage, .. } = self { Some(stage) } else { None }
    }
}

pub struct Edge {
    pub origin: Origin,
    pub target: Target,
    pub filter: Vec<Expr>,
    /// What travels, laid out as the target's [`Operation`] or [`Output`] says.
    pub columns: Vec<Expr>,
    /// The windows into which the target sorts this edge's rows.
    pub window: Temporal,
    /// Longer windows by which a packet is late. One that is late only by `window` goes into the present one.
    pub admits: Option<Temporal>,
    /// The rows are already on the shard that needs them, and cross no ring.
    pub is_local: bool,
    /// The sender runs the target's operation first, and ships partial results.
    pub combines: bool,
}

impl Edge {
    /// What makes its rows, unless a stage does.
    pub fn source(&self) -> Option<Source> {
        if let Origin::Packets(stream) = self.origin { Some(stream.source) } else { None }
    }
}

pub struct Stage {
    /// The query that it was made for, and that query's SELECT.
    pub query: String,
    pub span: Span,
    pub operation: Operation,
    pub columns: Vec<ColumnShape>,
    /// When a window ends, given its value.
    pub closes: Temporal,
    /// What its state is sharded by, over its input's columns. With none, the first shard has it all.
    pub shard_key: Vec<Expr>,
    /// No stage comes before it; and the partition key also sends all those of one of its keys to one worker.
    pub is_of_packets: bool,
    pub is_colocated: bool,
    /// That key is a function of its own keys, and of those of all before it.
    pub suits_key: bool,
    /// The taps split traffic by that key, so each sensor runs the whole of it.
    pub is_on_sensors: bool,
    /// What shows a key to be heavy, if not its number of rows: one of the aggregates, or else a column of each side.
    pub heft: [Option<usize>; 2],
    /// For each of its aggregates, whether it is a sum or a maximum of counts.
    pub of_counts: Vec<bool>,
    /// The same in any plan for a stage that computes the same rows from the same inputs.
    pub fingerprint: u64,
}

#[derive(Clone)]
pub struct ColumnShape {
    pub name: String,
    pub key: KeyShape,
    pub temporal: Option<Temporal>,
    /// The side of an outer join that it is from, if that may be missing. It then grows with time only where it is there.
    pub absent: Option<usize>,
    /// It is an integer that is never NULL or negative.
    pub is_natural: bool,
}

impl ColumnShape {
    pub fn new(name: String, key: KeyShape) -> ColumnShape {
        ColumnShape { name, key, temporal: None, absent: None, is_natural: false }
    }
}

impl Stage {
    /// Whether only the end of the input gives its rows, or frees its groups.
    pub fn needs_end(&self) -> bool {
        self.closes.is_never() || self.fires_without_window()
    }

    pub fn fires_without_window(&self) -> bool {
        matches!(&self.operation, Operation::Aggregate(Grouping { life: Trigger::Early { window, .. }, .. }) if window.is_never())
    }

    /// Whether workers that are sent packets by the partition key can stop those that this would turn away.
    pub fn is_sieved(&self) -> bool {
        self.is_colocated && matches!(self.operation, Operation::Join(JoinSpec { kind: JoinKind::Filter, .. }))
    }

    /// The length of its windows, which may overlap, or give rows before they end.
    pub fn window_ns(&self) -> i64 {
        match &self.operation {
            Operation::Aggregate(Grouping { hop: Some(hop), .. }) => hop.size,
            Operation::Aggregate(Grouping { life: Trigger::Early { window, .. }, .. }) => window.length(),
            _ => self.closes.length(),
        }
    }

    /// When the window began that gives rows at this time.
    pub fn window_start(&self, end: i64) -> i64 {
        let end = match &self.operation {
            Operation::Aggregate(Grouping { life: Trigger::Early { window, .. }, .. }) => {
                window.end_at(end.saturating_sub(1))
            }
            _ => end,
        };
        end.saturating_sub(self.window_ns())
    }

    /// Whether its state takes more than a minute to build up again, and so is worth a checkpoint.
    pub fn is_lasting(&self) -> bool {
        let remembers = match &self.operation {
            Operation::Aggregate(grouping) => matches!(grouping.life, Trigger::Run { .. } | Trigger::Running { .. }),
            Operation::Join(JoinSpec { band: Some(band), .. }) => {
                band.kept_panes[0].max(band.kept_panes[1]).saturating_mul(self.window_ns()) > 60 * SECOND
            }
            // Its connections give their rows at a stop, and would give them again.
            Operation::Connections(_) => false,
            operation => operation.has_history(),
        };
        self.window_ns() != END && (remembers || self.window_ns() > 60 * SECOND)
    }

    /// How long after a loss its results lack rows. A lost group is missing for as long as it would have lived.
    pub fn last_missed(&self, Loss { times: Interval { to: time, .. }, grade }: Loss) -> i64 {
        // A band join holds back whole panes of what sampling may have touched, and they have the newest rows too.
        if let Operation::Join(JoinSpec { band: Some(band), .. }) = &self.operation
            && (grade.keys_one_in > 1 || grade.hides_rows)
        {
            let panes = band.kept_panes[0].max(band.kept_panes[1]);
            return self.closes.end_of(self.closes.value_at(time.saturating_sub(1)).saturating_add(panes)).max(time);
        }
        if let Operation::Connections(tracking) = &self.operation {
            return self.closes.end_at(time.saturating_add(tracking.active_ns.min(tracking.idle_ns)));
        }
        let Operation::Aggregate(Grouping { life, keys, .. }) = &self.operation else { return time };
        let last = match life {
            Trigger::Run { gap, .. } => time.saturating_add(*gap),
            Trigger::Early { window, .. } => window.end_at(time.saturating_sub(1)),
            Trigger::Running { most_empty, grid, closing } if !keys.is_empty() || closing.is_some() => {
                time.saturating_add(grid.length().saturating_mul(*most_empty as i64))
            }
            _ => return time,
        };
        self.closes.end_at(last.saturating_sub(1)).max(time)
    }

    /// The end of the last window that a row filed under this value is part of.
    pub fn reach(&self, value: i64) -> i64 {
        match &self.operation {
            Operation::Aggregate(Grouping { hop: Some(hop), .. }) => {
                self.closes.end_of(value.saturating_sub(value.rem_euclid(hop.step)))
            }
            Operation::Join(JoinSpec { band: Some(Band { kept_panes: [left, right], .. }), kind, .. }) => {
                // A row that has lost its match is given only when it has waited for any other.
                let panes = if *kind == JoinKind::Inner { *left.max(right) } else { left.saturating_add(*right) };
                self.closes.end_of(value.saturating_add(panes))
            }
            _ => self.closes.end_of(value),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyShape {
    pub ty: Type,
    /// How many bits a usual value takes. It is a guess that decides only speed.
    pub bits: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn ascending(column: usize) -> SortKey {
        SortKey { column, descending: false, nulls_first: false }
    }
}

/// What packets are spread over the workers by.
pub struct Partition {
    pub key: Expr,
    pub name: String,
    pub reason: String,
}

impl Plan {
    /// The edges that leave a stage, or with `None` the packets, each with its number.
    pub fn edges_from(&self, stage: Option<usize>) -> impl Iterator<Item = (usize, &Edge)> {
        self.edges.iter().enumerate().filter(move |(_, edge)| edge.origin.stage() == stage)
    }

    pub fn printed(&self) -> impl Iterator<Item = &Output> {
        self.outputs.iter().filter(|output| output.is_printed)
    }

    /// Whether some alert saves its keys' packets.
    pub fn captures(&self) -> bool {
        self.outputs.iter().filter_map(|output| output.life_cycle.as_ref()).any(|rule| rule.captured_packets.is_some())
    }

    /// Whether a query reads FLOW by that name, and not only as a part of TRAFFIC.
    pub fn names_flows(&self) -> bool {
        self.edges.iter().any(|edge| edge.origin == Origin::Packets(Source::Flows.stream()))
    }

    /// Whether messages are put together from packets, which must then come whole, and those of one flow to one worker.
    pub fn reassembles(&self) -> bool {
        self.edges.iter().filter_map(Edge::source).any(|source| source.carriers() != 0)
    }

    pub fn reads(&self, source: Source) -> bool {
        self.edges.iter().any(|edge| edge.source() == Some(source))
    }

    /// The query on whose behalf an edge carries rows.
    pub fn query_of(&self, edge: &Edge) -> &str {
        match edge.target {
            Target::Stage { stage, .. } => &self.stages[stage].query,
            Target::Output(output) => &self.outputs[output].name,
        }
    }
}
