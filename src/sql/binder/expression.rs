//! Resolves the names in a query's expressions, and gives each expression its type.
//!
//! The columns of all the inputs are numbered in one run. What is computed later, such as an
//! aggregate, stands as a column with a number from [`stand_in`].

use super::scope::{Globals, Input};
use super::{functions, typing};
use crate::sql::logical::{AggregateCall, Graph, Named, OverCall, Windowing, within_limits};
use crate::sql::parser::ast::{self, ExprKind, Name};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{Expr, Kind, Op, Temporal};
use crate::sql::scalar::conditional;
use crate::types::Value;
use crate::types::arithmetic::{Arithmetic, Comparison};

/// Words from other tools, and from the shipped detectors, that are no field of a packet.
const HABITS: [(&[&str], &str); 3] = [
    (&["port", "sport", "dport"], "the ports are `srcPort` and `destPort`"),
    (&["tcp", "udp", "icmp"], "a protocol is a number, as in `protocol = 6`; or read its stream, as in `FROM TCP`"),
    (&["home"], "declare it with `TABLE home (prefix);`, and give its file with `--table home=FILE`"),
];

pub mod stand_in {
    /// The key that `hop`, `session` or `rows` gives.
    pub const WINDOW_KEY: usize = 1 << 24;
    pub const WINDOW_START: usize = WINDOW_KEY + 1;
    pub const WINDOW_END: usize = WINDOW_KEY + 2;
    pub const WINDOW_SECONDS: usize = WINDOW_KEY + 3;
    /// Each of these is the first of a run: whether a key is left out of the grouping set, the
    /// aggregates, and the calls with OVER.
    pub const ROLLED_UP: usize = 2 << 24;
    pub const AGGREGATES: usize = 3 << 24;
    pub const OVERS: usize = 4 << 24;
}

pub type Bound = Result<Expr, Diagnostic>;

/// Where an expression stands, which decides what it may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clause {
    Where,
    GroupBy,
    Select,
    /// HAVING, CLOSING_WHEN, QUALIFY and ORDER BY.
    AfterSelect,
    Argument,
}

/// A column of one of the inputs.
#[derive(Clone)]
pub struct Candidate<'a> {
    qualifier: &'a Name,
    pub named: &'a Named,
    pub expr: Expr,
}

/// What binding has gathered for the stages that come after FROM.
#[derive(Default)]
pub struct Gathered {
    pub keys: Vec<(Option<String>, Expr)>,
    pub windowing: Option<Windowing>,
    pub aggregates: Vec<AggregateCall>,
    pub overs: Vec<OverCall>,
    /// Each use of a column outside WHERE, GROUP BY and aggregates, to point at if it is not grouped.
    pub uses: Vec<(usize, Name)>,
    /// A call that needs an aggregation.
    pub needs_groups: Option<Span>,
}

pub struct Binder<'a> {
    pub globals: &'a Globals,
    graph: &'a Graph,
    /// Those that can be named just now.
    pub inputs: &'a [Input<'a>],
    /// For each column that USING has joined, the pair and what the bare name means.
    pub merged: Vec<([Expr; 2], Expr)>,
    /// The SELECT list as written, for GROUP BY to refer to.
    pub select_list: &'a [ast::SelectItem],
    pub named_windows: &'a [(Name, ast::Over)],
    pub group_names: Vec<(String, Expr)>,
    pub select_names: Vec<(String, Expr)>,
    /// The aggregates being bound are inside `running`.
    pub is_running: bool,
    /// What is being bound is part of a call with OVER.
    pub is_in_over: bool,
    pub gathered: Gathered,
}

fn named(names: &[(String, Expr)], name: &Name) -> Option<Expr> {
    names.iter().find(|(known, _)| name.is(known)).map(|(_, expr)| expr.clone())
}

impl<'a> Binder<'a> {
    pub fn new(globals: &'a Globals, graph: &'a Graph, inputs: &'a [Input<'a>]) -> Self {
        let (merged, select_list, named_windows, group_names, select_names, gathered) = Default::default();
        Binder {
            globals,
            graph,
            inputs,
            merged,
            select_list,
            named_windows,
            group_names,
            select_names,
            is_running: false,
            is_in_over: false,
            gathered,
        }
    }

    pub fn condition(&mut self, expr: &ast::Expr, clause: Clause) -> Bound {
        typing::condition(self.bind(expr, clause)?, expr.span)
    }

    pub fn bind(&mut self, expr: &ast::Expr, clause: Clause) -> Bound {
        let span = expr.span;
        let bound = match &expr.kind {
            ExprKind::Literal(value) => Ok(Expr::constant(value.clone())),
            ExprKind::Param(name) => self.globals.params.get(name).map(Expr::constant),
            ExprKind::Column { input, name } => self.column(input.as_ref(), name, clause),
            ExprKind::Star => Err(Diagnostic::at(span, "only count takes `*`")),
            ExprKind::Call(call) => functions::bind(self, call, span, clause),
            ExprKind::Cast(operand, ty) => {
                self.bind(operand, clause).and_then(|operand| typing::cast(operand, *ty, span))
            }
            ExprKind::Negate(operand) => self.bind(operand, clause).and_then(|operand| typing::negate(operand, span)),
            ExprKind::Complement(operand) => self
                .bind(operand, clause)
                .and_then(|operand| typing::arithmetic(Arithmetic::Xor, operand, Expr::integer(-1), span)),
            ExprKind::Not(operand) => self.logic(Op::Not, std::slice::from_ref(operand), clause),
            ExprKind::And(terms) => self.logic(Op::And, terms, clause),
            ExprKind::Or(terms) => self.logic(Op::Or, terms, clause),
            ExprKind::IsNull(operand) => self.bind(operand, clause).map(|operand| Expr::test(Op::IsNull, [operand])),
            ExprKind::Arithmetic(op, pair) => {
                self.pair(pair, clause).and_then(|[a, b]| typing::arithmetic(*op, a, b, span))
            }
            ExprKind::Concat(pair) => self.pair(pair, clause).and_then(|pair| typing::concat(pair.into(), false, span)),
            ExprKind::IsSame(pair) => self.pair(pair, clause).and_then(|[a, b]| typing::is_same(a, b, span)),
            ExprKind::Compare(op, pair) => {
                self.bind(&pair[0], clause).and_then(|left| self.compare(*op, left, &pair[1], span, clause))
            }
            ExprKind::Between(parts) => self.between(parts, span, clause),
            ExprKind::In(subject, members) => self.membership(subject, members, clause),
            ExprKind::Like { parts, ignores_case } => {
                self.all(parts, clause).and_then(|parts| functions::like(parts, *ignores_case))
            }
            ExprKind::Case { subject, branches, otherwise } => {
                self.case(subject.as_deref(), branches, otherwise.as_deref(), clause)
            }
        };
        within_limits(bound?, span)
    }

    /// Each with its place.
    pub fn all(&mut self, exprs: &[ast::Expr], clause: Clause) -> Result<Vec<(Expr, Span)>, Diagnostic> {
        exprs.iter().map(|expr| Ok((self.bind(expr, clause)?, expr.span))).collect()
    }

    fn pair(&mut self, [a, b]: &[ast::Expr; 2], clause: Clause) -> Result<[Expr; 2], Diagnostic> {
        Ok([self.bind(a, clause)?, self.bind(b, clause)?])
    }

    fn logic(&mut self, op: Op, terms: &[ast::Expr], clause: Clause) -> Bound {
        Ok(Expr::test(op, terms.iter().map(|term| self.condition(term, clause)).collect::<Result<Vec<_>, _>>()?))
    }

    fn compare(&mut self, op: Comparison, left: Expr, right: &ast::Expr, span: Span, clause: Clause) -> Bound {
        let right = self.bind(right, clause)?;
        typing::compare(op, self.beside(&right, left.clone(), span)?, self.beside(&left, right, span)?, span)
    }

    /// `value` as it is to be compared with `subject`. A hardware address may be written in any usual way.
    fn beside(&self, subject: &Expr, value: Expr, span: Span) -> Bound {
        typing::check_quotient(self.definition(subject), self.definition(&value), span)?;
        let found = if let Kind::Column(index) = subject.kind() { self.locate(*index) } else { None };
        let is_hardware = found.is_some_and(|(input, own)| {
            ["srcMAC", "destMAC"].iter().any(|name| name.eq_ignore_ascii_case(&input.rows.names[own].name))
        });
        let text = value.value().and_then(Value::text).filter(|_| is_hardware);
        Ok(text
            .map(|text| Expr::constant(Value::string(&text.to_ascii_lowercase().replace('-', ":"))))
            .unwrap_or(value))
    }

    /// The input that has the column with this number, and its number there.
    fn locate(&self, index: usize) -> Option<(&'a Input<'a>, usize)> {
        let input = self.inputs.iter().rfind(|input| input.first <= index)?;
        Some((input, index - input.first)).filter(|(input, own)| *own < input.rows.names.len())
    }

    /// What the query that gives a column says it is; any other expression is its own definition.
    fn definition<'e>(&'e self, expr: &'e Expr) -> &'e Expr {
        let found = if let Kind::Column(index) = expr.kind() { self.locate(*index) } else { None };
        found.and_then(|(input, own)| Some(&input.rows.branches.first()?.columns[own])).unwrap_or(expr)
    }

    /// How an expression over one input's columns grows with time.
    pub fn temporal(&self, expr: &Expr) -> Option<Temporal> {
        let places: Vec<_> = expr.columns().into_iter().map(|index| self.locate(index)).collect::<Option<_>>()?;
        let (input, _) =
            places.first().filter(|(first, _)| places.iter().all(|(input, _)| input.first == first.first))?;
        self.graph.temporal(&input.rows, &expr.substitute(&|index| input.rows.column(index - input.first)))
    }

    /// The time of the rows, as a timestamp: by the first input that has one and that an outer join does not leave out.
    pub fn time(&self) -> Option<Expr> {
        let is_always_there = |&(at, input): &(usize, &Input)| {
            !input.syntax.join.keeps(0) && !self.inputs[at + 1..].iter().any(|later| later.syntax.join.keeps(1))
        };
        self.inputs.iter().enumerate().filter(is_always_there).find_map(|(_, input)| {
            let (column, temporal) = self.graph.time_column(&input.rows)?;
            Some(temporal.as_timestamp(input.renumber(&column)))
        })
    }

    /// What orders the rows as they came.
    pub fn arrival(&self) -> Expr {
        match self.inputs.iter().filter(|input| input.table.is_none()).collect::<Vec<_>>()[..] {
            [only] if only.rows.is_of_packets() => only.ordinal(),
            ref streams => self.time().or(streams.first().map(|first| first.ordinal())).unwrap_or(Expr::integer(0)),
        }
    }

    fn between(&mut self, [subject, low, high]: &[ast::Expr; 3], span: Span, clause: Clause) -> Bound {
        let subject = self.bind(subject, clause)?;
        let above = self.compare(Comparison::GreaterOrEqual, subject.clone(), low, span, clause)?;
        let below = self.compare(Comparison::LessOrEqual, subject, high, span, clause)?;
        Ok(Expr::test(Op::And, [above, below]))
    }

    fn case(
        &mut self,
        subject: Option<&ast::Expr>,
        branches: &[[ast::Expr; 2]],
        otherwise: Option<&ast::Expr>,
        clause: Clause,
    ) -> Bound {
        let subject = subject.map(|subject| self.bind(subject, clause)).transpose()?;
        let (mut conditions, mut values) = (Vec::new(), Vec::new());
        for [when, then] in branches {
            conditions.push(match subject.clone() {
                Some(subject) => self.compare(Comparison::Equal, subject, when, when.span, clause)?,
                None => self.condition(when, clause)?,
            });
            values.push((self.bind(then, clause)?, then.span));
        }
        values.extend(self.all(otherwise.map_or(&[], std::slice::from_ref), clause)?);
        Ok(typing::case(conditions, typing::unify(values, "CASE")?))
    }

    fn membership(&mut self, subject: &ast::Expr, members: &[ast::Expr], clause: Clause) -> Bound {
        let subject = self.bind(subject, clause)?;
        let (mut tests, mut plain) = (Vec::new(), Vec::new());
        for member in members {
            let bound = self.bind(member, clause);
            // A table's name is the last thing that a name may mean.
            let table = match &member.kind {
                ExprKind::Column { input, name } if bound.is_err() => self
                    .globals
                    .tables
                    .find(input.as_ref().unwrap_or(name))
                    .map(|table| (table, input.as_ref().map(|_| name))),
                _ => None,
            };
            match table {
                Some((table, column)) => tests.push(table.holds(subject.clone(), column, member.span)?),
                None => plain.push((self.beside(&subject, bound?, member.span)?, member.span)),
            }
        }
        typing::membership(subject, plain, tests)
    }

    /// Every column of the input with this qualifier, or of all.
    pub fn columns_of(&self, input: Option<&Name>) -> Result<Vec<Candidate<'a>>, Diagnostic> {
        let wanted = |own: &&Input| input.is_none_or(|input| input.is(&own.syntax.qualifier.text));
        if let Some(input) = input.filter(|_| !self.inputs.iter().any(|own| wanted(&own))) {
            let qualifiers: Vec<_> = self.inputs.iter().map(|own| own.syntax.qualifier.text.as_str()).collect();
            return Err(Diagnostic::at(input.span, format!("no input named `{}` can be used here", input.text))
                .help(format!("the inputs are: {}", qualifiers.join(", "))));
        }
        let all = self.inputs.iter().filter(wanted).flat_map(|own| {
            let candidate = |(at, named): (usize, &'a Named)| Candidate {
                qualifier: &own.syntax.qualifier,
                named,
                expr: Expr::column(own.first + at, named.ty),
            };
            own.rows.names.iter().enumerate().filter(|(_, named)| !named.is_hidden).map(candidate)
        });
        let mut all: Vec<_> = all.collect();
        for ([left, right], both) in self.merged.iter().filter(|_| input.is_none()) {
            all.retain(|candidate| candidate.expr != *right);
            all.iter_mut()
                .filter(|candidate| candidate.expr == *left)
                .for_each(|candidate| candidate.expr = both.clone());
        }
        Ok(all)
    }

    /// Joins the last input to the others on the column of this name. Gives the condition.
    pub fn merge_using(&mut self, name: &Name) -> Bound {
        let (all, last) = (self.inputs, &self.inputs[self.inputs.len() - 1]);
        self.inputs = &all[..all.len() - 1];
        let left = self.column(None, name, Clause::Where);
        self.inputs = all;
        let pair = [left?, self.column(Some(&last.syntax.qualifier), name, Clause::Where)?];
        let both = match last.syntax.join {
            ast::JoinKind::Right => pair[1].clone(),
            ast::JoinKind::Full => {
                typing::choose(conditional::coalesce(), pair.clone().map(|side| (side, name.span)).into())?
            }
            _ => pair[0].clone(),
        };
        self.merged.push((pair.clone(), both));
        typing::compare(Comparison::Equal, pair[0].clone(), pair[1].clone(), name.span)
    }

    pub fn column(&mut self, input: Option<&Name>, name: &Name, clause: Clause) -> Bound {
        let bare = input.is_none();
        let select_name =
            named(&self.select_names, name).filter(|_| bare && matches!(clause, Clause::Select | Clause::AfterSelect));
        let group_name = named(&self.group_names, name).filter(|_| bare);
        if let Some(expr) = select_name
            .clone()
            .filter(|_| clause == Clause::AfterSelect)
            .or(group_name.clone().filter(|_| clause != Clause::GroupBy))
        {
            return Ok(expr);
        }
        let columns = self.columns_of(input)?;
        let is_grouped_by = |candidate: &Candidate| {
            self.gathered
                .keys
                .iter()
                .any(|(_, key)| candidate.expr.columns().iter().any(|at| key.columns().contains(at)))
        };
        // In `count(*) AS packets, rate(packets)` the field of that name could only be an error.
        let is_aggregate =
            |expr: &&Expr| expr.columns().iter().any(|at| (stand_in::AGGREGATES..stand_in::OVERS).contains(at));
        let hides = select_name.as_ref().filter(is_aggregate).is_some();
        let mut matches = columns.iter().filter(|candidate| {
            candidate.named.names().any(|known| name.is(known)) && (!hides || is_grouped_by(candidate))
        });
        match (matches.next(), matches.next()) {
            (Some(only), None) => return Ok(self.use_column(only, name, clause)),
            (Some(first), Some(second)) => {
                let (column, first, second) = (&name.text, &first.qualifier.text, &second.qualifier.text);
                return Err(Diagnostic::at(name.span, format!("more than one input has a column `{column}`"))
                    .help(format!("write `{first}.{column}` or `{second}.{column}`")));
            }
            _ => {}
        }
        if let Some(expr) = group_name.or(select_name) {
            return Ok(expr);
        }
        if let Some(selected) = self.selected_as(name).filter(|_| bare && clause == Clause::GroupBy) {
            // With the list hidden, a name in it cannot lead back to itself.
            let list = std::mem::take(&mut self.select_list);
            let bound = self.bind(selected, clause);
            self.select_list = list;
            return bound;
        }
        Err(self.unknown(name, clause, columns.iter().flat_map(|candidate| candidate.named.names()).collect()))
    }

    pub fn use_column(&mut self, candidate: &Candidate, name: &Name, clause: Clause) -> Expr {
        if matches!(clause, Clause::Select | Clause::AfterSelect) {
            self.gathered.uses.extend(candidate.expr.columns().into_iter().map(|index| (index, name.clone())));
        }
        candidate.expr.clone()
    }

    fn selected_as(&self, name: &Name) -> Option<&'a ast::Expr> {
        self.select_list.iter().find_map(|item| match item {
            ast::SelectItem::One(ast::Aliased { expr, alias: Some(alias) }) if name.is(&alias.text) => Some(expr),
            _ => None,
        })
    }

    fn unknown(&self, name: &Name, clause: Clause, columns: Vec<&str>) -> Diagnostic {
        let error = Diagnostic::at(name.span, format!("no column is named `{}`", name.text));
        if name.is("ALL") && clause == Clause::GroupBy {
            return error.help("GROUP BY ALL is not supported; list the keys, or their positions in SELECT");
        } else if self.globals.params.is_declared(name) {
            return error.help(format!("a parameter is written `${}`", name.text));
        }
        let habit = HABITS.iter().find(|(words, _)| words.iter().any(|word| name.is(word)));
        if self.selected_as(name).is_some() && clause != Clause::AfterSelect {
            return error.help("the names that SELECT gives can be used only further on in it, and in GROUP BY, HAVING, QUALIFY and ORDER BY");
        } else if let Some((_, help)) =
            habit.filter(|_| columns.contains(&"destPort") && self.globals.tables.find(name).is_none())
        {
            return error.help(*help);
        }
        let of_tables = self.inputs.iter().filter(|input| input.table.is_some()).flat_map(|input| &input.rows.names);
        let of_tables: Vec<&str> =
            of_tables.filter(|named| !named.is_hidden).map(|named| named.name.as_str()).collect();
        let is_quoted = name.span.end - name.span.start > name.text.len();
        let error = match columns.len() {
            _ if is_quoted => error.help("double quotes are for names; text takes single quotes"),
            13.. if !of_tables.is_empty() => error.help(format!("the tables' files give {}", of_tables.join(", "))),
            0 => error.help("only a constant can stand here, and text takes quotes"),
            1..=12 => error.help(format!("the input has {}", columns.join(", "))),
            _ => error.help("`wireql fields` lists a packet's fields"),
        };
        let given = self.group_names.iter().chain(&self.select_names).map(|(name, _)| name.as_str());
        error.suggest(&name.text, columns.into_iter().chain(given).chain(self.globals.tables.names()))
    }
}
