//! The graph of stages and edges while it is being built.

use std::collections::HashMap;

use super::relation::{Branch, MAX_SIZE, Named, Relation};
use crate::packet::schema::field;
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{
    ColumnShape, Edge, Expr, KeyShape, Kind, Operation, Origin, Signature, Stage, Target, Temporal, column_name,
    field_bits, usual_bits,
};
use crate::sql::scalar::conditional::COALESCE;
use crate::types::Type;
use crate::types::arithmetic::Arithmetic;

const MAX_EDGES: usize = 16_384;

#[derive(Default)]
pub struct Graph {
    pub stages: Vec<Stage>,
    pub edges: Vec<Edge>,
    /// Each stage by its signature, so that identical ones are built once.
    known: HashMap<Vec<u8>, usize>,
}

/// The query being planned.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub name: &'a str,
    pub span: Span,
    /// The silence after which what it remembers of a key is forgotten.
    pub expire_ns: i64,
}

/// What a stage or an output takes from one of its inputs.
pub struct Feed<'a> {
    pub rows: &'a Relation,
    pub columns: Vec<Expr>,
    pub filing: WindowAssigner,
}

/// The windows that a feed's rows are filed under.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WindowAssigner {
    /// Those of its first column.
    ByPane,
    /// Likewise, but a packet is late only for the window that is its second.
    ByPaneWithin,
    /// Likewise, but no packet is late.
    NeverLate,
    /// Those that they come in.
    AsTheyCome,
    /// There is only the whole input.
    Whole,
}

impl Graph {
    /// Writes an expression over a relation's columns in terms of its first origin's.
    pub fn show(&self, rows: &Relation, expr: &Expr) -> String {
        let show = |branch: &Branch| {
            Some(branch.resolve(expr))
                .filter(|expr| expr.size() <= MAX_SIZE)
                .map(|expr| self.show_at(branch.origin, &expr))
        };
        rows.branches.first().and_then(show).unwrap_or_default()
    }

    fn show_at(&self, origin: Origin, expr: &Expr) -> String {
        expr.show(&|index| column_name(&self.stages, origin, index))
    }

    /// How an expression over a relation's columns grows with time, if it does so at one pace in every branch.
    pub fn temporal(&self, rows: &Relation, expr: &Expr) -> Option<Temporal> {
        self.in_all_branches(rows, expr, Temporal::either)
    }

    /// When the windows of such an expression have ended in every branch.
    pub fn closes(&self, rows: &Relation, expr: &Expr) -> Temporal {
        self.in_all_branches(rows, expr, Temporal::both).unwrap_or_else(Temporal::never)
    }

    fn in_all_branches(
        &self,
        rows: &Relation,
        expr: &Expr,
        join: fn(&Temporal, &Temporal) -> Temporal,
    ) -> Option<Temporal> {
        Temporal::of_all(
            rows.branches.iter().map(|branch| self.temporal_at(branch.origin, &branch.resolve(expr), false)),
            join,
        )
    }

    /// With `may_be_absent`, the columns that an outer join may have filled with NULL count too.
    fn temporal_at(&self, origin: Origin, expr: &Expr, may_be_absent: bool) -> Option<Temporal> {
        let shapes = origin.stage().map_or(&[][..], |stage| &self.stages[stage].columns);
        let leaf = |leaf: &Expr| match (leaf.kind(), leaf.operands_of(COALESCE)) {
            (&Kind::Column(index), _) if origin.stage().is_none() => field::get(index)?.time_unit.map(Temporal::time),
            (&Kind::Column(index), _) => {
                shapes[index].temporal.clone().filter(|_| may_be_absent || shapes[index].absent.is_none())
            }
            (_, Some(operands)) => {
                // It is never NULL from the operand on that is always there, or that is of the second side.
                let side = |operand: &Expr| operand.columns().iter().find_map(|&index| shapes.get(index)?.absent);
                let last = operands
                    .iter()
                    .position(|operand| side(operand).is_none() || side(operand) != side(&operands[0]))?;
                Temporal::of_all(
                    operands[..=last].iter().map(|operand| self.temporal_at(origin, operand, true)),
                    Temporal::either,
                )
            }
            _ => None,
        };
        (expr.size() <= MAX_SIZE).then(|| Temporal::of(expr, &leaf))?
    }

    /// The relation's most exact column that grows with time. A timestamp comes before a number.
    /// The ordinal comes last: of early rows it tells when they were given, and only some plans know it.
    pub fn time_column(&self, rows: &Relation) -> Option<(Expr, Temporal)> {
        let columns = rows.columns().zip(&rows.names);
        let temporal = columns.filter_map(|(column, named)| Some((self.temporal(rows, &column)?, column, named)));
        temporal
            .min_by_key(|(t, column, named)| (named.is_ordinal(), t.length(), column.ty() != Type::Timestamp))
            .map(|(t, column, _)| (column, t))
    }

    /// Whether it is sure to be an integer that is never NULL or negative.
    pub fn is_natural(&self, rows: &Relation, expr: &Expr) -> bool {
        rows.branches.iter().all(|branch| match (branch.resolve(expr).kind(), branch.origin) {
            (Kind::Column(index), Origin::Packets(_)) => field::NATURAL.contains(index),
            (Kind::Column(index), Origin::Stage(stage)) => self.stages[stage].columns[*index].is_natural,
            _ => false,
        })
    }

    pub fn key_shape(&self, rows: &Relation, expr: &Expr) -> KeyShape {
        let bits = |branch: &Branch| {
            usual_bits(&branch.resolve(expr), &|index| match branch.origin {
                Origin::Packets(_) => field_bits(index),
                Origin::Stage(stage) => self.stages[stage].columns[index].key.bits,
            })
        };
        KeyShape { ty: expr.ty(), bits: rows.branches.iter().map(bits).max().unwrap_or(0) }
    }

    /// The shape of a column that passes through a stage, which holds it until `closes` ends its first column.
    pub fn passed_through(&self, feed: &Feed, index: usize, name: String, closes: &Temporal) -> ColumnShape {
        let of_branch = |branch: &Branch| {
            let [expr, window] = [index, 0].map(|at| branch.resolve(&feed.columns[at]));
            let temporal = self.temporal_at(branch.origin, &expr, false)?;
            let ((base, offset), (window_base, window_offset)) = (split_offset(&expr), split_offset(&window));
            let key = self.temporal_at(branch.origin, &window, false).unwrap_or_else(Temporal::never);
            Some(if base == window_base {
                temporal.delayed_to(&closes.plus(offset - window_offset))
            } else {
                temporal.held(&key, closes)
            })
        };
        let temporal = Temporal::of_all(feed.rows.branches.iter().map(of_branch), Temporal::either);
        ColumnShape { temporal, ..ColumnShape::new(name, self.key_shape(feed.rows, &feed.columns[index])) }
    }

    /// An edge from each of the feed's branches.
    fn edges(&self, feed: &Feed, target: Target, span: Span) -> Result<Vec<Edge>, Diagnostic> {
        if self.edges.len() + feed.rows.branches.len() > MAX_EDGES {
            return Err(Diagnostic::at(
                span,
                format!("with this query, the plan has more than {MAX_EDGES} connections"),
            ));
        }
        let is_temporal = |at: usize| self.temporal(feed.rows, &feed.columns[at]).is_some();
        let edge = |Branch { origin, filter, columns, .. }| {
            let window_of = |at: usize| self.temporal_at(origin, &columns[at], false).filter(|_| is_temporal(at));
            let (window, admits) = match feed.filing {
                WindowAssigner::ByPane => (window_of(0), None),
                WindowAssigner::ByPaneWithin => (window_of(0), Some(window_of(1).unwrap_or_else(Temporal::never))),
                WindowAssigner::NeverLate => (window_of(0), Some(Temporal::never())),
                WindowAssigner::AsTheyCome => (Some(Temporal::time(1)), None),
                WindowAssigner::Whole => (None, None),
            };
            let window = window.unwrap_or_else(Temporal::never);
            Edge { origin, target, filter, columns, window, admits, is_local: false, combines: false }
        };
        Ok(feed.rows.project(Vec::new(), &feed.columns).checked(span)?.branches.into_iter().map(edge).collect())
    }

    pub fn connect(&mut self, feed: &Feed, output: usize, span: Span) -> Result<(), Diagnostic> {
        self.edges(feed, Target::Output(output), span).map(|edges| self.edges.extend(edges))
    }

    /// Adds a stage, or finds its twin, and gives all its rows and columns.
    pub fn add(
        &mut self,
        owner: Owner,
        operation: Operation,
        feeds: &[Feed],
        columns: Vec<ColumnShape>,
        closes: Temporal,
    ) -> Result<Relation, Diagnostic> {
        let (mut edges, mut signature) = (Vec::new(), Signature::default());
        for (side, feed) in feeds.iter().enumerate() {
            edges.extend(self.edges(feed, Target::Stage { stage: self.stages.len(), side }, owner.span)?);
        }
        signature.add(&[&operation]);
        edges.iter().for_each(|edge| signature.add_edge(edge, &self.stages));
        let names = columns.iter().map(|shape| Named::new(shape.name.clone(), shape.key.ty)).collect();
        let fingerprint = signature.fingerprint(0);
        let stage = *self.known.entry(signature.into_bytes()).or_insert(self.stages.len());
        if stage == self.stages.len() {
            let (query, span, shard_key) = (owner.name.into(), owner.span, Vec::new());
            let is_of_packets = feeds.iter().all(|feed| feed.rows.is_of_packets());
            self.stages.push(Stage {
                query,
                span,
                operation,
                columns,
                closes,
                shard_key,
                is_of_packets,
                is_colocated: false,
                suits_key: false,
                is_on_sensors: false,
                heft: [None; 2],
                of_counts: Vec::new(),
                fingerprint,
            });
            self.edges.extend(edges);
        }
        Ok(Relation::of_origin(Origin::Stage(stage), names, true))
    }

    /// Drops the stages that feed no output, and numbers the rest anew.
    pub fn prune(self) -> (Vec<Stage>, Vec<Edge>) {
        let mut needed = vec![false; self.stages.len()];
        let is_needed = |edge: &Edge, needed: &[bool]| match edge.target {
            Target::Stage { stage, .. } => needed[stage],
            Target::Output(_) => true,
        };
        // An edge was added after every edge into its origin, so one pass backwards reaches all.
        for edge in self.edges.iter().rev() {
            if let Some(origin) = edge.origin.stage().filter(|_| is_needed(edge, &needed)) {
                needed[origin] = true;
            }
        }
        let renumber = |stage: &mut usize| *stage = needed[..*stage].iter().filter(|&&kept| kept).count();
        let mut edges: Vec<Edge> = self.edges.into_iter().filter(|edge| is_needed(edge, &needed)).collect();
        for edge in &mut edges {
            if let Origin::Stage(stage) = &mut edge.origin {
                renumber(stage);
            }
            if let Target::Stage { stage, .. } = &mut edge.target {
                renumber(stage);
            }
        }
        (self.stages.into_iter().zip(&needed).filter(|(_, kept)| **kept).map(|(stage, _)| stage).collect(), edges)
    }
}

/// An expression as something plus a constant.
pub fn split_offset(expr: &Expr) -> (&Expr, i128) {
    match expr.as_arithmetic().and_then(|(op, left, right)| Some((op, left, i128::from(right.whole()?)))) {
        Some((Arithmetic::Add, base, offset)) => (base, offset),
        Some((Arithmetic::Subtract, base, offset)) => (base, -offset),
        _ => (expr, 0),
    }
}
