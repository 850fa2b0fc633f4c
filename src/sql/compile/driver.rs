//! Runs the steps of the compiler in order, from query text to a finished plan.

use std::collections::HashMap;
use std::sync::Arc;

use super::alert_rank;
use super::catalog::{NamedInput, QueryCatalog, QueryId};
use super::checks::{
    check_alert_destinations, check_read_columns, check_row_fits, check_stage_has_windows, check_stores_are_written,
};
use super::includes::{included_source, parse_in_order};
use super::options::CompileOptions;
use super::outputs::{PlannedQuery, connect_outputs};
use crate::packet::Source;
use crate::sql::binder::{CompileMemory, Globals, QueryOptions, TableDeclaration, declare_param, evaluate_constant};
use crate::sql::logical::{PlanGraph, Relation, StageOwner};
use crate::sql::lookup::{GeoIp, TableFormat, TableSchema};
use crate::sql::optimizer::{
    eviction_weight, partition, provisional, reader_needs, roles, row_size, sharing, shedding,
};
use crate::sql::parser::ast::{Ident, Query, Statement};
use crate::sql::parser::{self, Diagnostic, SourceText};
use crate::sql::physical::{Plan, ProtectedAddresses, Role, Routing};
use crate::sql::planner::{RelationScope, StatementOptions, StreamRelations, external_inputs, plan_select};
use crate::types::time::wall_clock;

/// Compiles all the queries in `sources` into one plan, or returns the first error.
///
/// This reads the files of the tables, the GeoIP databases and `--never-act-on`.
pub fn compile(sources: &[SourceText], options: &CompileOptions) -> Result<Plan, Diagnostic> {
    let (globals, queries) = read_statements(sources, options)?;
    let catalog = QueryCatalog::new(queries, sources, &globals, &options.files)?;

    let mut graph = PlanGraph::default();
    let planned = plan_queries(&mut graph, &catalog, &globals, sources, options)?;
    let mut warnings = globals.tables.warnings();
    for id in catalog.ids() {
        warnings.extend(check_alert_destinations(&catalog.names[id], &planned[&id].options.alert, options)?);
    }
    let mut outputs = connect_outputs(&mut graph, &catalog, &planned, sources, options)?;
    warnings.extend(check_stores_are_written(&catalog, &outputs, options)?);

    // Only the stages that an output depends on are checked and optimised.
    let (mut stages, mut edges) = graph.prune();
    alert_rank::choose_rank_columns(&stages, &edges, &mut outputs);
    if options.is_endless {
        for stage in &stages {
            check_stage_has_windows(stage, options)?;
        }
    }
    let partition = partition::choose_partition_key(&mut stages, &mut edges, options.split_by.as_deref())
        .map_err(Diagnostic::without_span)?;
    if options.split_by.is_some() {
        roles::move_to_sensors(&mut stages, &mut edges);
    }
    eviction_weight::assign_eviction_weights(&mut stages, &edges);
    let shedding = shedding::plan_shedding(&stages, &edges, &outputs);
    super::stores::mark_rollup_inputs(&mut stages, &edges, &outputs, &shedding);
    let may_be_reloaded = options.is_live || options.role != Role::Standalone;
    reader_needs::push_down(&mut stages, &mut edges, may_be_reloaded);
    check_read_columns(&edges)?;
    let shared_aggregations = sharing::find_shared_aggregations(&stages, &edges, &shedding);

    let provisional_edges = provisional::find_provisional_edges(&stages, &edges, &outputs);
    let (row_bytes, string_work) = row_size::estimate_row_bytes(&stages, &edges);
    check_row_fits(row_bytes, options.memory_limit)?;

    let protected_addresses = match &options.never_act_on {
        Some(path) => ProtectedAddresses::from_file(path).map_err(Diagnostic::without_span)?,
        None => ProtectedAddresses::default(),
    };
    if !options.is_live && edges.iter().any(|edge| edge.source() == Some(Source::Stats)) {
        warnings.push("STATS has rows only in a live run".into());
    }
    let routing = Routing {
        customers: globals.tables.prefix_table("customers"),
        home: globals.tables.prefix_table("home"),
        geoip: globals.geoip.clone(),
        ..options.routing.clone()
    };
    let mut input_files = globals.tables.paths();
    let included = sources.iter().flat_map(|source| source.includes.values());
    input_files.extend(included.map(|&index| sources[index].origin.clone().into()));
    input_files.extend(options.geoip.iter().chain(&options.never_act_on).cloned());

    Ok(Plan {
        stages,
        edges,
        outputs,
        partition,
        role: options.role,
        shared_aggregations,
        shedding,
        input_files,
        file_tables: globals.tables.file_tables(),
        table_bytes: globals.tables.memory_bytes(),
        constant_bytes: globals.memory.used_bytes(),
        row_bytes,
        string_work,
        provisional_edges,
        warnings,
        sends_alerts: options.sends_alerts,
        protected_addresses: Arc::new(protected_addresses),
        routing: Arc::new(routing),
    })
}

/// Returns whether a query in `text` has `name` in FROM, and the text does not define that name itself.
pub fn reads_input(text: &str, name: &str) -> bool {
    let statements = parser::parse(text, 0).unwrap_or_default();
    let queries = || {
        statements
            .iter()
            .filter_map(|statement| if let Statement::Query(query) = statement { Some(query) } else { None })
    };
    queries().any(|query| external_inputs(&query.select).iter().any(|input| input.matches(name)))
        && !queries().any(|query| query.name.as_ref().is_some_and(|own| own.matches(name)))
}

/// Parses the sources and applies their declarations of parameters, tables and functions. Returns those, and the queries.
fn read_statements(sources: &[SourceText], options: &CompileOptions) -> Result<(Globals, Vec<Query>), Diagnostic> {
    let geoip = GeoIp::open(&options.geoip).map_err(Diagnostic::without_span)?;
    let mut globals = Globals {
        geoip: Arc::new(geoip),
        memory: CompileMemory::new(options.memory_limit),
        definitions: options.definitions.clone(),
        source_kinds: sources.iter().map(|source| source.kind).collect(),
        receives_flows: options.receives_flows,
        now: (!options.is_live).then(wall_clock),
        ..Globals::default()
    };
    options.inherited_tables.iter().for_each(|table| globals.tables.add(table.clone()));
    globals.tables.has_inherited_tables = !options.inherited_tables.is_empty();
    let mut queries = Vec::new();
    let statements = parse_in_order(sources)?;
    // The options and the named columns of any declaration apply to the table's file. A user can therefore add options to a
    // table of a built-in set, and each set can add the columns that it needs.
    let mut shared_schemas: HashMap<String, TableSchema> = HashMap::new();
    for statement in &statements {
        if let Statement::Table { name, schema, .. } = statement {
            let shared = shared_schemas.entry(name.text.to_ascii_lowercase()).or_default();
            if shared.format == TableFormat::default() {
                shared.format = schema.format;
            }
            shared.named_columns.extend_from_slice(&schema.named_columns);
        }
    }
    for statement in statements {
        if options.is_ad_hoc {
            check_allowed_in_ad_hoc_query(&statement)?;
        }
        match statement {
            Statement::Param { name, value } => {
                let default = evaluate_constant(&globals, &value)?;
                declare_param(&mut globals, name, default.ty, Some(default), &options.params)?;
            }
            Statement::TypedParam { name, ty } => declare_param(&mut globals, name, ty, None, &options.params)?,
            Statement::Table { name, schema, file, default_rows } => {
                let shared = &shared_schemas[&name.text.to_ascii_lowercase()];
                let declaration = TableDeclaration {
                    name: &name,
                    schema: TableSchema { named_columns: shared.named_columns.clone(), ..schema },
                    file_format: shared.format,
                    file: file.as_ref(),
                    default_rows: default_rows.as_deref(),
                };
                globals.tables.declare(declaration, &options.tables, sources)?;
            }
            Statement::Include(file) => globals.functions.import(included_source(sources, &file)?, file.span)?,
            Statement::Function(definition) => globals.functions.define(definition)?,
            Statement::Query(query) if query.is_store && options.ignores_stores => {}
            Statement::Query(query) => queries.push(*query),
        }
    }
    let required = |overrides: &[(String, String)]| {
        Vec::from_iter(overrides.iter().filter(|(name, _)| !options.optional_overrides.contains(name)).cloned())
    };
    globals.params.check_overrides(&required(&options.params))?;
    globals.tables.check_overrides(&required(&options.tables))?;
    Ok((globals, queries))
}

/// Rejects a statement that would let a user of the console read the host's files, or trigger notifications and
/// actions.
fn check_allowed_in_ad_hoc_query(statement: &Statement) -> Result<(), Diagnostic> {
    match statement {
        Statement::Table { file: Some(file), .. } => {
            Err(Diagnostic::new(file.span, "an ad hoc query cannot read a file")
                .with_help("write the table's rows after DEFAULT instead"))
        }
        Statement::Query(query) if query.is_store => {
            Err(Diagnostic::new(query.span, "an ad hoc query cannot store its rows")
                .with_help("to see the rows, write QUERY instead of STORE"))
        }
        Statement::Query(query) if query.is_alert => {
            let span = query.name.as_ref().map_or(query.span, |name| query.span.to(name.span));
            Err(Diagnostic::new(span, "an ad hoc query cannot raise an alert")
                .with_help("to see the rows, write QUERY instead of ALERT"))
        }
        _ => Ok(()),
    }
}

/// Adds the stages of every query to the graph. Each query is planned after the queries that it reads.
fn plan_queries(
    graph: &mut PlanGraph,
    catalog: &QueryCatalog,
    globals: &Globals,
    sources: &[SourceText],
    options: &CompileOptions,
) -> Result<HashMap<QueryId, PlannedQuery>, Diagnostic> {
    let streams = StreamRelations::new(graph, options.tracking, catalog.queries[0].select.span)?;
    let mut planned: HashMap<QueryId, PlannedQuery> = HashMap::new();
    for id in catalog.dependency_order()? {
        let query = &catalog.queries[id];
        let mut query_options = QueryOptions::from_query(query, globals)?;
        if query_options.priority.is_none() {
            // A query inherits the highest priority among the queries that it reads.
            query_options.priority =
                catalog.queries_read_by(id).filter_map(|read| planned[&read].options.priority).max();
        }

        let find_relation = |name: &Ident| match catalog.resolve(id, name)? {
            NamedInput::Stream(stream) => Ok(streams.relation(stream)),
            NamedInput::File(index) => Ok(Relation::from_file(&options.files[index], index)),
            NamedInput::Query(read) => Ok(planned[&read].select.rows.clone()),
        };
        let scope = RelationScope { globals, sources, find_relation: &find_relation };
        let owner = StageOwner {
            query_name: &catalog.names[id],
            span: query.select.span,
            expire_ns: query_options.expire_ns,
            has_expire_option: query_options.has_expire_option,
        };
        let statement_options = StatementOptions { early: query_options.early, fold: None };
        let select = plan_select(graph, owner, &query.select, statement_options, scope)?;
        // Only the stored rows are folded. The queries that read the STORE get all of its rows.
        let plan_folded =
            |fold| plan_select(graph, owner, &query.select, StatementOptions { fold: Some(fold), early: None }, scope);
        let folded = query_options.fold.as_ref().map(plan_folded).transpose()?;
        let not_cleared = match &query.clear_when {
            Some(clear_when) => {
                Some(plan_select(graph, owner, &clear_when.not_cleared, StatementOptions::default(), scope)?)
            }
            None => None,
        };
        planned.insert(id, PlannedQuery { select, options: query_options, not_cleared, folded });
    }
    Ok(planned)
}
