//! The descriptions of the outputs whose rows are kept as history, or published as gauges.

/// How the rows of a STORE statement are kept.
#[derive(Clone, Debug, PartialEq)]
pub struct StoreSpec {
    pub keep_ns: i64,
    /// The index of the timestamp column by which the rows are filed.
    pub time_column: usize,
    /// Every value of the time column is a multiple of this length.
    pub period_ns: i64,
    /// Whether each row comes from a single packet or event, and not from a window.
    pub is_selection: bool,
    /// With the `fold` option, the bits of the [`Fold::columns`](super::Fold::columns) that each column depends on. The
    /// last column then holds each row's fold flags. The list is empty without that option.
    pub fold_dependencies: Vec<i64>,
}

impl StoreSpec {
    /// The column that wireql adds to every stored row.
    pub const QUALITY_COLUMN: &str = "quality";
    /// The column that lists the columns that a remainder row has lost.
    pub const FOLDED_COLUMN: &str = "folded";
    /// The stores in which wireql keeps its own events.
    pub const EVENT_STORES: [&str; 3] = ["alerts", "incidents", "mitigations"];
}

/// How the latest window of a query becomes Prometheus gauges.
#[derive(Clone)]
pub struct GaugeSpec {
    pub max_series: usize,
    /// The index of each column that is a label, with the label's name.
    pub labels: Vec<(usize, String)>,
    /// The index of each column that is a gauge, with the metric's name.
    pub values: Vec<(usize, String)>,
}
