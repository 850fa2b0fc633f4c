//! The rows of a stream or query, as filters and projections not yet carried out.
//!
//! Selections and unions compose here without ever becoming stages. So an aggregation over them
//! still runs in the low level, and a column that nobody reads is never computed.

use crate::packet::Stream;
use crate::packet::schema::field;
use crate::sql::parser::{Diagnostic, MAX_DEPTH, Span};
use crate::sql::physical::{Expr, Op, Origin};
use crate::types::Type;

/// The most nodes in an expression, with the names that it uses written out.
pub const MAX_SIZE: usize = 20_000;
const MAX_BRANCHES: usize = 1024;

const ORDINAL: &str = "ordinal";

#[derive(Clone)]
pub struct Relation {
    pub names: Vec<Named>,
    /// Its rows are those of all of these.
    pub branches: Vec<Branch>,
    /// Its rows come in windows, to each of which ORDER BY and LIMIT apply.
    pub is_windowed: bool,
}

#[derive(Clone)]
pub struct Named {
    pub name: String,
    aliases: &'static [&'static str],
    pub ty: Type,
    /// No query can name it.
    pub is_hidden: bool,
}

/// Its expressions are over the origin's columns.
#[derive(Clone)]
pub struct Branch {
    pub origin: Origin,
    /// All must hold.
    pub filter: Vec<Expr>,
    pub columns: Vec<Expr>,
    /// The end of each row's own window, if the origin holds rows beyond that and gives several windows at once.
    pub window: Option<Expr>,
}

/// Refuses an expression that has grown too large for later passes.
pub fn within_limits(expr: Expr, span: Span) -> Result<Expr, Diagnostic> {
    if expr.size() > MAX_SIZE || expr.depth() > 2 * MAX_DEPTH {
        return Err(Diagnostic::at(span, "this is too large once the names in it are written out")
            .help(format!("an expression may have {MAX_SIZE} parts, nested {} deep", 2 * MAX_DEPTH)));
    }
    Ok(expr)
}

impl Named {
    pub fn is_ordinal(&self) -> bool {
        self.is_hidden && self.name == ORDINAL
    }

    pub fn new(name: String, ty: Type) -> Named {
        Named { name, aliases: &[], ty, is_hidden: false }
    }

    pub fn hidden(name: String, ty: Type) -> Named {
        Named { is_hidden: true, ..Named::new(name, ty) }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.name.as_str()).chain(self.aliases.iter().copied())
    }
}

impl Branch {
    /// Turns an expression over the relation's columns into one over the origin's.
    pub fn resolve(&self, expr: &Expr) -> Expr {
        expr.substitute(&|index| self.columns[index].clone())
    }
}

impl Relation {
    pub fn of_stream(stream: &'static Stream) -> Relation {
        let fields = || stream.columns().filter_map(|index| Some((index, field::get(index)?)));
        let names =
            fields().map(|(_, field)| Named { aliases: field.aliases, ..Named::new(field.name.into(), field.ty) });
        let mut rows = Relation::of_origin(Origin::Packets(stream), names.collect(), false);
        rows.branches[0].columns = fields().map(|(index, field)| Expr::column(index, field.ty)).collect();
        rows
    }

    /// All of an origin's rows and columns.
    pub fn of_origin(origin: Origin, names: Vec<Named>, is_windowed: bool) -> Relation {
        let columns = names.iter().enumerate().map(|(index, named)| Expr::column(index, named.ty)).collect();
        Relation { names, branches: vec![Branch { origin, filter: Vec::new(), columns, window: None }], is_windowed }
    }

    pub fn column(&self, index: usize) -> Expr {
        Expr::column(index, self.names[index].ty)
    }

    pub fn columns(&self) -> impl Iterator<Item = Expr> {
        (0..self.names.len()).map(|index| self.column(index))
    }

    pub fn is_of_packets(&self) -> bool {
        self.branches.iter().all(|branch| branch.origin.stage().is_none())
    }

    /// Keeps only the rows for which a condition holds.
    pub fn keep(&mut self, condition: &Expr) {
        self.branches.iter_mut().for_each(|branch| branch.filter.extend(branch.resolve(condition).conjuncts()));
    }

    /// Its rows with other columns.
    pub fn project(&self, names: Vec<Named>, exprs: &[Expr]) -> Relation {
        let project = |branch: &Branch| Branch {
            origin: branch.origin,
            window: branch.window.clone(),
            filter: branch.filter.clone(),
            columns: exprs.iter().map(|expr| branch.resolve(expr)).collect(),
        };
        Relation { names, branches: self.branches.iter().map(project).collect(), is_windowed: self.is_windowed }
    }

    /// Adds a hidden column, given over each origin's own columns.
    pub fn add_hidden(&mut self, name: &str, ty: Type, of_branch: impl Fn(&Branch) -> Expr) -> Expr {
        self.branches.iter_mut().for_each(|branch| branch.columns.push(of_branch(branch)));
        self.names.push(Named::hidden(name.into(), ty));
        self.column(self.names.len() - 1)
    }

    /// Adds one of the packets' own columns, to rows that are all packets.
    pub fn add_field(&mut self, index: usize, ty: Type) -> Expr {
        self.add_hidden("", ty, |_| Expr::column(index, ty))
    }

    /// Adds what orders its rows as they came: a packet's ordinal, or the end of a stage's window.
    pub fn add_ordinal(&mut self) -> Expr {
        self.add_hidden(ORDINAL, Type::Integer, |branch| match branch.origin {
            Origin::Packets(_) => Expr::column(field::ORDINAL, Type::Integer),
            Origin::Stage(_) => branch.window.clone().unwrap_or(Expr::apply(Op::Closing, Vec::new(), Type::Integer)),
        })
    }

    /// Whether rows of several windows come at once, and [`Self::add_ordinal`] tells them apart.
    pub fn mixes_windows(&self) -> bool {
        self.is_windowed && self.branches.iter().any(|branch| branch.window.is_some())
    }

    /// Notes the end of each row's window, over a stage's own columns.
    pub fn with_window(mut self, end: Option<Expr>) -> Relation {
        self.branches.iter_mut().for_each(|branch| branch.window = end.clone());
        self
    }

    /// Adds the rows of another, whose columns have the same types.
    pub fn unite(&mut self, other: Relation, span: Span) -> Result<(), Diagnostic> {
        self.branches.extend(other.branches);
        self.is_windowed &= other.is_windowed;
        if self.branches.len() > MAX_BRANCHES {
            return Err(Diagnostic::at(span, format!("this unites more than {MAX_BRANCHES} selections")));
        }
        Ok(())
    }

    pub fn checked(self, span: Span) -> Result<Relation, Diagnostic> {
        let mut exprs = self.branches.iter().flat_map(|branch| branch.filter.iter().chain(&branch.columns));
        exprs.try_for_each(|expr| within_limits(expr.clone(), span).map(drop))?;
        if self.branches.iter().any(|branch| branch.filter.len() > MAX_SIZE) {
            return Err(Diagnostic::at(span, format!("this has more than {MAX_SIZE} conditions")));
        }
        Ok(self)
    }
}
