//! Aggregation over windows that span several panes.
//!
//! A *pane* is a short tumbling window. Panes are aggregated like any tumbling window, at both levels. In the shard, a
//! `WindowOperator` then takes the partial aggregates of each finished pane, in order, and merges them into
//! longer-lived state. A window operator therefore does work for each group of a pane, and not for each packet.
//!
//! | GSQL                       | Window operator  | A row is emitted                                          |
//! |----------------------------|------------------|-----------------------------------------------------------|
//! | `GROUP BY time/60`         | none             | when the pane, which is the window, ends                  |
//! | `GROUP BY hop(9s, 3s)`     | `HoppingWindows` | every 3 s, for the last 9 s                               |
//! | `GROUP BY session(30s)`    | `SessionWindows` | when the key has been inactive for more than 30 s         |
//! | `GROUP BY rows(100)`       | `SessionWindows` | when the key has had 100 rows                             |
//! | `QUERY q (early = 1s)`     | `EarlyFiring`    | after the first pane at which `HAVING` is true            |
//! | `running(..)`, `WITH FILL` | `RunningGroups`  | for every window, even an empty one, until the group ends |
//!
//! A `PanedAggregation` connects a source of panes to a window operator, and [`build()`] chooses the combination for a
//! stage. Count windows depend on the order of rows, so their panes are not aggregated: the rows wait in a
//! [`PaneBuffer`], which joins and `OVER` use too. `EarlyFiring` queues the input of its panes itself.
//!
//! # Batch layouts
//!
//! ```text
//! input     pane   | keys... | arguments of each aggregate...
//! partials  pane   | keys... | row count | state of each aggregate...
//! results   window | keys... | result of each aggregate... | history start
//! saved     0      | keys... | row count | state of each aggregate... | integers that depend on the operator...
//! ```
//!
//! The *history start* is the earliest time at which lost input could have changed the row. The shard uses it to
//! compute the row's completeness. `HoppingWindows` has no history start, and has a saved layout of its own.
//!
//! A pane or a window is identified by its *value*, which is the value of its temporal column, such as `time/60`. A
//! `Temporal` converts a value to the time, in nanoseconds, at which the pane or window ends.

mod build;
mod early_firing;
mod hopping;
mod layout;
mod pane_buffer;
mod paned_aggregation;
mod provisional;
mod running;
mod session;

pub use build::build;
pub use pane_buffer::PaneBuffer;
pub use provisional::ProvisionalResults;
