//! What a stage computes, and the layout of its input and its results.
//!
//! [`Operation`] lists the kinds of stage. The larger kinds are described by [`Grouping`], [`JoinSpec`] and
//! [`WindowFunctions`].
//!
//! Every operation except the top-N starts its input with the same columns. Column 0 is the *pane*, which identifies
//! the slice of time that the row belongs to. The keys follow in columns `1..=key_count`.
//!
//! The fields of these types are hashed into stage fingerprints. See `signature.rs` before you add or change one.

mod aggregate;
mod grouping;
mod join;
mod keys;
mod kind;
mod over;
mod sampling;

pub use aggregate::{Aggregate, AggregateKind, CountsOutput, HeavyHitters, MarginOf, Moment};
pub use grouping::{Fold, Grouping, Hop, Trigger};
pub use join::{Band, JoinKind, JoinSpec};
pub use keys::{KeyShape, SortKey};
pub use kind::{ConnectionTracking, NO_LIMIT, Operation};
pub use over::{
    Ewma, EwmaOutput, FirstSeen, ModelOutput, WindowFrame, WindowFunction, WindowFunctionKind, WindowFunctions,
};
pub use sampling::{Cleaning, GroupSample, RowSample, SampledAggregate};
