//! Works out what a plan needs from each dataset: which columns, which times and which row groups.

use std::collections::BTreeSet;

use super::catalog::Dataset;
use super::replay;
use super::row_filter::RowFilter;
use crate::exec::PacketNeeds;
use crate::packet::Source;
use crate::packet::schema::field;
use crate::sql::physical::{Aggregate, AggregateKind, Edge, Operation, Plan};
use crate::types::Type;
use crate::types::time::Interval;

/// One dataset, read as one source of the plan.
pub struct ScanTarget<'a> {
    pub dataset: &'a Dataset,
    /// The dataset's own source, or [`Source::Flows`] if detectors are being replayed over its rows.
    pub source: Source,
    pub needs: PacketNeeds,
    /// The positions in the schema of the columns to read, other than the time column.
    pub columns: BTreeSet<usize>,
    pub filter: RowFilter,
    /// The times of `--since` and `--until`, with the start rounded down to the start of a stored window.
    pub requested_times: Interval,
    /// Whether an output gets rows straight from the dataset.
    pub has_selection: bool,
    /// Whether the results stay the same if several rows are merged into one, as sums do and counts of rows do not.
    pub only_adds_up: bool,
}

impl<'a> ScanTarget<'a> {
    pub fn for_plan(plan: &Plan, datasets: &'a [Dataset], times: Interval) -> Result<Vec<ScanTarget<'a>>, String> {
        let mut sources: Vec<(&Dataset, Source)> = datasets.iter().zip((0..).map(Source::File)).collect();
        sources.extend(
            datasets.iter().filter(|dataset| replay::can_replay(dataset)).map(|dataset| (dataset, Source::Flows)),
        );
        sources.retain(|&(_, source)| plan.reads_source(source));
        if sources.is_empty() {
            let names: Vec<&str> = datasets.iter().map(|dataset| dataset.schema.name.as_str()).collect();
            let replay_hint = if plan.reads_source(Source::Flows) {
                format!(
                    "; TRAFFIC needs the store `{}`, or a file with the columns `packets` and `bytes`",
                    Dataset::FLOW_LOG
                )
            } else {
                String::new()
            };
            return Err(format!(
                "the queries read packets, but the input has only the rows of {}{replay_hint}",
                names.join(", ")
            ));
        }
        Ok(sources.into_iter().map(|(dataset, source)| ScanTarget::new(plan, dataset, source, times)).collect())
    }

    fn new(plan: &Plan, dataset: &'a Dataset, source: Source, times: Interval) -> ScanTarget<'a> {
        let edges = || plan.edges.iter().filter(|edge| edge.source() == Some(source));
        let needs = PacketNeeds::for_source(plan, source);
        let edge_filter = |edge: &Edge| {
            RowFilter::All(edge.simplified_filter().iter().map(|term| RowFilter::from_condition(term, true)).collect())
        };
        let (mut columns, filter) = if source == Source::Flows {
            (replay::columns_to_read(dataset, &needs), RowFilter::All(Vec::new()))
        } else {
            let columns = needs.columns.iter().filter_map(|index| index.checked_sub(field::COLUMNS)).collect();
            (columns, RowFilter::Any(edges().map(edge_filter).collect()))
        };
        columns.remove(&dataset.schema.time_column);
        let from = times.from.saturating_sub(times.from.rem_euclid(dataset.schema.period_ns));
        let has_selection = edges().any(|edge| edge.target.stage().is_none());
        let is_additive = |aggregate: &Aggregate| match aggregate.kind {
            AggregateKind::Min | AggregateKind::Max => aggregate.argument_type == Type::Timestamp,
            kind => matches!(kind, AggregateKind::Sum | AggregateKind::HyperLogLog | AggregateKind::DistinctSketch),
        };
        let adds_up = |edge: &Edge| match edge.target.stage().map(|stage| &plan.stages[stage].operation) {
            Some(Operation::Aggregate(grouping)) => grouping.query_aggregates().iter().all(is_additive),
            _ => false,
        };
        ScanTarget {
            only_adds_up: edges().all(adds_up),
            dataset,
            source,
            needs,
            columns,
            filter,
            requested_times: Interval { from, ..times },
            has_selection,
        }
    }

    /// Returns the times whose rows can affect the results.
    pub fn needed_times(&self) -> Interval {
        self.requested_times.intersection(self.filter.times())
    }

    /// Returns whether the queries depend on a column.
    pub fn reads_column(&self, name: &str) -> bool {
        self.dataset.position(name).is_some_and(|position| self.columns.contains(&position))
    }
}
