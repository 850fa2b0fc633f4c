//! Gigascope's sampling operator, from "Sampling Algorithms in a Stream Operator" by Johnson, Muthukrishnan and Rozenbaum.
//!
//! The operator takes the rows of each window in order of arrival. For each row that WHERE admits, it updates the row's
//! supergroup and its group. If CLEANING_WHEN is then true, it removes the supergroup's groups that fail CLEANING_BY.
//!
//! - `operator` puts the rows in order, keeps the windows, and stays within the memory limit.
//! - `supergroup` applies one row to one supergroup, and cleans, writes and saves a supergroup.
//!
//! The input and the results have the layouts that [`GroupSample`](crate::sql::physical::GroupSample) describes. Saved state
//! consists of the input rows that are still waiting, and of these rows:
//!
//! ```text
//! window | supergroup keys... | the encoded supergroup
//! ```

mod operator;
mod supergroup;

pub use operator::GroupSampler;
