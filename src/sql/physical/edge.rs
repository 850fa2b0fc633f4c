//! Edges, which filter and project rows and carry them from a stream or a stage to a stage or an output.

use super::expr::Expr;
use super::temporal::Temporal;
use crate::packet::{Source, Stream};

/// Where the rows of an edge come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// An input stream of packets, messages or flow records. An edge with this origin is part of the low level.
    Stream(&'static Stream),
    /// The results of the stage with this index.
    Stage(usize),
}

impl Origin {
    /// Returns the index of the stage, or `None` if the origin is a stream.
    pub fn stage(self) -> Option<usize> {
        match self {
            Origin::Stream(_) => None,
            Origin::Stage(stage) => Some(stage),
        }
    }
}

/// Where the rows of an edge go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Stage {
        stage: usize,
        /// 1 for the right input of a join, and 0 for every other input.
        side: usize,
    },
    /// The output with this index.
    Output(usize),
}

impl Target {
    /// Returns the index of the stage, or `None` if the target is an output.
    pub fn stage(self) -> Option<usize> {
        match self {
            Target::Stage { stage, .. } => Some(stage),
            Target::Output(_) => None,
        }
    }
}

/// A stateless step of the plan. A union is several edges with the same target.
///
/// The expressions in `filter` and `columns` refer to the columns of the origin.
pub struct Edge {
    pub origin: Origin,
    pub target: Target,
    /// The conditions that must all be true for a row to pass.
    pub filter: Vec<Expr>,
    /// Further conditions that a row must pass, because no reader of the target could use the row otherwise. The
    /// optimizer derives them, and they are not part of any fingerprint.
    pub pushed_filter: Vec<Expr>,
    /// The columns that the edge delivers, in the layout that the target's [`Operation`](super::Operation) or
    /// [`Output`](super::Output) documents.
    pub columns: Vec<Expr>,
    /// The windows or panes to which the target assigns this edge's rows.
    pub window: Temporal,
    /// If set, these longer windows determine whether a packet is late, in place of `window`.
    ///
    /// For example, an early-firing query may count in panes of 1 s within windows of 60 s. A packet whose pane has
    /// closed but whose 60 s window has not is counted in the earliest pane that is still open.
    pub lateness_window: Option<Temporal>,
    /// Whether the rows are produced on the shard that consumes them, so that they do not cross a ring.
    pub is_local: bool,
    /// Whether the sender runs the target's operation on the rows first, and sends partial results in their place.
    pub sends_partials: bool,
}

impl Edge {
    /// Returns the source of the stream that the edge reads, or `None` if the edge reads a stage.
    pub fn source(&self) -> Option<Source> {
        match self.origin {
            Origin::Stream(stream) => Some(stream.source),
            Origin::Stage(_) => None,
        }
    }
}
