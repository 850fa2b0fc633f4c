//! The [`Plan`] itself: the graph of stages, edges and outputs, with the optimizer's annotations.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::alert::{ProtectedAddresses, Routing};
use super::edge::{Edge, Origin, Target};
use super::expr::Expr;
use super::operation::Operation;
use super::output::Output;
use super::role::Role;
use super::sharing::SharedAggregationPlan;
use super::shedding::{Priority, SheddingPlan};
use super::stage::Stage;
use crate::packet::Source;
use crate::sql::lookup::FileTable;

/// A compiled set of queries. A plan is immutable, and all the threads of a run share it.
///
/// The methods that concern clusters are in `placement.rs`.
pub struct Plan {
    /// The stages in topological order: each stage comes after the stages that feed it.
    pub stages: Vec<Stage>,
    /// The edges in topological order: each edge comes after every edge into its origin. The edges into one stage or
    /// output are adjacent, and the edges into a join's left side come before those into its right side.
    pub edges: Vec<Edge>,
    /// The outputs, sorted by name. The rows of one window are emitted in this order.
    pub outputs: Vec<Output>,
    pub partition: PartitionKey,
    /// The part of the plan that this process runs.
    pub role: Role,
    pub shared_aggregations: Vec<SharedAggregationPlan>,
    pub shedding: SheddingPlan,
    /// The files that were read to compile the plan: included files, lookup tables, GeoIP databases and the `--never-act-on` list.
    pub input_files: Vec<PathBuf>,
    pub file_tables: Vec<FileTable>,
    /// The memory of each lookup table, by its name.
    pub table_bytes: BTreeMap<String, usize>,
    /// The estimated memory of the computed constants and of the compiled patterns, with the patterns' search caches.
    pub constant_bytes: usize,
    /// The estimated memory that each row of a batch needs in all the expressions and aggregates.
    pub row_bytes: usize,
    /// For each edge, the estimated number of bytes that string functions read for one row. Of all expressions, only these
    /// can take milliseconds.
    pub string_work: Vec<usize>,
    /// The edges on which a stage that waits for flow records may send its results so far to an alert.
    pub provisional_edges: Vec<usize>,
    /// The compiler's warnings for the operator.
    pub warnings: Vec<String>,
    /// Whether alerts are delivered to a receiver, in addition to being emitted as rows.
    pub sends_alerts: bool,
    pub protected_addresses: Arc<ProtectedAddresses>,
    pub routing: Arc<Routing>,
}

/// The key by which packets are distributed over the workers.
pub struct PartitionKey {
    /// An expression over the fields of a packet.
    pub key: Expr,
    /// The expression as GSQL, such as `srcIP`.
    pub name: String,
    /// Why the key was chosen. `wireql explain` prints this text after the word "because".
    pub reason: String,
}

impl Plan {
    /// Returns the edges that start at `stage`, each with its index. With `None`, returns the edges that start at a
    /// stream, which are the low level.
    pub fn edges_from(&self, stage: Option<usize>) -> impl Iterator<Item = (usize, &Edge)> {
        self.edges.iter().enumerate().filter(move |(_, edge)| edge.origin.stage() == stage)
    }

    pub fn printed_outputs(&self) -> impl Iterator<Item = &Output> {
        self.outputs.iter().filter(|output| output.is_printed)
    }

    /// Whether any alert saves the packets of its raised keys to a pcap file.
    pub fn saves_alert_pcaps(&self) -> bool {
        let mut life_cycles = self.outputs.iter().filter_map(|output| output.life_cycle.as_ref());
        life_cycles.any(|life_cycle| life_cycle.max_pcap_packets.is_some())
    }

    /// Whether a query reads the stream `FLOW` by name. Flow records that are read as a part of `TRAFFIC` do not count.
    pub fn reads_flow_stream(&self) -> bool {
        self.edges.iter().any(|edge| edge.origin == Origin::Stream(Source::Flows.stream()))
    }

    /// Whether a query reads the flow records or the interface counters that routers export.
    pub fn reads_exports(&self) -> bool {
        self.edges.iter().filter_map(Edge::source).any(Source::is_exported)
    }

    /// Returns the sources that the queries read, and whose rows are extracted from the payloads of packets.
    pub fn derived_sources(&self) -> BTreeSet<Source> {
        self.edges.iter().filter_map(Edge::source).filter(|source| source.is_derived()).collect()
    }

    /// Whether a query reads messages that are reassembled from packets, such as DNS messages.
    ///
    /// Reassembly needs untruncated packets, and needs all the packets of a flow to reach the same worker.
    pub fn needs_reassembly(&self) -> bool {
        self.edges.iter().filter_map(Edge::source).any(|source| source.carrier_layers() != 0)
    }

    /// Whether a query reads a stream whose rows come from `source`.
    pub fn reads_source(&self, source: Source) -> bool {
        self.edges.iter().any(|edge| edge.source() == Some(source))
    }

    /// Returns, for each stage, the highest priority of the outputs that depend on it.
    pub fn stage_priorities(&self) -> Vec<Priority> {
        let mut priorities = vec![Priority::Low; self.stages.len()];
        for (edge, sampling) in self.edges.iter().zip(&self.shedding.edges) {
            if let Some(stage) = edge.target.stage() {
                priorities[stage] = sampling.priority;
            }
        }
        priorities
    }

    /// Returns the priority by which an edge's rows are discarded under overload. The rows of `STATS` never are.
    pub fn discard_priority(&self, edge_index: usize) -> Option<Priority> {
        (self.edges[edge_index].source() != Some(Source::Stats)).then_some(self.shedding.edges[edge_index].priority)
    }

    /// Whether an output depends on a stage whose state a checkpoint holds.
    pub fn depends_on_checkpoint(&self, output_index: usize) -> bool {
        self.checkpointed_stages(output_index).next().is_some()
    }

    /// Returns the stages that an output depends on and whose state a checkpoint holds. A stage may occur more than once.
    pub fn checkpointed_stages(&self, output_index: usize) -> impl Iterator<Item = &Stage> {
        let edges = self.edges.iter().zip(&self.shedding.edges);
        let stages = edges.filter(move |(_, sampling)| sampling.outputs.contains(&output_index));
        stages.filter_map(|(edge, _)| Some(&self.stages[edge.target.stage()?])).filter(|stage| stage.needs_checkpoint())
    }

    pub fn has_stores(&self) -> bool {
        self.outputs.iter().any(|output| output.store.is_some())
    }

    /// Whether the rows of an edge go to the history.
    pub fn is_stored(&self, edge: &Edge) -> bool {
        matches!(edge.target, Target::Output(index) if self.outputs[index].store.is_some())
    }

    /// Whether an output depends on flow records.
    pub fn depends_on_flows(&self, output_index: usize) -> bool {
        let mut edges = self.edges.iter().zip(&self.shedding.edges);
        edges.any(|(edge, sampling)| edge.source() == Some(Source::Flows) && sampling.outputs.contains(&output_index))
    }

    /// Returns the names of the outputs that can have no input if only the sources for which `is_available` is true have rows.
    pub fn outputs_without_input(&self, is_available: impl Fn(Source) -> bool) -> Vec<&str> {
        let mut stage_has_rows: Vec<bool> = Vec::new();
        let has_rows = |target: Target, stage_has_rows: &[bool]| {
            let mut edges = self.edges.iter().filter(|edge| edge.target == target);
            edges.any(|edge| {
                edge.origin.stage().map_or(edge.source().is_some_and(&is_available), |stage| stage_has_rows[stage])
            })
        };
        for (stage, definition) in self.stages.iter().enumerate() {
            let [left, right] = [0, 1].map(|side| has_rows(Target::Stage { stage, side }, &stage_has_rows));
            stage_has_rows.push(match &definition.operation {
                Operation::Join(join) => {
                    (left && (right || join.kind.keeps_unmatched(0))) || (right && join.kind.keeps_unmatched(1))
                }
                _ => left,
            });
        }
        let outputs = self.outputs.iter().enumerate().filter(|(_, output)| output.keeps_alert_open.is_none());
        outputs
            .filter(|&(index, _)| !has_rows(Target::Output(index), &stage_has_rows))
            .map(|(_, output)| output.name.as_str())
            .collect()
    }

    /// Returns the name of the query that an edge belongs to, which is the query of the edge's target.
    pub fn query_name(&self, edge: &Edge) -> &str {
        match edge.target {
            Target::Stage { stage, .. } => &self.stages[stage].query,
            Target::Output(output) => &self.outputs[output].name,
        }
    }
}
