//! Resolves the names in a query's expressions, and gives each expression its type.
//!
//! The columns of all the inputs are numbered in one run, and the aggregates after them.

use super::expr::position_or_push;
use super::function::{Aggregate, AggregateKind, FUNCTIONS};
use super::params::Params;
use super::relation::{Named, Relation};
use super::{Expr, Kind, Op, typing};
use crate::data::Type;
use crate::data::arithmetic::{Arithmetic, Comparison};
use crate::gsql::ast::{self, ExprKind, Name};
use crate::gsql::{Diagnostic, MAX_DEPTH, Span};

/// The most nodes in an expression, with the names that it uses written out.
const MAX_SIZE: usize = 20_000;

type Bound = Result<Expr, Diagnostic>;

/// Where an expression stands, which decides what it may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clause {
    Where,
    GroupBy,
    Select,
    /// HAVING and ORDER BY.
    AfterSelect,
    Argument,
}

#[derive(Clone, PartialEq)]
pub struct AggregateCall {
    pub aggregate: Aggregate,
    pub argument: Option<Expr>,
}

/// A column of one of the inputs.
pub struct Candidate<'a> {
    qualifier: &'a Name,
    pub column: &'a Named,
    number: usize,
}

pub struct Binder<'a> {
    params: &'a Params,
    /// Each input with the name that qualifies its columns.
    inputs: &'a [(&'a Name, Relation)],
    /// The SELECT list as written, for GROUP BY to refer to.
    pub select_list: &'a [ast::SelectItem],
    pub group_names: Vec<(String, Expr)>,
    pub select_names: Vec<(String, Expr)>,
    pub aggregates: Vec<AggregateCall>,
    /// Each use of a column outside WHERE, GROUP BY and aggregates, to point at if it is not grouped.
    pub uses: Vec<(usize, Name)>,
    /// A use of `quality()`, which needs an aggregation.
    pub quality: Option<Span>,
}

/// Refuses an expression that has grown too large for later passes.
pub fn within_limits(expr: Expr, span: Span) -> Bound {
    if expr.size() > MAX_SIZE || expr.depth() > 2 * MAX_DEPTH {
        return Err(Diagnostic::at(span, "this is too large once the names in it are written out")
            .help(format!("an expression may have {MAX_SIZE} parts, nested {} deep", 2 * MAX_DEPTH)));
    }
    Ok(expr)
}

fn named(names: &[(String, Expr)], name: &Name) -> Option<Expr> {
    names.iter().find(|(known, _)| name.is(known)).map(|(_, expr)| expr.clone())
}

impl<'a> Binder<'a> {
    pub fn new(params: &'a Params, inputs: &'a [(&'a Name, Relation)]) -> Self {
        let (group_names, select_names, aggregates, uses) = Default::default();
        Binder { params, inputs, select_list: &[], group_names, select_names, aggregates, uses, quality: None }
    }

    /// The number of input columns.
    pub fn width(&self) -> usize {
        self.inputs.iter().map(|(_, relation)| relation.columns.len()).sum()
    }

    pub fn condition(&mut self, expr: &ast::Expr, clause: Clause) -> Bound {
        typing::condition(self.bind(expr, clause)?, expr.span)
    }

    pub fn bind(&mut self, expr: &ast::Expr, clause: Clause) -> Bound {
        let span = expr.span;
        let bound = match &expr.kind {
            ExprKind::Literal(value) => Ok(Expr::constant(value.clone())),
            ExprKind::Param(name) => self.params.get(name).map(Expr::constant),
            ExprKind::Column { input, name } => self.column(input.as_ref(), name, clause),
            ExprKind::Star => Err(Diagnostic::at(span, "only count takes `*`")),
            ExprKind::Call(name, arguments) => self.call(name, arguments, span, clause),
            ExprKind::Negate(operand) => typing::negate(self.bind(operand, clause)?, span),
            ExprKind::Complement(operand) => {
                typing::arithmetic(Arithmetic::Xor, self.bind(operand, clause)?, Expr::integer(-1), span)
            }
            ExprKind::Not(operand) => self.logic(Op::Not, std::slice::from_ref(operand), clause),
            ExprKind::And(terms) => self.logic(Op::And, terms, clause),
            ExprKind::Or(terms) => self.logic(Op::Or, terms, clause),
            ExprKind::IsNull(operand) => Ok(Expr::test(Op::IsNull, [self.bind(operand, clause)?])),
            ExprKind::Arithmetic(op, pair) => {
                typing::arithmetic(*op, self.bind(&pair[0], clause)?, self.bind(&pair[1], clause)?, span)
            }
            ExprKind::Compare(op, pair) => {
                self.bind(&pair[0], clause).and_then(|left| self.compare(*op, left, &pair[1], span, clause))
            }
            ExprKind::Between(parts) => self.between(parts, span, clause),
            ExprKind::In(subject, members) => self.membership(subject, members, clause),
        };
        within_limits(bound?, span)
    }

    fn logic(&mut self, op: Op, terms: &[ast::Expr], clause: Clause) -> Bound {
        Ok(Expr::test(op, terms.iter().map(|term| self.condition(term, clause)).collect::<Result<Vec<_>, _>>()?))
    }

    fn compare(&mut self, op: Comparison, left: Expr, right: &ast::Expr, span: Span, clause: Clause) -> Bound {
        let right = self.bind(right, clause)?;
        typing::check_quotient(self.definition(&left), self.definition(&right), span)?;
        typing::compare(op, left, right, span)
    }

    /// What the query that gives a column says it is; any other expression is its own definition.
    fn definition<'e>(&'e self, expr: &'e Expr) -> &'e Expr {
        let mut columns = self.inputs.iter().flat_map(|(_, relation)| &relation.columns);
        let column = if let Kind::Column(index) = expr.kind() { columns.nth(*index) } else { None };
        column.map_or(expr, |column| &column.expr)
    }

    fn between(&mut self, [subject, low, high]: &[ast::Expr; 3], span: Span, clause: Clause) -> Bound {
        let subject = self.bind(subject, clause)?;
        let above = self.compare(Comparison::GreaterOrEqual, subject.clone(), low, span, clause)?;
        let below = self.compare(Comparison::LessOrEqual, subject, high, span, clause)?;
        Ok(Expr::test(Op::And, [above, below]))
    }

    fn membership(&mut self, subject: &ast::Expr, members: &[ast::Expr], clause: Clause) -> Bound {
        let subject = self.bind(subject, clause)?;
        let members = members.iter().map(|member| Ok((self.bind(member, clause)?, member.span)));
        typing::membership(subject, members.collect::<Result<_, _>>()?)
    }

    /// Every column of the input with this qualifier, or of all.
    pub fn columns_of(&self, input: Option<&Name>) -> Result<Vec<Candidate<'a>>, Diagnostic> {
        if let Some(input) = input.filter(|input| !self.inputs.iter().any(|(qualifier, _)| input.is(&qualifier.text))) {
            let qualifiers = self.inputs.iter().map(|(qualifier, _)| qualifier.text.as_str());
            return Err(Diagnostic::at(input.span, format!("FROM has no input named `{}`", input.text))
                .help(format!("it has {}", qualifiers.collect::<Vec<_>>().join(", "))));
        }
        let all =
            self.inputs.iter().flat_map(|(name, relation)| relation.columns.iter().map(move |column| (*name, column)));
        let wanted = all.enumerate().filter(|(_, (qualifier, _))| input.is_none_or(|input| input.is(&qualifier.text)));
        Ok(wanted.map(|(number, (qualifier, column))| Candidate { qualifier, column, number }).collect())
    }

    fn column(&mut self, input: Option<&Name>, name: &Name, clause: Clause) -> Bound {
        let bare = input.is_none();
        let select_name = named(&self.select_names, name).filter(|_| bare && clause == Clause::AfterSelect);
        let group_name = named(&self.group_names, name).filter(|_| bare);
        if let Some(expr) = select_name.or(group_name.clone().filter(|_| clause != Clause::GroupBy)) {
            return Ok(expr);
        }
        let columns = self.columns_of(input)?;
        let mut matches = columns.iter().filter(|candidate| candidate.column.names().any(|known| name.is(known)));
        match (matches.next(), matches.next()) {
            (Some(only), None) => return Ok(self.use_column(only, name, clause)),
            (Some(first), Some(second)) => {
                let (column, first, second) = (&name.text, &first.qualifier.text, &second.qualifier.text);
                return Err(Diagnostic::at(name.span, format!("more than one input has a column `{column}`"))
                    .help(format!("write `{first}.{column}` or `{second}.{column}`")));
            }
            _ => {}
        }
        if let Some(expr) = group_name {
            return Ok(expr);
        }
        if let Some(selected) = self.selected_as(name).filter(|_| bare && clause == Clause::GroupBy) {
            // With the list hidden, a name in it cannot lead back to itself.
            let list = std::mem::take(&mut self.select_list);
            let bound = self.bind(selected, clause);
            self.select_list = list;
            return bound;
        }
        Err(self.unknown(name, clause, columns.iter().flat_map(|candidate| candidate.column.names()).collect()))
    }

    pub fn use_column(&mut self, candidate: &Candidate, name: &Name, clause: Clause) -> Expr {
        if matches!(clause, Clause::Select | Clause::AfterSelect) {
            self.uses.push((candidate.number, name.clone()));
        }
        Expr::column(candidate.number, candidate.column.expr.ty())
    }

    fn selected_as(&self, name: &Name) -> Option<&'a ast::Expr> {
        self.select_list.iter().find_map(|item| match item {
            ast::SelectItem::One(ast::Aliased { expr, alias: Some(alias) }) if name.is(&alias.text) => Some(expr),
            _ => None,
        })
    }

    fn unknown(&self, name: &Name, clause: Clause, columns: Vec<&str>) -> Diagnostic {
        let error = Diagnostic::at(name.span, format!("no column is named `{}`", name.text));
        if self.params.get(name).is_ok() {
            return error.help(format!("a parameter is written `${}`", name.text));
        }
        if self.selected_as(name).is_some() && clause != Clause::AfterSelect {
            return error.help("only GROUP BY, HAVING and ORDER BY can use the names that SELECT gives");
        }
        let error = match columns.len() {
            0 => error.help("only a constant can stand here, and text takes quotes"),
            1..=12 => error.help(format!("the input has {}", columns.join(", "))),
            _ => error.help("`wireql fields` lists a packet's fields"),
        };
        let given = self.group_names.iter().chain(&self.select_names).map(|(name, _)| name.as_str());
        error.suggest(&name.text, columns.into_iter().chain(given))
    }

    fn call(&mut self, name: &Name, arguments: &[ast::Expr], span: Span, clause: Clause) -> Bound {
        let Some(function) = FUNCTIONS.iter().find(|function| name.is(function.name)) else {
            return Err(Diagnostic::at(name.span, format!("no function is named `{}`", name.text))
                .help("`wireql fields` lists the functions")
                .suggest(&name.text, FUNCTIONS.iter().map(|function| function.name)));
        };
        let misplaced = |place: &str, help: &str| {
            Err(Diagnostic::at(span, format!("{} cannot be used {place}", function.name)).help(help))
        };
        match clause {
            Clause::Where => return misplaced("here", "a condition on groups belongs in HAVING"),
            Clause::GroupBy => return misplaced("in GROUP BY", "group by it in a second query that reads this one"),
            Clause::Argument => {
                return misplaced("inside an aggregate", "aggregate it in a second query that reads this one");
            }
            Clause::Select | Clause::AfterSelect => {}
        }
        let usage = || {
            Diagnostic::at(span, format!("wrong arguments to {}", function.name))
                .help(format!("write {}", function.usage))
        };
        let (kind, argument) = match (function.aggregate, arguments) {
            (None, []) => {
                self.quality = Some(span);
                return Ok(Expr::apply(Op::Quality, Vec::new(), Type::String));
            }
            (Some(AggregateKind::Count), [ast::Expr { kind: ExprKind::Star, .. }]) => (AggregateKind::Rows, None),
            (Some(AggregateKind::Margin), [estimate]) => {
                (AggregateKind::Margin, Some(self.summand(estimate, clause)?.ok_or_else(usage)?))
            }
            (Some(kind), [argument]) => (kind, Some(self.bind(argument, Clause::Argument)?)),
            _ => return Err(usage()),
        };
        let aggregate = Aggregate { kind, argument: argument.as_ref().map_or(Type::Integer, Expr::ty) };
        let ty = aggregate.result().ok_or_else(|| {
            Diagnostic::at(span, format!("{} needs a number, not {}", function.name, aggregate.argument.described()))
        })?;
        Ok(Expr::column(
            self.width() + position_or_push(&mut self.aggregates, AggregateCall { aggregate, argument }),
            ty,
        ))
    }

    /// What each row adds to `estimate`, if that is a count or a sum.
    fn summand(&mut self, estimate: &ast::Expr, clause: Clause) -> Result<Option<Expr>, Diagnostic> {
        let estimate = self.bind(estimate, clause)?;
        let call = match estimate.kind() {
            Kind::Column(index) => index.checked_sub(self.width()).map(|index| &self.aggregates[index]),
            _ => None,
        };
        Ok(call.and_then(|call| match (call.aggregate.kind, call.argument.clone()) {
            (AggregateKind::Rows, _) => Some(Expr::integer(1)),
            (AggregateKind::Count, Some(x)) => Some(Expr::test(Op::Not, [Expr::test(Op::IsNull, [x])])),
            (AggregateKind::Sum, x) => x,
            _ => None,
        }))
    }
}
