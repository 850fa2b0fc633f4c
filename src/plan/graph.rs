//! The graph of stages and edges while it is being built.

use std::collections::HashMap;

use super::relation::Relation;
use super::{ColumnShape, Edge, Expr, KeyShape, Kind, Operation, Origin, Stage, Target, Temporal};
use crate::data::arithmetic::Arithmetic;
use crate::data::{Type, hash};
use crate::gsql::Span;
use crate::packet::{FIELDS, field};

#[derive(Default)]
pub struct Graph {
    pub stages: Vec<Stage>,
    pub edges: Vec<Edge>,
    /// Each stage by its full description, so that identical ones are built once.
    known: HashMap<String, usize>,
}

/// The query being planned.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub name: &'a str,
    pub span: Span,
}

/// What a stage takes from one of its inputs.
pub struct Feed<'a> {
    pub rows: &'a Relation,
    pub columns: Vec<Expr>,
    pub window: Temporal,
}

/// The name of one of an origin's columns.
pub fn column_name(stages: &[Stage], origin: Origin, index: usize) -> String {
    match (origin, index) {
        (Origin::Stage(stage), _) => stages[stage].columns[index].name.clone(),
        (_, field::ORDINAL) => "ordinal".into(),
        (_, field::HORIZON) => "horizon".into(),
        (_, field::CAPTURED) => "frame".into(),
        (_, field::LINK_NUMBER) => "link".into(),
        _ => FIELDS[index].name.into(),
    }
}

/// How many bits a usual value of `expr` takes, given the same for its columns.
pub fn usual_bits(expr: &Expr, column: &impl Fn(usize) -> u8) -> u8 {
    let width = |n: i64| (64 - n.leading_zeros()) as u8;
    match (expr.kind(), expr.ty(), expr.as_arithmetic()) {
        (Kind::Column(index), ..) => column(*index),
        (_, Type::Integer, Some((op, left, right))) => {
            let left = usual_bits(left, column);
            match (op, right.whole().filter(|&n| n > 0)) {
                (Arithmetic::And | Arithmetic::Remainder, Some(n)) => left.min(width(n)),
                (Arithmetic::Divide, Some(n)) => left.saturating_sub(width(n) - 1).max(1),
                (Arithmetic::ShiftRight, Some(n)) => left.saturating_sub(n.min(64) as u8).max(1),
                _ => left.max(32),
            }
        }
        (_, ty, _) => bits_of_type(ty),
    }
}

pub fn bits_of_type(ty: Type) -> u8 {
    match ty {
        Type::String => 0,
        Type::Boolean => 1,
        Type::Integer | Type::Address => 32,
        Type::Prefix => 40,
        Type::Float | Type::Timestamp | Type::Duration => 64,
    }
}

pub fn field_bits(index: usize) -> u8 {
    FIELDS.get(index).map_or(64, |field| field.bits)
}

impl Graph {
    pub fn show(&self, origin: Origin, expr: &Expr) -> String {
        expr.show(&|index| column_name(&self.stages, origin, index))
    }

    pub fn temporal(&self, origin: Origin, expr: &Expr) -> Option<Temporal> {
        Temporal::of(expr, &|index| match origin {
            Origin::Packets(_) => FIELDS.get(index)?.time_unit.map(Temporal::time),
            Origin::Stage(stage) => self.stages[stage].columns[index].temporal.clone(),
        })
    }

    pub fn key_shape(&self, origin: Origin, expr: &Expr) -> KeyShape {
        let bits = usual_bits(expr, &|index| match origin {
            Origin::Packets(_) => field_bits(index),
            Origin::Stage(stage) => self.stages[stage].columns[index].key.bits,
        });
        KeyShape { ty: expr.ty(), bits }
    }

    /// The shape of a column that passes through a stage whose window is its input's first column.
    pub fn passed_through(&self, feed: &Feed, index: usize, name: String, closes: &Temporal) -> ColumnShape {
        let (expr, origin) = (&feed.columns[index], feed.rows.origin);
        let ((base, offset), (window_base, window_offset)) = (split_offset(expr), split_offset(&feed.columns[0]));
        let temporal = self.temporal(origin, expr).map(|temporal| {
            if base == window_base { closes.plus(offset - window_offset) } else { temporal.held(&feed.window, closes) }
        });
        ColumnShape { name, key: self.key_shape(origin, expr), temporal }
    }

    pub fn connect(&mut self, feed: Feed, target: Target) {
        let Feed { rows, columns, window } = feed;
        let (origin, filter) = (rows.origin, rows.filter.clone());
        self.edges.push(Edge { origin, target, filter, columns, window, is_local: false, combines: false });
    }

    /// Adds a stage, or finds its twin, and gives its rows with no columns chosen yet.
    pub fn add(
        &mut self,
        owner: Owner,
        operation: Operation,
        feeds: Vec<Feed>,
        columns: Vec<ColumnShape>,
        closes: Temporal,
    ) -> Relation {
        let description = feeds.iter().fold(format!("{operation:?}"), |text, feed| text + &self.describe(feed));
        let fingerprint = hash::finish(hash::stir_bytes(hash::start(0), description.as_bytes()));
        let stage = *self.known.entry(description).or_insert(self.stages.len());
        if stage == self.stages.len() {
            let (query, span) = (owner.name.into(), owner.span);
            self.stages.push(Stage { query, span, operation, columns, closes, shard_key: Vec::new(), fingerprint });
            for (side, feed) in feeds.into_iter().enumerate() {
                self.connect(feed, Target::Stage { stage, side });
            }
        }
        Relation { origin: Origin::Stage(stage), filter: Vec::new(), columns: Vec::new() }
    }

    /// A feed in words that do not depend on what the user named things, or on the other queries.
    fn describe(&self, feed: &Feed) -> String {
        let show = |expr: &Expr| match feed.rows.origin {
            Origin::Packets(_) => self.show(feed.rows.origin, expr),
            Origin::Stage(_) => expr.show(&|index| format!("#{index}")),
        };
        let list =
            |exprs: &[Expr]| exprs.iter().map(|expr| format!("{} {}", expr.ty(), show(expr))).collect::<Vec<_>>();
        let origin = match feed.rows.origin {
            Origin::Packets(stream) => stream.name.into(),
            Origin::Stage(stage) => format!("{:016x}", self.stages[stage].fingerprint),
        };
        format!(" {:?} from {origin} where {:?}", list(&feed.columns), list(&feed.rows.filter))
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
fn split_offset(expr: &Expr) -> (&Expr, i128) {
    match expr.as_arithmetic().and_then(|(op, left, right)| Some((op, left, i128::from(right.whole()?)))) {
        Some((Arithmetic::Add, base, offset)) => (base, offset),
        Some((Arithmetic::Subtract, base, offset)) => (base, -offset),
        _ => (expr, 0),
    }
}
