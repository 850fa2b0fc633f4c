//! The graph of stages and edges while it is being built.
//!
//! The planner calls [`PlanGraph::add_stage`] for each operation that keeps state, and [`PlanGraph::connect_output`]
//! for each query whose rows leave the engine. Identical stages are built only once, so queries that need the same
//! aggregation share it.
//!
//! The graph also derives the properties of an expression over a [`Relation`], because these depend on the stages that
//! the rows come from. The most important property is whether the expression is *temporal*: whether it grows with
//! time, and can therefore define a window.

use std::collections::HashMap;

use super::relation::{Branch, MAX_EXPR_NODES, Relation, SchemaColumn};
use crate::packet::schema::field;
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{
    ColumnShape, Edge, Expr, ExprNode, KeyShape, Operation, Origin, Signature, Stage, Target, Temporal, column_name,
    typical_bits, typical_field_bits,
};
use crate::sql::scalar::conditional::COALESCE;
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;

const MAX_EDGES: usize = 16_384;

/// The index of a join's left input.
pub const LEFT: usize = 0;
/// The index of a join's right input.
pub const RIGHT: usize = 1;

/// The stages and edges that the planner has added so far.
#[derive(Default)]
pub struct PlanGraph {
    /// Each stage comes after the stages that it reads.
    pub stages: Vec<Stage>,
    pub edges: Vec<Edge>,
    /// The index of each stage, by a signature of its operation and inputs.
    stage_by_signature: HashMap<Vec<u8>, usize>,
}

/// The query for which stages are being added.
#[derive(Clone, Copy)]
pub struct StageOwner<'a> {
    pub query_name: &'a str,
    /// The SELECT keyword, where errors about the query as a whole are reported.
    pub span: Span,
    /// The query's `expire` option: how long a key can be idle before its state is dropped.
    pub expire_ns: i64,
    /// Whether the query sets that option. If it does not, a function that remembers for longer raises the default.
    pub has_expire_option: bool,
}

/// One input of a stage or an output. Each branch of `rows` becomes an edge.
pub struct EdgeSpec<'a> {
    pub rows: &'a Relation,
    /// The values that the edges carry, as expressions over the columns of `rows`.
    pub columns: Vec<Expr>,
    pub assigner: WindowAssigner,
}

/// How the target of an edge assigns the edge's rows to windows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WindowAssigner {
    /// The edge's first column is the pane. A packet is late if its pane has closed.
    ByPane,
    /// The first column is the pane, and the second column is a longer window. A packet is late only if that window
    /// has closed. Queries with the `early` option use this variant.
    ByPaneWithinWindow,
    /// The first column is the pane, and no packet is ever late.
    ByPaneNeverLate,
    /// A row stays in the window in which its origin emitted it.
    ByOriginWindow,
    /// All rows are in a single window, which closes at the end of the input.
    WholeInput,
}

/// Adding stages and edges.
impl PlanGraph {
    /// Adds a stage, unless an identical stage exists, and returns the relation that the stage emits.
    ///
    /// `inputs` has two entries for a join and otherwise one. `columns` describes the stage's output, and
    /// `output_window` defines the windows in which the stage emits its rows.
    pub fn add_stage(
        &mut self,
        owner: StageOwner,
        operation: Operation,
        inputs: &[EdgeSpec],
        columns: Vec<ColumnShape>,
        output_window: Temporal,
    ) -> Result<Relation, Diagnostic> {
        let new_stage = self.stages.len();
        let mut edges = Vec::new();
        for (side, input) in inputs.iter().enumerate() {
            edges.extend(self.make_edges(input, Target::Stage { stage: new_stage, side }, owner.span)?);
        }

        let mut signature = Signature::default();
        signature.add(&[&operation]);
        for edge in &edges {
            signature.add_edge(edge, &self.stages);
        }
        let fingerprint = signature.fingerprint(0);

        let schema = columns.iter().map(|shape| SchemaColumn::new(shape.name.clone(), shape.key.ty)).collect();
        let stage = *self.stage_by_signature.entry(signature.into_bytes()).or_insert(new_stage);
        if stage == new_stage {
            self.stages.push(Stage {
                query: owner.query_name.into(),
                span: owner.span,
                operation,
                columns,
                output_window,
                reads_only_streams: inputs.iter().all(|input| input.rows.reads_only_streams()),
                fingerprint,
                // The optimizer fills in the remaining fields.
                shard_key: Vec::new(),
                is_colocated: false,
                is_partition_compatible: false,
                is_on_sensors: false,
                feeds_stored_rollup: false,
                eviction_weight: [None; 2],
                reaggregates_counts: Vec::new(),
                read_columns: Default::default(),
            });
            self.edges.extend(edges);
        }
        Ok(Relation::from_stage(stage, schema))
    }

    /// Adds the edges that carry rows to the output with index `output`.
    pub fn connect_output(&mut self, input: &EdgeSpec, output: usize, span: Span) -> Result<(), Diagnostic> {
        let edges = self.make_edges(input, Target::Output(output), span)?;
        self.edges.extend(edges);
        Ok(())
    }

    /// Returns one edge for each branch of `spec.rows`, without adding the edges to the graph.
    fn make_edges(&self, spec: &EdgeSpec, target: Target, span: Span) -> Result<Vec<Edge>, Diagnostic> {
        if self.edges.len() + spec.rows.branches.len() > MAX_EDGES {
            let message = format!("the plan is too large: with this query, it has more than {MAX_EDGES} edges");
            return Err(Diagnostic::new(span, message).with_help("use fewer queries, unions or grouping sets"));
        }
        let projected = spec.rows.project(Vec::new(), &spec.columns);
        projected.check_size(span)?;
        Ok(projected.branches.into_iter().map(|branch| self.make_edge(spec, branch, target)).collect())
    }

    /// Turns a branch, already projected to `spec.columns`, into an edge.
    fn make_edge(&self, spec: &EdgeSpec, branch: Branch, target: Target) -> Edge {
        let Branch { origin, filter, columns, .. } = branch;
        // A column defines windows on this edge only if it is temporal in all the other branches too.
        let windows_of_column = |index: usize| {
            self.temporal_at_origin(origin, &columns[index])
                .filter(|_| self.temporal(spec.rows, &spec.columns[index]).is_some())
                .unwrap_or_else(Temporal::whole_input)
        };
        let (window, lateness_window) = match spec.assigner {
            WindowAssigner::ByPane => (windows_of_column(0), None),
            WindowAssigner::ByPaneWithinWindow => (windows_of_column(0), Some(windows_of_column(1))),
            WindowAssigner::ByPaneNeverLate => (windows_of_column(0), Some(Temporal::whole_input())),
            WindowAssigner::ByOriginWindow => (Temporal::event_time(1), None),
            WindowAssigner::WholeInput => (Temporal::whole_input(), None),
        };
        Edge {
            origin,
            target,
            filter,
            columns,
            window,
            lateness_window,
            pushed_filter: Vec::new(),
            is_local: false,
            sends_partials: false,
        }
    }

    /// Drops the stages that no output depends on, and returns the remaining stages and edges, renumbered.
    pub fn prune(self) -> (Vec<Stage>, Vec<Edge>) {
        let mut is_used = vec![false; self.stages.len()];
        let has_used_target = |edge: &Edge, is_used: &[bool]| match edge.target {
            Target::Stage { stage, .. } => is_used[stage],
            Target::Output(_) => true,
        };
        // Each edge was added after all the edges into its origin, so a single backward pass finds every used stage.
        for edge in self.edges.iter().rev() {
            if let Some(origin) = edge.origin.stage()
                && has_used_target(edge, &is_used)
            {
                is_used[origin] = true;
            }
        }

        let new_index = |stage: usize| is_used[..stage].iter().filter(|&&is_used| is_used).count();
        let mut edges: Vec<Edge> = self.edges.into_iter().filter(|edge| has_used_target(edge, &is_used)).collect();
        for edge in &mut edges {
            if let Origin::Stage(stage) = &mut edge.origin {
                *stage = new_index(*stage);
            }
            if let Target::Stage { stage, .. } = &mut edge.target {
                *stage = new_index(*stage);
            }
        }
        let stages = self.stages.into_iter().zip(&is_used).filter_map(|(stage, is_used)| is_used.then_some(stage));
        (stages.collect(), edges)
    }
}

/// Properties of expressions. In these methods, `expr` is an expression over the columns of `rows`.
impl PlanGraph {
    /// Formats `expr` as GSQL, using the column names of the first branch's origin. The result is empty if the
    /// expression is too large.
    pub fn format_expr(&self, rows: &Relation, expr: &Expr) -> String {
        let Some(branch) = rows.branches.first() else { return String::new() };
        let expanded = branch.expand(expr);
        if expanded.size() > MAX_EXPR_NODES {
            return String::new();
        }
        expanded.to_gsql(&|index| column_name(&self.stages, branch.origin, index))
    }

    /// How `expr` grows with time. Returns `None` unless it is temporal, and grows at the same rate, in every branch.
    pub fn temporal(&self, rows: &Relation, expr: &Expr) -> Option<Temporal> {
        self.combine_branches(rows, expr, Temporal::either)
    }

    /// The windows of `expr`, each of which closes once it has closed in every branch. If `expr` is not temporal, there
    /// is a single window, which closes at the end of the input.
    pub fn close_schedule(&self, rows: &Relation, expr: &Expr) -> Temporal {
        self.combine_branches(rows, expr, Temporal::both).unwrap_or_else(Temporal::whole_input)
    }

    /// Finds how `expr` grows with time in each branch, and merges the results with `combine`.
    fn combine_branches(
        &self,
        rows: &Relation,
        expr: &Expr,
        combine: fn(&Temporal, &Temporal) -> Temporal,
    ) -> Option<Temporal> {
        let per_branch =
            rows.branches.iter().map(|branch| self.temporal_at_origin(branch.origin, &branch.expand(expr)));
        Temporal::combine_all(per_branch, combine)
    }

    /// How an expression over the columns of `origin` grows with time.
    fn temporal_at_origin(&self, origin: Origin, expr: &Expr) -> Option<Temporal> {
        self.infer_temporal(origin, expr, false)
    }

    /// The recursive step of [`Self::temporal_at_origin`].
    ///
    /// A column from the optional side of an outer join is NULL in unmatched rows, so it is not temporal by itself.
    /// Such a column counts only if `is_in_coalesce`, where another operand replaces the NULLs.
    fn infer_temporal(&self, origin: Origin, expr: &Expr, is_in_coalesce: bool) -> Option<Temporal> {
        if expr.size() > MAX_EXPR_NODES {
            return None;
        }
        Temporal::from_expr(expr, &|leaf: &Expr| match (leaf.node(), origin) {
            (&ExprNode::Column(index), Origin::Stream(_)) => field::get(index)?.time_unit_ns.map(Temporal::event_time),
            (&ExprNode::Column(index), Origin::Stage(stage)) => {
                let shape = &self.stages[stage].columns[index];
                shape.temporal.clone().filter(|_| is_in_coalesce || shape.optional_side.is_none())
            }
            _ => self.infer_coalesce_temporal(origin, leaf.as_call_of(COALESCE)?),
        })
    }

    /// How `coalesce(operands)` grows with time. After a full join, for example, `coalesce(a.tb, b.tb)` is temporal
    /// although neither operand is.
    fn infer_coalesce_temporal(&self, origin: Origin, operands: &[Expr]) -> Option<Temporal> {
        let shapes = origin.stage().map_or(&[][..], |stage| &self.stages[stage].columns);
        let optional_side =
            |operand: &Expr| operand.columns().iter().find_map(|&index| shapes.get(index)?.optional_side);
        // The result cannot be NULL once an operand is reached that is always present, or that comes from the other
        // side of the join than the first operand. Any later operands are never used.
        let last_used = operands.iter().position(|operand| {
            let side = optional_side(operand);
            side.is_none() || side != optional_side(&operands[0])
        })?;
        let temporals = operands[..=last_used].iter().map(|operand| self.infer_temporal(origin, operand, true));
        Temporal::combine_all(temporals, Temporal::either)
    }

    /// The relation's most precise temporal column. Between equally precise columns, a timestamp is preferred.
    ///
    /// The hidden ordinal is the last resort, for two reasons. For the rows of an `early` query it holds the time at
    /// which they were emitted, and it is temporal only in some plans.
    pub fn time_column(&self, rows: &Relation) -> Option<(Expr, Temporal)> {
        let (index, temporal) = (0..rows.width())
            .filter_map(|index| Some((index, self.temporal(rows, &rows.column(index))?)))
            .min_by_key(|(index, temporal)| {
                let column = &rows.schema[*index];
                (column.is_ordinal(), temporal.window_ns(), column.ty != Type::Timestamp)
            })?;
        Some((rows.column(index), temporal))
    }

    /// Whether `expr` is known to be an integer that is never NULL or negative.
    pub fn is_natural_number(&self, rows: &Relation, expr: &Expr) -> bool {
        rows.branches.iter().all(|branch| match (branch.expand(expr).node(), branch.origin) {
            (ExprNode::Column(index), Origin::Stream(_)) => field::ALWAYS_NON_NEGATIVE.contains(index),
            (ExprNode::Column(index), Origin::Stage(stage)) => self.stages[stage].columns[*index].is_natural,
            _ => false,
        })
    }

    /// The type of `expr`, and an estimate of how many bits it needs in a hash table's key.
    pub fn key_shape(&self, rows: &Relation, expr: &Expr) -> KeyShape {
        let bits_in_branch = |branch: &Branch| {
            typical_bits(&branch.expand(expr), &|index| match branch.origin {
                Origin::Stream(stream) => {
                    stream.field(index).map_or(typical_field_bits(index), |field| field.usual_bits)
                }
                Origin::Stage(stage) => self.stages[stage].columns[index].key.bits,
            })
        };
        KeyShape { ty: expr.ty(), bits: rows.branches.iter().map(bits_in_branch).max().unwrap_or(0) }
    }

    /// The shape of an output column that a stage copies from column `index` of `input`.
    ///
    /// The stage holds each row until the row's pane (column 0) closes according to `output_window`. A temporal
    /// column therefore stays temporal, but its values arrive later downstream.
    pub fn pass_through_shape(
        &self,
        input: &EdgeSpec,
        index: usize,
        name: String,
        output_window: &Temporal,
    ) -> ColumnShape {
        let temporal_in_branch = |branch: &Branch| {
            let column = branch.expand(&input.columns[index]);
            let pane = branch.expand(&input.columns[0]);
            let column_temporal = self.temporal_at_origin(branch.origin, &column)?;
            let (column_base, column_offset) = split_offset(&column);
            let (pane_base, pane_offset) = split_offset(&pane);
            if column_base == pane_base {
                // The column is the pane plus a constant, so each of its values is complete when one pane closes.
                return Some(column_temporal.delayed_to(&output_window.plus(column_offset - pane_offset)));
            }
            let pane_temporal = self.temporal_at_origin(branch.origin, &pane).unwrap_or_else(Temporal::whole_input);
            Some(column_temporal.held_by_stage(&pane_temporal, output_window))
        };
        let temporal = Temporal::combine_all(input.rows.branches.iter().map(temporal_in_branch), Temporal::either);
        ColumnShape { temporal, ..ColumnShape::new(name, self.key_shape(input.rows, &input.columns[index])) }
    }
}

/// Splits an expression into a base and a constant offset: `tb - 1` becomes `(tb, -1)`, and `tb` becomes `(tb, 0)`.
pub fn split_offset(expr: &Expr) -> (&Expr, i128) {
    let Some((op, base, right)) = expr.as_arithmetic() else { return (expr, 0) };
    match (op, right.as_integer_constant().map(i128::from)) {
        (Arithmetic::Add, Some(offset)) => (base, offset),
        (Arithmetic::Subtract, Some(offset)) => (base, -offset),
        _ => (expr, 0),
    }
}
