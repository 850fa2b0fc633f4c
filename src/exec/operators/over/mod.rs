//! Window functions: `f(..) OVER (PARTITION BY .. ORDER BY ..)`.
//!
//! Rows are buffered until their pane ends. The pane is then sorted by partition and by `ORDER BY`, and every function
//! is evaluated over each partition's rows.
//!
//! A partition that is ordered by time continues from pane to pane. Between panes, the operator keeps only what later
//! rows can depend on: a *tail* of recent rows, and a small state for each function. For example, `lag(x, 2)` keeps a
//! tail of two rows, `dense_rank()` keeps a counter, and a cumulative `sum(x)` keeps one aggregate state. A partition
//! expires when it has had no rows for the query's `expire` time.
//!
//! - `operator` splits panes into partitions, and saves and restores the partitions.
//! - `partitions` stores the partitions that continue.
//! - `function` evaluates one function over one partition.
//! - `partition_rows` finds each row's peers and frame.
//! - `frame_aggregate` and `ewma` implement aggregates over frames, and the exponentially weighted functions.
//! - `first_seen` remembers the values of a long period.
//! - `model` runs the learned models, and `stored_models` finds them in a plan or a checkpoint.
//!
//! # Batch layouts
//!
//! ```text
//! input                 pane | partition keys... | other columns...
//! results               the input's columns... | result of each function... | history start
//! saved, buffered rows  the same as the input
//! saved, partitions     0 | partition keys... | tail | function states | row count | eviction weight
//!                         | end of the last pane | history start | next history start | rows before that
//! ```
//!
//! The history start is the earliest time at which lost input could have changed the row. The saved tail and function
//! states are byte strings of encoded scalars.

mod ewma;
mod first_seen;
mod frame_aggregate;
mod function;
mod model;
mod operator;
mod partition_rows;
mod partitions;
mod stored_models;

pub use operator::Over;
pub use stored_models::{model_calls, models_in_checkpoint};
