//! Outputs, which are the queries whose rows leave the engine.

use super::alert::{AlertSubject, LifeCycle, MessagePart, RankColumn, Receivers};
use super::operation::SortKey;
use super::shedding::Priority;
use super::store::{GaugeSpec, StoreSpec};
use crate::types::Type;

/// A query whose rows are printed, saved as packets or turned into alerts.
///
/// An edge into an output delivers these columns, in this order:
///
/// 1. The selected `columns`.
/// 2. If `saves_packets` is set, the packet's captured bytes, its original length, its link type and its interface.
/// 3. The hidden columns that the [`OutputOrder`] needs.
#[derive(Clone)]
pub struct Output {
    pub name: String,
    /// The query's statement, as the user wrote it.
    pub statement: String,
    /// The name and the type of each selected column.
    pub columns: Vec<(String, Type)>,
    /// For each selected column, whether it grows with time.
    pub is_temporal: Vec<bool>,
    pub order: OutputOrder,
    pub has_order_by: bool,
    /// The selected number by which the rows are ranked, if the query has one and has no ORDER BY.
    pub rank_column: Option<RankColumn>,
    /// Whether the rows are printed. An alert that is not printed is still an output if alerts are being sent.
    pub is_printed: bool,
    /// Whether the selected packets are written to a capture file (`-w`).
    pub saves_packets: bool,
    /// For an alert, an index into [`SEVERITIES`](super::SEVERITIES). `None` for an ordinary query.
    pub severity: Option<usize>,
    pub priority: Priority,
    /// The parsed `message` option of an alert. It is empty if the alert has no such option.
    pub message: Vec<MessagePart>,
    /// The parsed `kind` option of an alert, which is likewise empty by default.
    pub kind: Vec<MessagePart>,
    pub subject: Option<AlertSubject>,
    /// The receivers of the keys for which no route names others.
    pub receivers: Receivers,
    /// The rules for raising and clearing, if the output is an alert with a `key` and alerts are being sent.
    pub life_cycle: Option<LifeCycle>,
    /// If set, this is the hidden companion of the alert with that output index. Its rows are the rows that fail the
    /// alert's CLEAR WHEN condition, and each of them keeps its key open.
    pub keeps_alert_open: Option<usize>,
    /// If set, the rows go to the history and nowhere else. They are not sorted, and have no hidden columns.
    pub store: Option<StoreSpec>,
    pub gauges: Option<GaugeSpec>,
}

impl Output {
    /// Whether the rows are emitted window by window, and not packet by packet.
    pub fn is_windowed(&self) -> bool {
        matches!(self.order, OutputOrder::ByWindow(_))
    }

    /// Whether the rows can raise an alert, or keep an alert open.
    pub fn feeds_alert(&self) -> bool {
        self.severity.is_some() || self.keeps_alert_open.is_some()
    }
}

/// The order in which the rows of an output are emitted.
#[derive(Clone)]
pub enum OutputOrder {
    /// Window by window, and within a window by these keys.
    ByWindow(Vec<SortKey>),
    /// In the order in which the packets arrived, up to `limit` rows in total. The last three columns of the edge are
    /// the packet's arrival watermark, its ordinal and its time in nanoseconds.
    ByArrival { limit: u64 },
}
