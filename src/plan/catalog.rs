//! Compiles a set of query files: who reads whom, which rows leave, and the plan for them all.

use std::collections::HashMap;

use super::graph::{Feed, Graph, Owner};
use super::params::Params;
use super::query::{self, Planned, made_unique};
use super::relation::Relation;
use super::{Expr, Order, Output, Plan, SEVERITIES, Target, Temporal, partition};
use crate::data::Type;
use crate::gsql::ast::{ExprKind, Name, Query, Statement};
use crate::gsql::{self, Diagnostic, Source};
use crate::packet::{STREAMS, Stream, field};

const MAX_QUERIES: usize = 2048;
const MAX_JOINED: usize = 16;
const DEFAULT_SEVERITY: &str = "warning";
/// See [`Output::is_saved`].
const SAVED: [(usize, Type); 4] = [
    (field::CAPTURED, Type::String),
    (field::LEN, Type::Integer),
    (field::LINK_NUMBER, Type::Integer),
    (field::INTERFACE, Type::String),
];

/// What the command line asks of the queries.
#[derive(Clone, Default)]
pub struct Request {
    pub params: Vec<(String, String)>,
    /// The queries to print; with none, those that no other reads.
    pub select: Vec<String>,
    /// Every alert runs, printed or not.
    pub sends_alerts: bool,
    /// The input never ends, so a window must.
    pub is_endless: bool,
    /// The packets of the one printed selection are to be saved.
    pub saves_packets: bool,
}

#[derive(Clone, Copy)]
enum Read {
    Stream(&'static Stream),
    Query(usize),
}

struct Catalog {
    queries: Vec<Query>,
    names: Vec<String>,
    by_name: HashMap<String, usize>,
}

pub fn compile(sources: &[Source], request: &Request) -> Result<Plan, Diagnostic> {
    let (mut params, mut queries) = (Params::default(), Vec::new());
    for (number, source) in sources.iter().enumerate() {
        for statement in gsql::parse(&source.text, number)? {
            match statement {
                Statement::Param { name, value } => params.declare(&name, &value, &request.params)?,
                Statement::Query(query) => queries.push(*query),
            }
        }
    }
    params.check_declared(&request.params)?;
    let catalog = Catalog::new(queries, sources)?;
    let reads = (0..catalog.queries.len()).map(|query| catalog.reads(query)).collect::<Result<Vec<_>, _>>()?;

    let mut graph = Graph::default();
    let mut planned: HashMap<usize, Planned> = HashMap::new();
    for number in catalog.in_reading_order(&reads)? {
        let select = &catalog.queries[number].select;
        let inputs = select.from.iter().zip(&reads[number]).map(|(input, read)| match read {
            Read::Stream(stream) => (input.qualifier(), Relation::of_stream(stream)),
            Read::Query(query) => (input.qualifier(), planned[query].rows.clone()),
        });
        let owner = Owner { name: &catalog.names[number], span: select.span };
        planned.insert(number, query::plan(&mut graph, owner, select, &inputs.collect::<Vec<_>>(), &params, sources)?);
    }

    let outputs = catalog.connect_outputs(&mut graph, planned, &reads, request)?;
    let (mut stages, mut edges) = graph.prune();
    if let Some(stage) = stages.iter().find(|stage| request.is_endless && stage.closes.is_never()) {
        return Err(Diagnostic::at(
            stage.span,
            "this query has no window, so on a live capture it would never give a row",
        )
        .help("add `time/60 AS tb` to its GROUP BY, or bound the run with --duration or --count"));
    }
    let partition = partition::choose(&mut stages, &mut edges);
    Ok(Plan { stages, edges, outputs, partition })
}

impl Catalog {
    fn new(queries: Vec<Query>, sources: &[Source]) -> Result<Catalog, Diagnostic> {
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
        let names = made_unique(queries.iter().map(wanted).collect());
        for (written, given) in
            queries.iter().zip(&names).filter_map(|(query, given)| Some((query.name.as_ref()?, given)))
        {
            if written.text != *given {
                return Err(Diagnostic::at(written.span, format!("another query is already named `{}`", written.text)));
            }
        }
        let by_name = names.iter().enumerate().map(|(number, name)| (name.to_ascii_lowercase(), number)).collect();
        Ok(Catalog { queries, names, by_name })
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(&name.to_ascii_lowercase()).copied()
    }

    /// What each entry of a query's FROM refers to.
    fn reads(&self, reader: usize) -> Result<Vec<Read>, Diagnostic> {
        let from = &self.queries[reader].select.from;
        if let Some(input) = from.get(MAX_JOINED) {
            return Err(Diagnostic::at(input.name.span, format!("a query may join at most {MAX_JOINED} inputs")));
        }
        let read = |(at, input): (usize, &gsql::ast::Input)| {
            let qualifier = input.qualifier();
            if from[..at].iter().any(|earlier| earlier.qualifier().is(&qualifier.text)) {
                return Err(Diagnostic::at(qualifier.span, format!("two inputs are called `{}`", qualifier.text))
                    .help(format!("tell them apart, as in `FROM {0} a, {0} b`", input.name.text)));
            }
            self.resolve(reader, &input.name)
        };
        from.iter().enumerate().map(read).collect()
    }

    fn resolve(&self, reader: usize, name: &Name) -> Result<Read, Diagnostic> {
        match (STREAMS.iter().find(|stream| name.is(stream.name)), self.find(&name.text)) {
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
                    .suggest(&name.text, streams.iter().copied().chain(others)))
            }
        }
    }

    /// The queries, each after those that it reads.
    fn in_reading_order(&self, reads: &[Vec<Read>]) -> Result<Vec<usize>, Diagnostic> {
        let (mut order, mut done) = (Vec::new(), vec![false; reads.len()]);
        for root in 0..reads.len() {
            let mut path = vec![root];
            while let Some(&query) = path.last().filter(|_| !done[root]) {
                let waiting = reads[query].iter().zip(&self.queries[query].select.from).find_map(|pair| match pair {
                    (Read::Query(read), input) if !done[*read] => Some((*read, input)),
                    _ => None,
                });
                let Some((read, input)) = waiting else {
                    done[query] = true;
                    order.extend(path.pop());
                    continue;
                };
                if let Some(start) = path.iter().position(|&earlier| earlier == read) {
                    let cycle: Vec<_> =
                        path[start..].iter().chain([&read]).map(|&query| self.names[query].as_str()).collect();
                    return Err(
                        Diagnostic::at(input.name.span, "a query cannot read its own rows").help(cycle.join(" reads "))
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
        planned: HashMap<usize, Planned>,
        reads: &[Vec<Read>],
        request: &Request,
    ) -> Result<Vec<Output>, Diagnostic> {
        let mut printed = vec![request.select.is_empty(); self.queries.len()];
        for read in reads.iter().flatten() {
            if let Read::Query(query) = read {
                printed[*query] = false;
            }
        }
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
        let mut outputs = Vec::new();
        for (number, Planned { shown, hidden, order, .. }) in planned {
            let severity = severity(&self.queries[number])?;
            if printed[number] || (request.sends_alerts && severity.is_some()) {
                let is_saved = request.saves_packets && printed[number] && matches!(order, Order::Packets { .. });
                let frame = SAVED.iter().filter(|_| is_saved).map(|&(index, ty)| Expr::column(index, ty));
                let columns =
                    shown.columns.iter().map(|column| column.expr.clone()).chain(frame).chain(hidden).collect();
                graph.connect(Feed { rows: &shown, columns, window: Temporal::never() }, Target::Output(outputs.len()));
                let columns = shown.columns.iter().map(|column| (column.name.clone(), column.expr.ty())).collect();
                outputs.push(Output {
                    name: self.names[number].clone(),
                    columns,
                    order,
                    is_printed: printed[number],
                    is_saved,
                    severity,
                });
            }
        }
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

/// Checks a query's options, and gives an alert's severity.
fn severity(query: &Query) -> Result<Option<usize>, Diagnostic> {
    let find =
        |word: &str| SEVERITIES.iter().position(|names| names.iter().any(|name| name.eq_ignore_ascii_case(word)));
    let mut severity = find(DEFAULT_SEVERITY).filter(|_| query.is_alert);
    for (option, value) in &query.options {
        if !query.is_alert || !option.is("severity") {
            let kind = if query.is_alert { "an ALERT" } else { "a QUERY" };
            return Err(Diagnostic::at(option.span, format!("{kind} has no option `{}`", option.text))
                .help("the one option is an ALERT's `severity`"));
        }
        let word = match &value.kind {
            ExprKind::Column { input: None, name } => &name.text,
            ExprKind::Literal(value) => value.text().unwrap_or_default(),
            _ => "",
        };
        let names = SEVERITIES.map(|[name, _]| name);
        let unknown =
            || Diagnostic::at(value.span, "this is not a severity").help(names.join(", ")).suggest(word, names);
        severity = Some(find(word).ok_or_else(unknown)?);
    }
    Ok(severity)
}
