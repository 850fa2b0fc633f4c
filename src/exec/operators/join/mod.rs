//! The symmetric hash join, for window joins and for band joins (Flink's interval joins).
//!
//! Rows are buffered until their pane ends. Each side's new rows then probe the other side's rows. Matches are
//! produced one batch at a time, so the number of matches does not affect memory use. Afterwards, the rows are kept
//! for as many panes as the band can reach. A window join is the special case in which no rows are kept.
//!
//! Both sides share one hash table, which maps each key to a small integer id. Each side then chains its rows by key
//! id, from the newest row to the oldest. See `JoinSide`.
//!
//! For example, take `b.time BETWEEN a.time AND a.time + 3`, with panes of one second. A left row at 10 s can match
//! right rows from 10 s to 13 s, so it is kept for three more panes:
//!
//! 1. When pane 10 ends, the row probes the right side and finds the matches at 10 s.
//! 2. When panes 11, 12 and 13 end, their right rows probe the left side and find the row.
//! 3. After pane 13 the row expires. If it never matched, a left or full join emits it now, padded with NULLs.
//!
//! # Batch layouts
//!
//! ```text
//! input, on each side   pane | keys... | band value (band joins only) | other columns...
//! results               all left columns... | all right columns...
//! saved, buffered rows  the same as the input, under the input's side
//! saved, joined rows    the input's columns... | has matched       (under `side::JOINED_ROWS` + the input's side)
//! ```

mod join_side;
mod operator;

pub use operator::Join;
