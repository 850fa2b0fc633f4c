//! Plans one SELECT, from its inputs to its ORDER BY and LIMIT.
//!
//! An input can itself be a SELECT, so [`plan_select`] and [`plan_inputs`] call each other.

use std::collections::BTreeSet;

use super::fold::FoldedKeys;
use super::inputs::{UnionBuilder, check_merge_column, rename_columns, restrict_to_interface};
use super::order::{PlannedSelect, plan_order_and_limit};
use super::panes::EarlySpec;
use super::{aggregation, from, group_sample, over, row_sample};
use crate::sql::binder::{BoundSelect, ColumnScope, EarlyOption, FoldOption, FromInput, Globals, bind_select};
use crate::sql::logical::{GroupKey, PlanGraph, Relation, SchemaColumn, StageOwner, placeholder};
use crate::sql::parser::ast::{self, Ident, Select, TableFactor};
use crate::sql::parser::{Diagnostic, SourceText};
use crate::sql::physical::Expr;

/// The maximum number of entries in one FROM clause.
const MAX_INPUTS: usize = 16;

/// Everything outside a SELECT that it can refer to.
#[derive(Clone, Copy)]
pub struct RelationScope<'a> {
    pub globals: &'a Globals,
    pub sources: &'a [SourceText],
    /// Returns the rows of a stream, of another query, or of a query in an enclosing WITH.
    pub find_relation: &'a dyn Fn(&Ident) -> Result<Relation, Diagnostic>,
}

/// A query that a WITH clause has named.
struct WithRelation<'a> {
    name: &'a Ident,
    rows: Relation,
}

/// The options that apply only to the outermost SELECT of a statement.
#[derive(Clone, Copy, Default)]
pub struct StatementOptions<'a> {
    pub early: Option<EarlyOption>,
    pub fold: Option<&'a FoldOption>,
}

/// Adds the stages of `select` to the graph and returns its rows.
pub fn plan_select(
    graph: &mut PlanGraph,
    owner: StageOwner,
    select: &Select,
    StatementOptions { early, fold }: StatementOptions,
    scope: RelationScope,
) -> Result<PlannedSelect, Diagnostic> {
    let inputs = plan_inputs(graph, owner, select, scope)?;
    let mut bound = bind_select(select, ColumnScope::new(scope.globals, graph, &inputs), scope.sources)?;
    let fold = fold.map(|option| FoldedKeys::bind(option, select, &mut bound)).transpose()?;
    let is_grouped = !select.group_by.is_empty() || !bound.collected.aggregates.is_empty();

    // Without grouping, rows that tie in the ORDER BY of an OVER clause are processed in order of arrival.
    let needs_tie_breaker = !is_grouped && !bound.collected.over_calls.is_empty();
    let tie_breaker = inputs.first().filter(|input| needs_tie_breaker && input.table.is_none()).map(FromInput::ordinal);
    let early_spec = early.map(|EarlyOption { period_ns, span }| {
        let row_time = ColumnScope::new(scope.globals, graph, &inputs).row_time();
        EarlySpec { period_ns, span, row_time }
    });

    let mut needed = input_columns_used_after_from(&bound);
    let early_time = early_spec.as_ref().and_then(|early| early.row_time.as_ref());
    needed.extend(tie_breaker.iter().chain(early_time).flat_map(Expr::columns));
    let mut rows = from::plan_from(graph, owner, &inputs, &bound, &needed)?;

    if bound.supergroups.is_some() {
        let has_other_trigger =
            early.is_some() || fold.is_some() || select.with_fill.is_some() || select.closing_when.is_some();
        rows = group_sample::plan_group_sample(graph, owner, &rows, &mut bound, has_other_trigger)?;
    } else if is_grouped {
        rows = aggregation::plan_group_by(graph, owner, &rows, &mut bound, select, early_spec, fold.as_ref())?;
    } else {
        check_nothing_needs_groups(select, &bound, early)?;
    }
    rows = over::plan_over(graph, owner, rows, &mut bound, tie_breaker)?;

    rows = row_sample::plan_sample(graph, owner, rows, &mut bound)?;
    let schema = result_schema(graph, &rows, &bound);
    rows = if select.is_distinct {
        plan_select_distinct(graph, owner, select, &rows, &bound, schema)?
    } else {
        rows.project(schema, &bound.results)
    };
    rows.check_size(owner.span)?;
    let planned = plan_order_and_limit(graph, owner, rows, bound.order_by, bound.limit)?;
    Ok(PlannedSelect { fold_dependencies: fold.map(|fold| fold.dependencies).unwrap_or_default(), ..planned })
}

/// Plans the queries in the WITH clause, and then each entry of FROM.
fn plan_inputs<'a>(
    graph: &mut PlanGraph,
    owner: StageOwner,
    select: &'a Select,
    outer: RelationScope,
) -> Result<Vec<FromInput<'a>>, Diagnostic> {
    // A name from WITH hides any outer name, and is visible in the later WITH queries and in FROM.
    let find_with_or_outer = |with_relations: &[WithRelation], name: &Ident| match with_relations
        .iter()
        .rfind(|relation| name.matches(&relation.name.text))
    {
        Some(relation) => Ok(relation.rows.clone()),
        None => (outer.find_relation)(name),
    };
    let mut with_relations = Vec::new();
    for with_query in &select.with {
        let scope = RelationScope { find_relation: &|name| find_with_or_outer(&with_relations, name), ..outer };
        let mut rows = plan_subquery(graph, owner, &with_query.select, scope)?;
        rename_columns(&mut rows, &with_query.columns)?;
        with_relations.push(WithRelation { name: &with_query.name, rows });
    }

    let scope = RelationScope { find_relation: &|name| find_with_or_outer(&with_relations, name), ..outer };
    let mut inputs: Vec<FromInput> = Vec::new();
    for syntax in &select.from {
        let qualifier = &syntax.qualifier;
        if inputs.len() == MAX_INPUTS {
            return Err(Diagnostic::new(qualifier.span, format!("a query may join at most {MAX_INPUTS} inputs")));
        }
        if inputs.iter().any(|earlier| earlier.syntax.qualifier.matches(&qualifier.text)) {
            return Err(Diagnostic::new(qualifier.span, format!("two inputs are named `{}`", qualifier.text))
                .with_help(format!("give each input an alias, as in `FROM {0} a, {0} b`", qualifier.text)));
        }
        let first_column = inputs.last().map_or(0, |previous| previous.column_range().end);
        inputs.push(plan_input(graph, owner, syntax, first_column, scope)?);
    }
    Ok(inputs)
}

/// Plans one entry of FROM, and appends its hidden ordinal column.
fn plan_input<'a>(
    graph: &mut PlanGraph,
    owner: StageOwner,
    syntax: &'a ast::FromItem,
    first_column: usize,
    scope: RelationScope,
) -> Result<FromInput<'a>, Diagnostic> {
    let (mut rows, table) = match &syntax.table_factor {
        TableFactor::Named { interface, name } => match (scope.find_relation)(name) {
            Ok(mut rows) => {
                if let Some(interface) = interface {
                    restrict_to_interface(&mut rows, interface)?;
                }
                (rows, None)
            }
            Err(error) => {
                let table = scope.globals.tables.find(name).ok_or(error)?;
                (table.relation(), Some(table))
            }
        },
        TableFactor::Subquery(subquery) => (plan_subquery(graph, owner, subquery, scope)?, None),
        TableFactor::Union { terms, merged_on } => (plan_union(graph, owner, terms, merged_on, scope)?, None),
    };
    rename_columns(&mut rows, &syntax.column_aliases)?;
    rows.add_ordinal();
    Ok(FromInput { syntax, rows, table, first_column })
}

fn plan_subquery(
    graph: &mut PlanGraph,
    owner: StageOwner,
    select: &Select,
    scope: RelationScope,
) -> Result<Relation, Diagnostic> {
    let owner = StageOwner { span: select.span, ..owner };
    Ok(plan_select(graph, owner, select, StatementOptions::default(), scope)?.rows)
}

/// Plans a UNION ALL. If the union was written as a MERGE, `merge_columns` has the time column of each term.
fn plan_union(
    graph: &mut PlanGraph,
    owner: StageOwner,
    terms: &[Select],
    merge_columns: &[Ident],
    scope: RelationScope,
) -> Result<Relation, Diagnostic> {
    let mut union = UnionBuilder::new();
    for (index, term) in terms.iter().enumerate() {
        let rows = plan_subquery(graph, owner, term, scope)?;
        if let Some(name) = merge_columns.get(index) {
            check_merge_column(graph, &rows, name)?;
        }
        union.add(rows, term.span)?;
    }
    union.finish()
}

/// The input columns that the clauses after FROM and WHERE use. A join does not need to carry any other column.
fn input_columns_used_after_from(bound: &BoundSelect) -> BTreeSet<usize> {
    let collected = &bound.collected;
    let group_keys = collected.group_keys.iter().map(|key| &key.expr);
    group_keys
        .chain(collected.window.iter().flat_map(|window| window.exprs()))
        .chain(collected.aggregates.iter().chain(&collected.superaggregates).flat_map(|call| &call.arguments))
        .chain(bound.supergroups.iter().flat_map(|it| it.admission.iter().chain(&it.cleaning_when)))
        .chain(bound.sample.iter().flat_map(|sample| sample.exprs()))
        .chain(collected.over_calls.iter().flat_map(|call| call.exprs()))
        .chain(&bound.results)
        .chain(&bound.having)
        .chain(&bound.qualify)
        .flat_map(Expr::columns)
        .filter(|&column| placeholder::is_input_column(column))
        .collect()
}

/// For a query without groups, rejects the clauses, functions and options that apply only to groups.
fn check_nothing_needs_groups(
    select: &Select,
    bound: &BoundSelect,
    early: Option<EarlyOption>,
) -> Result<(), Diagnostic> {
    let error = |span| Diagnostic::new(span, "this needs a GROUP BY or an aggregate");
    if let Some(having) = &select.having {
        return Err(error(having.span).with_help("to filter individual rows, use WHERE instead of HAVING"));
    }
    let closing_when = select.closing_when.as_ref().map(|condition| condition.span);
    match closing_when.or(bound.collected.group_function_span).or(select.with_fill).or(early.map(|early| early.span)) {
        Some(span) => Err(error(span).with_help("this applies to groups, so use it in the query that aggregates")),
        None => Ok(()),
    }
}

/// The schema for `bound.results`: the selected columns, followed by a hidden column for each extra sort key.
fn result_schema(graph: &PlanGraph, rows: &Relation, bound: &BoundSelect) -> Vec<SchemaColumn> {
    let column = |(index, expr): (usize, &Expr)| match bound.result_names.get(index) {
        Some(name) => SchemaColumn::new(name.clone(), expr.ty()),
        None => SchemaColumn::hidden(graph.format_expr(rows, expr), expr.ty()),
    };
    bound.results.iter().enumerate().map(column).collect()
}

/// Plans SELECT DISTINCT by grouping on all the selected columns. The result has the columns in `schema`.
fn plan_select_distinct(
    graph: &mut PlanGraph,
    owner: StageOwner,
    select: &Select,
    rows: &Relation,
    bound: &BoundSelect,
    schema: Vec<SchemaColumn>,
) -> Result<Relation, Diagnostic> {
    let (selected, extra_sort_keys) = bound.results.split_at(bound.result_names.len());
    let mut keys = Vec::new();
    let mut replacements = Vec::new();
    let mut results = Vec::new();
    for (index, (expr, name)) in selected.iter().zip(&bound.result_names).enumerate() {
        let key_column = Expr::column(index, expr.ty());
        keys.push(GroupKey { name: Some(name.clone()), expr: expr.clone() });
        replacements.push((expr.clone(), key_column.clone()));
        results.push(key_column);
    }
    for sort_key in extra_sort_keys {
        let Ok(rewritten) = sort_key.in_terms_of(&replacements) else {
            return Err(Diagnostic::new(
                select.span,
                "with SELECT DISTINCT, ORDER BY can use only the selected columns",
            ));
        };
        results.push(rewritten);
    }
    Ok(aggregation::plan_distinct(graph, owner, rows, &keys)?.project(schema, &results))
}
