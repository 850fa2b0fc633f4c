//! Decides which queries' rows leave the engine, and connects those queries to the plan's outputs.
//!
//! A query gets an output if it is printed, or if it is an alert and the run delivers alerts. An alert with CLEAR WHEN
//! gets a second output for the rows that keep it open. A STORE gets an output for its stored rows, and a query with
//! `gauges` always has an output. Any other query exists only for the queries that read it.

use std::collections::HashMap;

use super::catalog::{QueryCatalog, QueryId};
use super::gauges::describe_gauges;
use super::options::CompileOptions;
use super::stores::describe_store;
use crate::sql::binder::QueryOptions;
use crate::sql::logical::{EdgeSpec, PlanGraph, WindowAssigner};
use crate::sql::optimizer::key_lineage;
use crate::sql::parser::{Diagnostic, SourceText, Span};
use crate::sql::physical::{AlertOptions, Output, OutputOrder};
use crate::sql::planner::PlannedSelect;

/// A QUERY or ALERT whose stages are in the graph.
pub struct PlannedQuery {
    pub select: PlannedSelect,
    pub options: QueryOptions,
    /// For an alert with CLEAR WHEN, the rows for which that condition is not true. These rows keep the alert open.
    pub not_cleared: Option<PlannedSelect>,
    /// For a STORE with the `fold` option, the rows that are stored.
    pub folded: Option<PlannedSelect>,
}

/// Adds the edges to the outputs, and returns the outputs in order of name.
pub fn connect_outputs(
    graph: &mut PlanGraph,
    catalog: &QueryCatalog,
    planned: &HashMap<QueryId, PlannedQuery>,
    sources: &[SourceText],
    options: &CompileOptions,
) -> Result<Vec<Output>, Diagnostic> {
    let is_printed = find_printed_queries(catalog, &options.select)?;
    let mut ids: Vec<QueryId> = catalog.ids().collect();
    ids.sort_by_key(|&id| catalog.names[id].to_ascii_lowercase());
    for &id in &ids {
        check_inhibiting_alerts(catalog, planned, id)?;
    }

    let mut outputs = Vec::new();
    for id in ids {
        let query = &planned[&id];
        // Describing the output checks the alert's `message` and `key`, so it is done even for a query that is dropped.
        let mut output = describe_output(graph, catalog, id, query, sources)?;
        let is_delivered_alert = options.sends_alerts && query.options.severity.is_some();
        if let Some(name) = catalog.queries[id].name.as_ref().filter(|_| catalog.queries[id].is_store) {
            let (rows, spec) =
                describe_store(graph, name, query.folded.as_ref().unwrap_or(&query.select), query.options.keep_ns)?;
            if options.writes_history {
                let input =
                    EdgeSpec { rows: &rows, columns: rows.columns().collect(), assigner: WindowAssigner::WholeInput };
                graph.connect_output(&input, outputs.len(), name.span)?;
                outputs.push(Output {
                    columns: rows.schema.iter().map(|column| (column.name.clone(), column.ty)).collect(),
                    is_temporal: rows.columns().map(|column| graph.temporal(&rows, &column).is_some()).collect(),
                    order: OutputOrder::ByWindow(Vec::new()),
                    store: Some(spec),
                    ..output.clone()
                });
            }
        }
        if let Some(option) = &query.options.gauges {
            output.gauges = Some(describe_gauges(graph, &query.select.output_rows, &output, option)?);
        }
        if is_printed[id] || is_delivered_alert || output.gauges.is_some() {
            // A service that publishes a query as gauges would otherwise fill its log with the same rows.
            let is_only_published = output.gauges.is_some() && options.is_live && options.select.is_empty();
            output.is_printed = is_printed[id] && !is_only_published;
            output.saves_packets =
                is_printed[id] && options.saves_packets && matches!(output.order, OutputOrder::ByArrival { .. });
            add_query_outputs(graph, &mut outputs, query, output, catalog.queries[id].select.span, options)?;
        }
    }

    if !options.sends_alerts {
        for output in &mut outputs {
            output.life_cycle = None;
        }
    }
    if options.saves_packets {
        check_one_output_is_saved(&outputs)?;
    }
    Ok(outputs)
}

/// For each query, whether its rows are printed. `selected` has the names from `--select`.
fn find_printed_queries(catalog: &QueryCatalog, selected: &[String]) -> Result<Vec<bool>, Diagnostic> {
    // By default, a query is printed unless it is stored or another query reads it.
    let mut is_printed: Vec<bool> =
        catalog.queries.iter().map(|query| selected.is_empty() && !query.is_store).collect();
    for read_query in catalog.ids().flat_map(|reader| catalog.queries_read_by(reader)) {
        is_printed[read_query] = false;
    }
    for name in selected {
        let Some(id) = catalog.find(name) else {
            return Err(Diagnostic::without_span(format!("--select {name}: no query has that name"))
                .with_help(format!("the queries are {}", catalog.names.join(", ")))
                .with_suggestion(name, catalog.names.iter().map(String::as_str)));
        };
        is_printed[id] = true;
    }
    Ok(is_printed)
}

/// Checks that each name in the `unless` option of query `id` is another alert, which has a key and does not in turn
/// list `id` in its own `unless`.
fn check_inhibiting_alerts(
    catalog: &QueryCatalog,
    planned: &HashMap<QueryId, PlannedQuery>,
    id: QueryId,
) -> Result<(), Diagnostic> {
    for name in &planned[&id].options.alert.unless {
        let inhibitor =
            catalog.find(&name.text).filter(|&other| other != id).map(|other| &planned[&other].options.alert);
        let Some(inhibitor) = inhibitor.filter(|alert| alert.key.is_some()) else {
            return Err(Diagnostic::new(name.span, format!("no other ALERT with a key is named `{}`", name.text)));
        };
        if inhibitor.unless.iter().any(|other_name| catalog.find(&other_name.text) == Some(id)) {
            return Err(Diagnostic::new(name.span, "these two alerts would suppress each other")
                .with_help("remove the name from the `unless` option of one of the alerts"));
        }
    }
    Ok(())
}

/// Builds the output for a query. The caller sets whether it is printed and saved.
fn describe_output(
    graph: &PlanGraph,
    catalog: &QueryCatalog,
    id: QueryId,
    query: &PlannedQuery,
    sources: &[SourceText],
) -> Result<Output, Diagnostic> {
    let rows = &query.select.output_rows;
    let visible = rows.schema.iter().filter(|column| !column.is_hidden);
    let columns: Vec<_> = visible.map(|column| (column.name.clone(), column.ty)).collect();
    let alert = &query.options.alert;
    Ok(Output {
        name: catalog.names[id].clone(),
        statement: catalog.queries[id].span.text(sources).into(),
        is_temporal: rows.columns().take(columns.len()).map(|column| graph.temporal(rows, &column).is_some()).collect(),
        order: query.select.order.clone(),
        has_order_by: query.select.has_order_by,
        rank_column: None,
        is_printed: false,
        saves_packets: false,
        severity: query.options.severity,
        priority: query.options.priority.unwrap_or_default(),
        message: AlertOptions::parse_template(alert.message.as_ref(), &columns)?,
        kind: AlertOptions::parse_template(alert.kind.as_ref(), &columns)?,
        subject: alert.subject(&columns)?,
        life_cycle: alert.life_cycle(&columns)?,
        keeps_alert_open: None,
        store: None,
        gauges: None,
        receivers: alert.receivers(),
        columns,
    })
}

/// Appends `output` to `outputs`, followed by the output for the query's CLEAR WHEN if it needs one.
fn add_query_outputs(
    graph: &mut PlanGraph,
    outputs: &mut Vec<Output>,
    query: &PlannedQuery,
    output: Output,
    span: Span,
    options: &CompileOptions,
) -> Result<(), Diagnostic> {
    let index = outputs.len();
    add_output(graph, outputs, &query.select, output, span)?;

    if options.sends_alerts
        && let Some(not_cleared) = &query.not_cleared
    {
        let output = Output {
            order: not_cleared.order.clone(),
            keeps_alert_open: Some(index),
            is_printed: false,
            saves_packets: false,
            severity: None,
            life_cycle: None,
            ..outputs[index].clone()
        };
        add_output(graph, outputs, not_cleared, output, span)?;
    }

    // To save the packets of a raised key, the engine must know which packet fields the key is computed from.
    let Output { name, severity, life_cycle, .. } = &mut outputs[index];
    let routes = options.routing.alert_routes.iter().filter(|route| route.may_match(name, severity.unwrap_or(0)));
    let capture = query.options.alert.capture;
    let max_packets = routes.filter_map(|route| route.capture).chain(capture.map(|option| option.max_packets)).max();
    if let Some(rule) = life_cycle.as_mut().filter(|_| max_packets > Some(0)) {
        rule.key_lineages = key_lineage::trace_alert_key(&graph.stages, &graph.edges, index, &rule.key_columns);
        if let Some(capture) = capture.filter(|_| rule.key_lineages.is_empty()) {
            return Err(Diagnostic::new(capture.span, "no part of this alert's key comes from a packet's fields")
                .with_help("`capture` saves the packets that match the key, so add a column such as destIP to `key`"));
        }
        rule.max_pcap_packets = max_packets.filter(|_| options.saves_alert_pcaps && !rule.key_lineages.is_empty());
    }
    Ok(())
}

/// Appends `output` to `outputs`, and adds the edges that carry the rows of `select` to it.
fn add_output(
    graph: &mut PlanGraph,
    outputs: &mut Vec<Output>,
    select: &PlannedSelect,
    output: Output,
    span: Span,
) -> Result<(), Diagnostic> {
    let rows = select.rows_for_output(output.saves_packets);
    let input = EdgeSpec { rows: &rows, columns: rows.columns().collect(), assigner: WindowAssigner::WholeInput };
    graph.connect_output(&input, outputs.len(), span)?;
    outputs.push(output);
    Ok(())
}

/// Checks that exactly one output can supply the packets for `-w`.
fn check_one_output_is_saved(outputs: &[Output]) -> Result<(), Diagnostic> {
    let saved: Vec<&str> =
        outputs.iter().filter(|output| output.saves_packets).map(|output| output.name.as_str()).collect();
    match saved.len() {
        0 => Err(Diagnostic::without_span("-w saves the packets of a selection, but no printed query is a selection")
            .with_help("a selection has no GROUP BY, ORDER BY or join, as in `SELECT * FROM UDP WHERE destPort = 53`")),
        1 => Ok(()),
        _ => Err(Diagnostic::without_span("-w saves the packets of one selection, but several selections are printed")
            .with_help(format!("use --select to choose one of {}", saved.join(", ")))),
    }
}
