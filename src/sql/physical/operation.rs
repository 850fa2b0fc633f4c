//! What a stage does, and how its input and its results are laid out.

use super::expr::Expr;
use super::plan::{KeyShape, SortKey};
use super::temporal::Temporal;
pub use crate::sql::parser::ast::JoinKind;
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;
use crate::types::time::SECOND;

#[derive(Clone, Debug)]
pub enum Operation {
    Aggregate(Grouping),
    Join(JoinSpec),
    Over(WindowFunctions),
    /// Takes the second, a number that both directions share, then some of the packets' fields. Gives those two, then CONN's.
    Connections(ConnectionTracking),
    /// Gives the first `limit` rows of each window as it took them. A `window` column tells apart those that come at once.
    Top {
        order: Vec<SortKey>,
        limit: u64,
        window: Option<usize>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct ConnectionTracking {
    /// A connection that goes on gives a row this often.
    pub active_ns: i64,
    /// The longest silence that one outlasts.
    pub idle_ns: i64,
}

impl Default for ConnectionTracking {
    fn default() -> ConnectionTracking {
        ConnectionTracking { active_ns: 60 * SECOND, idle_ns: 300 * SECOND }
    }
}

/// Takes the pane, the keys, then each aggregate's arguments. Gives the window, the keys, then the aggregates.
///
/// Rows are first aggregated in *panes*, in any order and on any worker. In the plainest case a pane is the window.
#[derive(Clone, Debug)]
pub struct Grouping {
    pub keys: Vec<KeyShape>,
    pub aggregates: Vec<Aggregate>,
    /// There is no GROUP BY, so even an empty input gives a row.
    pub is_scalar: bool,
    pub pane: Temporal,
    pub hop: Option<Hop>,
    pub life: Trigger,
}

/// Windows of `size` nanoseconds, one from each multiple of `step`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub size: i64,
    pub step: i64,
}

/// When a group ends and gives its row.
#[derive(Clone, Debug)]
pub enum Trigger {
    /// With its window.
    Window,
    /// After a silence of more than `gap`, or at `rows` rows. The last two aggregates are its first and
    /// last time, and the window that it gives is the pane in which it ended.
    Run { gap: i64, pane_ns: i64, rows: Option<u64> },
    /// As soon as a pane ends with the condition true. The first key is the real window.
    Early { condition: Expr, window: Temporal },
    /// It gives a row for every window, until the condition is true or it has been empty for `most_empty` in a row.
    /// `grid` has all the windows, those that its input could never fill included.
    Running { closing: Option<Expr>, most_empty: u64, grid: Temporal },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Aggregate {
    pub name: &'static str,
    pub kind: AggregateKind,
    /// The first argument's type. A row counts only if that argument is not NULL.
    pub argument: Type,
    pub result: Type,
    /// It covers all the windows of a running group, and not only the last.
    pub is_running: bool,
    /// Its argument is known to be an integer that is never NULL or negative, which allows a smaller state.
    pub is_natural: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AggregateKind {
    /// `count(*)`.
    Rows,
    Count,
    Sum,
    Average,
    Min,
    Max,
    /// The half-width of the 95% interval of the sum of its argument.
    Margin(Margined),
    /// The share of its rows that were kept, and not made up by their weights.
    Kept,
    Bits(Arithmetic),
    /// The second argument where the first is greatest or least. Among ties, the least.
    Pick {
        wants_greatest: bool,
    },
    Moment(Moment),
    /// What follows from each value's exact count.
    Counted(CountsOutput),
    /// These two take a value and its weight.
    Heavy(HeavyHitters),
    CountMin,
    HyperLogLog,
    Kmv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Margined {
    Count,
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Variance { is_sample: bool },
    Deviation { is_sample: bool },
    Skewness,
    Kurtosis { is_sample: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CountsOutput {
    Distinct,
    Sum,
    Average,
    Entropy,
    Mode,
    Percentile { fraction: f64, interpolates: bool, descends: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeavyHitters {
    Top(usize),
    /// Those with at least this share of the total.
    Share(f64),
    Mode,
}

impl Aggregate {
    /// Whether its state is a few words in a table's slot.
    pub fn is_small(&self) -> bool {
        use AggregateKind::{Average, Bits, Count, Kept, Margin, Max, Min, Rows, Sum};
        match self.kind {
            Rows | Count | Kept | Bits(_) => true,
            Sum | Average | Margin(_) => self.argument != Type::Float,
            Min | Max => !self.argument.may_be_long(),
            _ => false,
        }
    }
}

impl AggregateKind {
    pub fn arguments(self) -> usize {
        match self {
            AggregateKind::Rows | AggregateKind::Kept => 0,
            AggregateKind::Pick { .. } | AggregateKind::Heavy(_) | AggregateKind::CountMin => 2,
            _ => 1,
        }
    }
}

/// Takes on each side the pane, the keys, a band's value, then other columns. Gives the left's and the right's.
#[derive(Clone, Debug)]
pub struct JoinSpec {
    pub kind: JoinKind,
    pub keys: Vec<KeyShape>,
    /// With none, the rows of one pane match.
    pub band: Option<Band>,
    /// What a pair must also pass, where the rows that match nothing matter.
    pub condition: Option<Expr>,
    /// How many columns the left has.
    pub left_width: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Band {
    /// The least and the most that the right's value may be over the left's.
    pub least: i64,
    pub most: i64,
    /// For how many further panes each side's rows can still match.
    pub kept_panes: [i64; 2],
}

/// OVER. Takes the pane, the partition's keys, then other columns. Gives them all, then each function.
#[derive(Clone, Debug)]
pub struct WindowFunctions {
    pub keys: usize,
    pub order: Vec<SortKey>,
    pub functions: Vec<WindowFunction>,
    /// How many columns it takes.
    pub width: usize,
    /// If partitions go on from pane to pane, the silence after which one is forgotten.
    pub expire_ns: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct WindowFunction {
    pub kind: WindowFunctionKind,
    /// The places of its arguments among the columns.
    pub arguments: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowFunctionKind {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumulativeShare,
    Tile(i64),
    /// The first argument of the row this far on, or else the second.
    Shift(i64),
    Framed(Aggregate, WindowFrame),
    Edge {
        is_last: bool,
        frame: WindowFrame,
    },
    Learned(Ewma),
}

/// How far from the current row it begins and ends, in rows or in the ORDER BY key's units. `None` is unbounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowFrame {
    pub is_range: bool,
    pub bounds: [Option<i64>; 2],
}

/// An exponential average and variance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ewma {
    pub gives: EwmaOutput,
    /// The newest row's weight.
    pub alpha: f64,
    /// It is warming up until it has had this many rows.
    pub rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EwmaOutput {
    Average,
    Baseline,
    /// With the least deviation to divide by, if one was given.
    Score(Option<f64>),
    IsWarmingUp,
}

impl WindowFunctionKind {
    /// Whether it needs no row after the current one's peers.
    pub fn looks_only_back(self) -> bool {
        match self {
            WindowFunctionKind::PercentRank | WindowFunctionKind::CumulativeShare | WindowFunctionKind::Tile(_) => {
                false
            }
            WindowFunctionKind::Shift(distance) => distance <= 0,
            WindowFunctionKind::Framed(_, frame) | WindowFunctionKind::Edge { frame, .. } => {
                frame.bounds[1].is_some_and(|end| end <= 0)
            }
            _ => true,
        }
    }
}

impl Operation {
    /// How many keys follow the pane in its input.
    pub fn key_count(&self) -> usize {
        match self {
            Operation::Aggregate(Grouping { keys, .. }) | Operation::Join(JoinSpec { keys, .. }) => keys.len(),
            Operation::Over(analysis) => analysis.keys,
            Operation::Connections(_) => 1,
            Operation::Top { .. } => 0,
        }
    }

    /// Whether its rows' quality differs by key, because each draws on as many windows as its key has lasted.
    pub fn has_history(&self) -> bool {
        match self {
            Operation::Aggregate(grouping) => !matches!(grouping.life, Trigger::Window),
            Operation::Over(analysis) => analysis.expire_ns.is_some(),
            Operation::Connections(_) => true,
            _ => false,
        }
    }

    /// Whether a sender can run it first, and ship partial results.
    pub fn combines(&self) -> bool {
        self.merges() || matches!(self, Operation::Top { limit, .. } if *limit != super::output::UNLIMITED)
    }

    /// Whether it aggregates rows in any order, and so can take partials and apply sampling weights.
    pub fn merges(&self) -> bool {
        matches!(self, Operation::Aggregate(grouping) if !matches!(grouping.life, Trigger::Run { rows: Some(_), .. }))
    }
}
