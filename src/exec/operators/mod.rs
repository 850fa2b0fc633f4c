//! The stateful operators other than aggregation.
//!
//! | Operator        | GSQL                    | State                                                  |
//! |-----------------|-------------------------|--------------------------------------------------------|
//! | [`Join`]        | `JOIN`, `FILTER_JOIN`   | The rows of both inputs that can still match           |
//! | [`Over`]        | `f(..) OVER (..)`       | The recent rows and function states of each partition  |
//! | [`TopN`]        | `ORDER BY .. LIMIT n`   | The candidates for the first `n` rows of each window   |
//! | [`Connections`] | `FROM CONN`             | The open connections                                   |
//!
//! Each of them implements `Operator`. Columns are identified by position, and each operator's module describes the
//! layout of its input, its results and its saved state.

mod connections;
mod join;
mod over;
mod top_n;

pub use connections::{ConnectionPacker, Connections};
pub use join::Join;
pub use over::Over;
pub use top_n::TopN;
