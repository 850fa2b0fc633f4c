//! Compiles a set of query files: who reads whom, which rows leave, and the plan for them all.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::binder::{Globals, QueryOptions, Scope, Streams, made_unique, names_read};
use super::logical::{Feed, Graph, Owner, Planned, WindowAssigner, query};
use super::lookup::GeoIp;
use super::optimizer::{eviction_weight, key_lineage, partition, roles, sharing};
use super::parser;
use super::parser::ast::{Name, Query, Statement};
use super::parser::{Diagnostic, SourceText};
use super::physical::{
    AlertOptions, ConnectionTracking, Operation, Order, Output, Plan, ProtectedAddresses, Role, SYSLOG, Shedding, Stage,
};
use crate::packet::{self, STREAMS, Stream};

const MAX_QUERIES: usize = 2048;

/// What the command line asks of the queries.
#[derive(Clone, Default)]
pub struct CompileOptions {
    pub params: Vec<(String, String)>,
    /// Files in place of those that TABLE statements name.
    pub tables: Vec<(String, String)>,
    pub geoip: Vec<PathBuf>,
    /// The queries to print; with none, those that no other reads.
    pub select: Vec<String>,
    /// Every alert runs, printed or not.
    pub sends_alerts: bool,
    /// The input never ends, so a window must.
    pub is_endless: bool,
    /// The packets of the one printed selection are to be saved.
    pub saves_packets: bool,
    /// There is a folder for the captures that alerts ask for.
    pub saves_captures: bool,
    /// The names of the webhooks and programs, and whether they are run, so that `to` can name no other.
    pub actions: Vec<String>,
    pub acts: bool,
    pub never_act_on: Option<PathBuf>,
    pub is_live: bool,
    pub tracking: ConnectionTracking,
    /// The text is from the console, and may neither read a file nor raise an alert.
    pub is_question: bool,
    pub tier: Role,
    /// The key by which a cluster's taps split traffic.
    pub split_by: Option<String>,
}

#[derive(Clone, Copy)]
enum Read {
    Stream(&'static Stream),
    Query(usize),
}

/// A query's rows, its options, and the rows that fail its CLEAR WHEN.
type Compiled = (Planned, QueryOptions, Option<Planned>);

struct Catalog {
    queries: Vec<Query>,
    names: Vec<String>,
    by_name: HashMap<String, usize>,
    tables: Vec<String>,
}

pub fn compile(sources: &[SourceText], request: &CompileOptions) -> Result<Plan, Diagnostic> {
    let geography = Arc::new(GeoIp::open(&request.geoip).map_err(Diagnostic::general)?);
    let (mut globals, mut queries) = (Globals { geography, ..Globals::default() }, Vec::new());
    for (number, source) in sources.iter().enumerate() {
        for statement in parser::parse(&source.text, number)? {
            match statement {
                Statement::Table { file: Some(file), .. } if request.is_question => {
                    return Err(
                        Diagnostic::at(file.span, "a question cannot read a file").help("give the rows after DEFAULT")
                    );
                }
                Statement::Query(query) if request.is_question && query.is_alert => {
                    let span = query.name.map_or(query.span, |name| query.span.to(name.span));
                    return Err(
                        Diagnostic::at(span, "a question cannot raise an alert").help("write QUERY, to see its rows")
                    );
                }
                Statement::Param { name, value } => {
                    let default = globals.constant(&value)?;
                    globals.params.declare(&name, default.ty, Some(default), &request.params)?;
                }
                Statement::TypedParam { name, ty } => globals.params.declare(&name, ty, None, &request.params)?,
                Statement::Table { name, columns, file, default } => globals.tables.declare(
                    (&name, &columns, file.as_ref(), default.as_deref()),
                    &request.tables,
                    sources,
                )?,
                Statement::Query(query) => queries.push(*query),
            }
        }
    }
    globals.params.check_declared(&request.params)?;
    globals.tables.check_declared(&request.tables)?;
    let catalog = Catalog::new(queries, sources, &globals)?;
    let reads = (0..catalog.queries.len()).map(|query| catalog.reads(query)).collect::<Result<Vec<_>, _>>()?;

    let mut graph = Graph::default();
    let streams = Streams::new(&mut graph, request.tracking, catalog.queries[0].select.span)?;
    let mut planned: HashMap<usize, Compiled> = HashMap::new();
    for number in catalog.in_reading_order(&reads)? {
        let (query, rows_of) = (&catalog.queries[number], |name: &Name| match catalog.resolve(number, name)? {
            Read::Stream(stream) => Ok(streams.rows(stream)),
            Read::Query(query) => Ok(planned[&query].0.rows.clone()),
        });
        let mut options = QueryOptions::of(query, &globals)?;
        options.priority =
            options.priority.or(reads[number].iter().filter_map(|(read, _)| planned[read].1.priority).max());
        let owner = Owner { name: &catalog.names[number], span: query.select.span, expire_ns: options.expire_ns };
        let scope = Scope { globals: &globals, sources, rows_of: &rows_of };
        let own = query::plan(&mut graph, owner, &query.select, options.early, scope)?;
        let unclear =
            query.clearing.as_ref().map(|clearing| query::plan(&mut graph, owner, &clearing.unclear, None, scope));
        planned.insert(number, (own, options, unclear.transpose()?));
    }

    let mut warnings = globals.tables.warnings();
    for number in 0..catalog.queries.len() {
        warnings.extend(check_audience(&planned[&number].1.alerting, &catalog.names[number], request)?);
    }
    let outputs = catalog.connect_outputs(&mut graph, planned, &reads, (request, sources))?;
    let (mut stages, mut edges) = graph.prune();
    stages.iter().filter(|_| request.is_endless).try_for_each(|stage| check_ends(stage, request))?;
    let partition =
        partition::choose(&mut stages, &mut edges, request.split_by.as_deref()).map_err(Diagnostic::general)?;
    if request.split_by.is_some() {
        roles::move_to_sensors(&mut stages, &mut edges);
    }
    eviction_weight::find(&mut stages, &edges);
    let shedding = Shedding::of(&stages, &edges, &outputs);
    let protected =
        request.never_act_on.as_deref().map(ProtectedAddresses::read).transpose().map_err(Diagnostic::general)?;
    if !request.is_live && edges.iter().any(|edge| edge.source() == Some(packet::Source::Monitor)) {
        warnings.push("STATS has rows only in a live run".into());
    }
    Ok(Plan {
        families: sharing::find(&stages, &edges, &shedding),
        shedding,
        stages,
        edges,
        outputs,
        partition,
        tier: request.tier,
        files: [globals.tables.paths(), request.geoip.clone(), Vec::from_iter(request.never_act_on.clone())].concat(),
        warnings,
        sends_alerts: request.sends_alerts,
        protected: Arc::new(protected.unwrap_or_default()),
    })
}

/// Gives a warning for each thing that an alert asks for and will not get. An action that should run must exist.
fn check_audience(asked: &AlertOptions, alert: &str, request: &CompileOptions) -> Result<Vec<String>, Diagnostic> {
    let known = || request.actions.iter().map(String::as_str).chain([SYSLOG]);
    let mut warnings = Vec::new();
    for name in asked.to.iter().flatten().filter(|name| !known().any(|known| name.is(known))) {
        let complaint = format!("no --webhook or --program is named `{}`", name.text);
        if request.acts {
            let help = format!("give `--program {}=COMMAND`, or try the queries with --dry-run", name.text);
            return Err(Diagnostic::at(name.span, complaint).help(help).suggest(&name.text, known()));
        }
        warnings.push(format!("{complaint}, which a live run of {alert} would need"));
    }
    if asked.capture.is_some() && !request.saves_captures && request.is_live {
        warnings.push(format!(
            "{alert} saves no capture {}",
            if request.tier == Role::Whole { "without --captures or --state" } else { "on many hosts" }
        ));
    }
    Ok(warnings)
}

/// Refuses a stage that would wait for the end of an input that has none.
fn check_ends(stage: &Stage, request: &CompileOptions) -> Result<(), Diagnostic> {
    if !stage.needs_end() {
        return Ok(());
    }
    let or_else = if request.is_question { "" } else { ", or bound the run with --duration or --count" };
    let fix = match &stage.operation {
        _ if stage.fires_without_window() => {
            let error = Diagnostic::at(
                stage.span,
                "this query has no window, so on a live capture it would keep every group for ever",
            );
            return Err(error.help(format!("add `time/300 AS tb` to its GROUP BY{or_else}")));
        }
        Operation::Over(_) => "put a time column in OVER's PARTITION BY, or first in its ORDER BY and look only back",
        Operation::Top { .. } => "leave out its ORDER BY and LIMIT, or group its rows by `time/60 AS tb`",
        _ => "add `time/60 AS tb` to its GROUP BY",
    };
    Err(Diagnostic::at(stage.span, "this query has no window, so on a live capture it would never give a row")
        .help(format!("{fix}{or_else}")))
}

impl Catalog {
    fn new(queries: Vec<Query>, sources: &[SourceText], globals: &Globals) -> Result<Catalog, Diagnostic> {
        if queries.is_empty() {
            let origins: Vec<_> = sources.iter().map(|source| source.origin.as_str()).collect();
            return Err(Diagnostic::general(format!("there is no query in {}", origins.join(", "))));
        }
        if let Some(query) = queries.get(MAX_QUERIES) {
            return Err(Diagnostic::at(query.select.span, format!("there may be at most {MAX_QUERIES} queries")));
        }
        // The names that were written claim theirs first, and a bare SELECT takes what is left.
        let (named, bare): (Vec<_>, Vec<_>) = queries.into_iter().partition(|query| query.name.is_some());
        let queries: Vec<Query> = named.into_iter().chain(bare).collect();
        let wanted = |query: &Query| {
            query.name.as_ref().map_or(&sources[query.select.span.source].stem, |name| &name.text).clone()
        };
        let tables: Vec<String> = globals.tables.names().map(String::from).collect();
        let names =
            made_unique(tables.iter().cloned().chain(queries.iter().map(wanted)).collect()).split_off(tables.len());
        for (written, given) in
            queries.iter().zip(&names).filter_map(|(query, given)| Some((query.name.as_ref()?, given)))
        {
            if written.text != *given {
                return Err(Diagnostic::at(
                    written.span,
                    format!("another query or a table is already named `{}`", written.text),
                ).help("names are shared by all the files; to replace one of the `detectors`, give your file its set's name"));
            }
        }
        let by_name = names.iter().enumerate().map(|(number, name)| (name.to_ascii_lowercase(), number)).collect();
        Ok(Catalog { queries, names, by_name, tables })
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(&name.to_ascii_lowercase()).copied()
    }

    /// The other queries that a query reads, each with the place where it does.
    fn reads(&self, reader: usize) -> Result<Vec<(usize, &Name)>, Diagnostic> {
        let (mut names, mut reads) = (Vec::new(), Vec::new());
        names_read(&self.queries[reader].select, &mut Vec::new(), &mut names);
        for name in names.into_iter().filter(|name| !self.is_table(name)) {
            if let Read::Query(query) = self.resolve(reader, name)? {
                reads.push((query, name));
            }
        }
        Ok(reads)
    }

    fn is_table(&self, name: &Name) -> bool {
        self.tables.iter().any(|table| name.is(table))
    }

    fn resolve(&self, reader: usize, name: &Name) -> Result<Read, Diagnostic> {
        match (
            STREAMS.iter().find(|stream| name.is(stream.name)).filter(|_| !self.is_table(name)),
            self.find(&name.text),
        ) {
            (Some(_), Some(query)) if query != reader && self.queries[query].name.is_some() => {
                Err(Diagnostic::at(name.span, format!("`{}` is both a stream and a query", name.text))
                    .help("rename the query"))
            }
            (Some(stream), _) => Ok(Read::Stream(stream)),
            (None, Some(query)) => Ok(Read::Query(query)),
            (None, None) => {
                let streams: Vec<_> = STREAMS.iter().map(|stream| stream.name).collect();
                let others = self.names.iter().filter(|other| **other != self.names[reader]).map(String::as_str);
                Err(Diagnostic::at(name.span, format!("no stream or query is named `{}`", name.text))
                    .help(format!("the streams are {}", streams.join(", ")))
                    .suggest(
                        &name.text,
                        streams.iter().copied().chain(others).chain(self.tables.iter().map(String::as_str)),
                    ))
            }
        }
    }

    /// The queries, each after those that it reads.
    fn in_reading_order(&self, reads: &[Vec<(usize, &Name)>]) -> Result<Vec<usize>, Diagnostic> {
        let (mut order, mut done) = (Vec::new(), vec![false; reads.len()]);
        for root in 0..reads.len() {
            let mut path = vec![root];
            while let Some(&query) = path.last().filter(|_| !done[root]) {
                let waiting = reads[query].iter().find(|(read, _)| !done[*read]);
                let Some(&(read, name)) = waiting else {
                    done[query] = true;
                    order.extend(path.pop());
                    continue;
                };
                if let Some(start) = path.iter().position(|&earlier| earlier == read) {
                    let cycle: Vec<_> =
                        path[start..].iter().chain([&read]).map(|&query| self.names[query].as_str()).collect();
                    return Err(
                        Diagnostic::at(name.span, "a query cannot read its own rows").help(cycle.join(" reads "))
                    );
                }
                path.push(read);
            }
        }
        Ok(order)
    }

    fn connect_outputs(
        &self,
        graph: &mut Graph,
        planned: HashMap<usize, Compiled>,
        reads: &[Vec<(usize, &Name)>],
        (request, sources): (&CompileOptions, &[SourceText]),
    ) -> Result<Vec<Output>, Diagnostic> {
        let mut printed = vec![request.select.is_empty(); self.queries.len()];
        reads.iter().flatten().for_each(|&(query, _)| printed[query] = false);
        for name in &request.select {
            let unknown = || {
                Diagnostic::general(format!("--select {name}: no query has that name"))
                    .help(format!("the queries are {}", self.names.join(", ")))
                    .suggest(name, self.names.iter().map(String::as_str))
            };
            printed[self.find(name).ok_or_else(unknown)?] = true;
        }
        let mut planned: Vec<_> = planned.into_iter().collect();
        planned.sort_by_key(|(number, _)| self.names[*number].to_ascii_lowercase());
        let mut outputs: Vec<Output> = Vec::new();
        let has_key = |name: &Name| {
            self.find(&name.text).is_some_and(|wider| {
                planned.iter().any(|(number, own)| *number == wider && own.1.alerting.key.is_some())
            })
        };
        for (number, name) in
            planned.iter().flat_map(|(number, own)| own.1.alerting.unless.iter().map(|name| (*number, name)))
        {
            if !has_key(name) || self.find(&name.text) == Some(number) {
                return Err(Diagnostic::at(name.span, format!("no other ALERT with a key is named `{}`", name.text)));
            }
            let wider = planned.iter().filter(|(wider, _)| self.find(&name.text) == Some(*wider));
            if wider.flat_map(|(_, own)| &own.1.alerting.unless).any(|back| self.find(&back.text) == Some(number)) {
                return Err(Diagnostic::at(name.span, "these two alerts would keep each other quiet"));
            }
        }
        for (number, (own, QueryOptions { severity, priority, alerting, .. }, unclear)) in planned {
            let columns: Vec<_> = own
                .shown
                .names
                .iter()
                .filter(|named| !named.is_hidden)
                .map(|named| (named.name.clone(), named.ty))
                .collect();
            let output = Output {
                name: self.names[number].clone(),
                text: self.queries[number].span.text(sources).into(),
                temporal: own
                    .shown
                    .columns()
                    .take(columns.len())
                    .map(|column| graph.temporal(&own.shown, &column).is_some())
                    .collect(),
                order: own.order.clone(),
                is_printed: printed[number],
                is_saved: request.saves_packets && printed[number] && matches!(own.order, Order::Packets { .. }),
                severity,
                priority: priority.unwrap_or_default(),
                sentence: alerting.sentence(&columns)?,
                life_cycle: alerting.life_cycle(&columns)?,
                sustains: None,
                audience: alerting.audience(),
                columns,
            };
            let number_of_output = outputs.len();
            let beside = unclear.filter(|_| request.sends_alerts).map(|unclear| {
                let (order, sustains) = (unclear.order.clone(), Some(number_of_output));
                (
                    unclear,
                    Output {
                        order,
                        sustains,
                        is_printed: false,
                        is_saved: false,
                        severity: None,
                        life_cycle: None,
                        ..output.clone()
                    },
                )
            });
            let is_wanted = printed[number] || (request.sends_alerts && severity.is_some());
            for (mut planned, output) in [(own, output)].into_iter().chain(beside).filter(|_| is_wanted) {
                if matches!(output.order, Order::Packets { .. }) {
                    planned.add_stamps(output.is_saved);
                }
                let feed = Feed {
                    rows: &planned.shown,
                    columns: planned.shown.columns().collect(),
                    filing: WindowAssigner::Whole,
                };
                graph.connect(&feed, outputs.len(), self.queries[number].select.span)?;
                outputs.push(output);
            }
            let rule = outputs.get_mut(number_of_output).and_then(|output| output.life_cycle.as_mut());
            if let Some((rule, (packets, span))) = rule.zip(alerting.capture) {
                rule.trails = key_lineage::follow(&graph.stages, &graph.edges, number_of_output, &rule.key);
                if rule.trails.is_empty() {
                    return Err(Diagnostic::at(span, "no part of this alert's key follows from a packet's fields")
                        .help("a capture has the packets of one key, so put a column such as destIP in `key`"));
                }
                rule.captured_packets = Some(packets).filter(|_| request.saves_captures);
            }
        }
        outputs.iter_mut().filter(|_| !request.sends_alerts).for_each(|output| output.life_cycle = None);
        let saved: Vec<&str> = outputs.iter().filter(|output| output.is_saved).map(|output| &output.name[..]).collect();
        match saved[..] {
            [] if request.saves_packets => Err(Diagnostic::general(
                "-w saves the packets of a selection, and none is printed",
            )
            .help("a selection has no GROUP BY, ORDER BY or join, as in `SELECT * FROM UDP WHERE destPort = 53`")),
            [] | [_] => Ok(outputs),
            _ => Err(Diagnostic::general("-w saves the packets of one selection")
                .help(format!("choose with --select among {}", saved.join(", ")))),
        }
    }
}
