//! The description of OVER, which computes SQL window functions on ordered partitions of rows.
//!
//! In this file, "window" in the name of a type has its SQL meaning, and does not refer to a window of time.

use super::aggregate::Aggregate;
use super::keys::SortKey;
use crate::learn::ModelKind;
use crate::types::time::DAY;

/// The window functions that share one PARTITION BY and one ORDER BY.
///
/// - Input: the pane, the partition keys, and then any other columns.
/// - Results: all the input columns, followed by one column for each function.
#[derive(Clone, Debug)]
pub struct WindowFunctions {
    /// The number of partition keys.
    pub key_count: usize,
    /// The order of the rows within a partition.
    pub order: Vec<SortKey>,
    pub functions: Vec<WindowFunction>,
    /// The number of input columns.
    pub input_width: usize,
    /// If set, a partition continues from one pane to the next, and is forgotten after this much time without a row.
    /// Otherwise every partition ends with its pane.
    pub expire_ns: Option<i64>,
}

/// One call of a window function.
#[derive(Clone, Debug)]
pub struct WindowFunction {
    pub kind: WindowFunctionKind,
    /// The indexes of the input columns that hold the arguments.
    pub arguments: Vec<usize>,
    /// For a model, its arguments as the query writes them.
    pub argument_texts: Vec<String>,
}

/// What a window function computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowFunctionKind {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    /// `ntile(n)`, with the number of parts.
    Ntile(i64),
    /// `lag()` or `lead()`: the first argument in the row at this offset, which is negative for an earlier row. If
    /// there is no such row, the result is the second argument.
    LagOrLead(i64),
    /// An ordinary aggregate of the rows in a frame.
    FrameAggregate(Aggregate, WindowFrame),
    /// `first_value()` or `last_value()`.
    FirstOrLastValue {
        is_last: bool,
        frame: WindowFrame,
    },
    Ewma(Ewma),
    /// `first_seen()`. The arguments are the value and the row's time.
    FirstSeen(FirstSeen),
    /// One result of a learned model. The arguments are the row's time, its quality, the label or the target, and the
    /// features. The quality is NULL if the row is not to be learned. Calls that differ only in their output share a model.
    Model(ModelKind, ModelOutput),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelOutput {
    /// The prediction itself.
    Value,
    Low,
    High,
    Confidence,
    Explanation,
    Distance,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FirstSeen {
    /// A value is remembered for at least this long after it was last seen.
    pub memory_ns: i64,
    /// The result is NULL until the function has seen the values of this much time.
    pub learning_ns: i64,
    /// The number of distinct values that one period of `memory_ns` may have.
    pub capacity: usize,
}

impl WindowFunctionKind {
    /// Returns how long an idle partition must be kept for the function, unless the query sets `expire`.
    pub fn min_default_expiry_ns(self) -> i64 {
        match self {
            Self::FirstSeen(spec) => 2 * spec.memory_ns,
            Self::Model(..) => 35 * DAY,
            _ => 0,
        }
    }
    /// Whether the function needs no row that sorts after the current row and its peers. Only such a function can be
    /// computed on a partition that has not ended yet.
    pub fn looks_only_back(self) -> bool {
        match self {
            Self::RowNumber | Self::Rank | Self::DenseRank | Self::Ewma(_) | Self::FirstSeen(_) | Self::Model(..) => {
                true
            }
            // These functions need the size of the complete partition.
            Self::PercentRank | Self::CumeDist | Self::Ntile(_) => false,
            Self::LagOrLead(offset) => offset <= 0,
            Self::FrameAggregate(_, frame) | Self::FirstOrLastValue { frame, .. } => {
                let [_, frame_end] = frame.bounds;
                frame_end.is_some_and(|offset| offset <= 0)
            }
        }
    }
}

/// The rows around the current row on which a window function is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowFrame {
    /// Whether the bounds are in the units of the ORDER BY key (RANGE), and not in rows (ROWS).
    pub is_range: bool,
    /// The offsets of the frame's start and end from the current row. A negative offset means PRECEDING, and `None`
    /// means UNBOUNDED.
    pub bounds: [Option<i64>; 2],
}

/// An exponentially weighted moving average and variance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ewma {
    pub output: EwmaOutput,
    /// The weight of the newest value, from 0 to 1.
    pub alpha: f64,
    /// The average is warming up until it has seen this many values.
    pub warm_up_rows: u64,
}

/// The result that a function derives from an [`Ewma`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EwmaOutput {
    /// `ewma()`: the average up to and including the current row.
    Average,
    /// `baseline()`: the average before the current row, or NULL during the warm-up.
    Baseline,
    /// `zscore()`: the number of standard deviations by which the current value exceeds the baseline. The field is the
    /// minimum standard deviation to divide by, if the query specifies one.
    ZScore(Option<f64>),
    /// `warming_up()`.
    IsWarmingUp,
}
