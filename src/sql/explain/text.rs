//! A plan in words, for `wireql explain`.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use crate::packet::schema::field;
use crate::sql::physical::{
    Edge, Expr, JoinKind, Operation, Order, Origin, Plan, Priority, Role, SEVERITIES, SortKey, Stage, Target, Temporal,
    Trigger, UNLIMITED, column_name,
};
use crate::types::Quality;
use crate::types::time::{END, format_duration};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "Partition key: {}\n  because {}", self.partition.name, self.partition.reason)?;
        self.write_low_level(f)?;
        if !self.stages.is_empty() {
            writeln!(f, "\nHigh level, in each shard")?;
        }
        (0..self.stages.len()).try_for_each(|stage| self.write_stage(f, stage))?;
        writeln!(f, "\nOutput")?;
        self.edges.chunk_by(|a, b| a.target == b.target).try_for_each(|edges| self.write_output(f, edges))?;
        if self.tier == Role::Whole { Ok(()) } else { self.write_placement(f) }
    }
}

fn line(f: &mut fmt::Formatter, label: &str, text: &str) -> fmt::Result {
    if text.is_empty() { Ok(()) } else { writeln!(f, "      {label:<10}{text}") }
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}

fn window_length(temporal: &Temporal) -> String {
    if temporal.length() == END { "the whole input".into() } else { format_duration(temporal.length()) }
}

fn order(keys: &[SortKey], name: impl Fn(usize) -> String) -> String {
    let mut seen = BTreeSet::new();
    let distinct = keys.iter().filter(|key| seen.insert(key.column));
    joined(distinct.map(|key| name(key.column) + if key.descending { " DESC" } else { "" }), ", ")
}

impl Plan {
    pub fn show(&self, edge: &Edge, expr: &Expr) -> String {
        expr.show(&|index| column_name(&self.stages, edge.origin, index))
    }

    pub fn stage_title(&self, stage: usize) -> String {
        format!("[{}] {}", stage + 1, self.stages[stage].query)
    }

    /// Where an edge's rows come from, and the condition that they pass.
    pub fn source(&self, edge: &Edge) -> String {
        let mut text = match edge.origin {
            Origin::Packets(stream) => stream.name.to_owned(),
            Origin::Stage(stage) => self.stage_title(stage),
        };
        let conditions = if edge.filter.len() == 1 {
            edge.filter[0].clone()
        } else {
            Expr::test(crate::sql::physical::Op::And, edge.filter.clone())
        };
        if !edge.filter.is_empty() {
            let _ = write!(text, " where {}", self.show(edge, &conditions));
        }
        text
    }

    fn shard_key(stage: &Stage) -> String {
        joined(stage.shard_key.iter().map(|key| key.show(&|at| stage.columns[at].name.clone())), ", ")
    }

    fn ring(stage: &Stage) -> String {
        if stage.shard_key.is_empty() {
            "rings to one shard".into()
        } else {
            format!("rings by {}", Plan::shard_key(stage))
        }
    }

    fn write_low_level(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let edges: Vec<&Edge> = self.edges_from(None).map(|(_, edge)| edge).collect();
        let exprs = edges.iter().flat_map(|edge| edge.filter.iter().chain(&edge.columns));
        let fields: BTreeSet<usize> = exprs.chain([&self.partition.key]).flat_map(Expr::columns).collect();
        writeln!(f, "\nLow level, in each pinned worker")?;
        writeln!(f, "  decode {}", joined(fields.iter().filter_map(|&at| Some(field::get(at)?.name.into())), ", "))?;

        let mut conditions: Vec<(&Edge, &Expr, BTreeSet<&str>)> = Vec::new();
        for (edge, condition) in
            edges.iter().flat_map(|edge| edge.filter.iter().map(move |condition| (*edge, condition)))
        {
            match conditions.iter_mut().find(|(_, known, _)| *known == condition) {
                Some((.., queries)) => drop(queries.insert(self.query_of(edge))),
                None => conditions.push((edge, condition, BTreeSet::from([self.query_of(edge)]))),
            }
        }
        for (edge, condition, queries) in conditions.iter().filter(|(.., queries)| queries.len() > 1) {
            let queries = joined(queries.iter().map(|&query| query.into()), ", ");
            writeln!(f, "  prefilter {}, shared by {queries}", self.show(edge, condition))?;
        }

        self.write_sharing(f)?;

        for (number, edge) in self.edges_from(None) {
            let sheds = self.shedding_of(number);
            let Target::Stage { stage: number, .. } = edge.target else {
                writeln!(f, "  {}: selection", self.query_of(edge))?;
                line(f, "from", &self.source(edge))?;
                line(f, "sheds", &sheds)?;
                continue;
            };
            let stage = &self.stages[number];
            let work = match stage.operation {
                Operation::Aggregate(_) if edge.combines => "partial aggregation",
                Operation::Top { .. } if edge.combines => "partial limit",
                _ if stage.is_sieved() => "selection, sieved by the keys seen",
                _ => "selection",
            };
            writeln!(f, "  {}: {work}", stage.query)?;
            line(f, "from", &self.source(edge))?;
            self.write_grouping(f, stage, edge)?;
            line(f, "sheds", &sheds)?;
            line(f, "to", &format!("{}, over {}", self.stage_title(number), Plan::ring(stage)))?;
        }
        Ok(())
    }

    fn shedding_of(&self, number: usize) -> String {
        let (edge, passage) = (&self.edges[number], &self.shedding.passages[number]);
        let Some(class) = passage.class.map(|class| &self.shedding.classes[class]) else { return "nothing".into() };
        let way = match passage.pass(passage.sampled(2)).quality {
            _ if passage.keeps_keys => {
                format!("whole groups, by a hash of {}", joined(class.key.iter().map(|key| self.show(edge, key)), ", "))
            }
            _ if edge.target.stage().is_none() => "packets".into(),
            Quality::LowerBound => "packets, which leaves a lower bound".into(),
            _ => "packets, and weighs the rest".into(),
        };
        format!(
            "{way}; {} priority{}",
            Priority::NAMES[class.priority as usize].0,
            if class.is_costly { ", costly" } else { "" }
        )
    }

    fn write_sharing(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut first = 1;
        for family in &self.families {
            let edge = &self.edges[family.classes[0]];
            for (at, table) in family.tables.iter().enumerate() {
                writeln!(f, "  shared table {}", first + at)?;
                let filters = format!("packets, by which of {} filters they pass", family.classes.len());
                let packets = if family.classes.len() > 1 { filters } else { self.source(edge) };
                line(f, "from", &table.parent.map_or(packets, |parent| format!("shared table {}", first + parent)))?;
                line(f, "keys", &joined(table.keys.iter().map(|(key, _)| self.show(edge, key)), ", "))?;
                line(
                    f,
                    "serves",
                    &joined(table.members.iter().map(|member| self.query_of(&self.edges[member.edge]).into()), ", "),
                )?;
            }
            first += family.tables.len();
        }
        Ok(())
    }

    fn write_grouping(&self, f: &mut fmt::Formatter, stage: &Stage, edge: &Edge) -> fmt::Result {
        let Operation::Aggregate(grouping) = &stage.operation else { return Ok(()) };
        let key = |at: usize| match (self.show(edge, &edge.columns[at]), &stage.columns[at].name) {
            (expr, name) if expr.eq_ignore_ascii_case(name) => expr,
            (expr, name) => format!("{expr} AS {name}"),
        };
        let (length, name) = (window_length(&grouping.pane), |at: usize| stage.columns[at].name.clone());
        let window = match (grouping.hop, &grouping.life) {
            (Some(hop), _) => {
                format!("{} every {}, from panes of {length}", format_duration(hop.size), format_duration(hop.step))
            }
            (_, Trigger::Run { rows: Some(rows), .. }) => format!("{rows} rows"),
            (_, Trigger::Run { gap, .. }) => {
                format!("sessions with a gap of {}, from panes of {length}", format_duration(*gap))
            }
            (_, Trigger::Early { condition, .. }) => format!("panes of {length}, until {}", condition.show(&name)),
            _ if stage.closes.is_never() => length,
            _ => format!("{} ({length})", key(0)),
        };
        line(f, "window", &window)?;
        if let Trigger::Running { closing, most_empty, .. } = &grouping.life {
            let closing = closing.as_ref().map_or(String::new(), |closing| format!("{}, or ", closing.show(&name)));
            line(f, "running", &format!("until {closing}{most_empty} empty windows"))?;
        }
        line(f, "keys", &joined((1..=grouping.keys.len()).map(key), ", "))?;
        line(
            f,
            "computes",
            &joined(stage.columns[1 + grouping.keys.len()..].iter().map(|column| column.name.clone()), ", "),
        )
    }

    fn inputs_of(&self, stage: usize) -> Vec<&Edge> {
        self.edges.iter().filter(|edge| edge.target.stage() == Some(stage)).collect()
    }

    pub fn work_of(&self, number: usize) -> &'static str {
        let inputs = self.inputs_of(number);
        match &self.stages[number].operation {
            Operation::Aggregate(_) if inputs[0].combines => "final aggregation",
            Operation::Aggregate(_) => "aggregation",
            Operation::Join(joining) => match joining.kind {
                JoinKind::Inner if inputs.iter().all(|edge| edge.origin == inputs[0].origin) => "self-join",
                JoinKind::Inner => "join",
                JoinKind::Left => "left join",
                JoinKind::Right => "right join",
                JoinKind::Full => "full join",
                JoinKind::Filter => "filter join",
            },
            Operation::Over(_) => "over",
            Operation::Connections(_) => "connections",
            Operation::Top { .. } => "order and limit",
        }
    }

    fn write_stage(&self, f: &mut fmt::Formatter, number: usize) -> fmt::Result {
        let (stage, inputs, work) = (&self.stages[number], self.inputs_of(number), self.work_of(number));
        writeln!(f, "  {}: {work}", self.stage_title(number))?;
        for edge in &inputs {
            let way = match edge.origin {
                Origin::Packets(_) => "through the low level".into(),
                Origin::Stage(_) if edge.is_local => "in the same shard".into(),
                Origin::Stage(_) if edge.combines => format!("as partial results over {}", Plan::ring(stage)),
                Origin::Stage(_) => format!("over {}", Plan::ring(stage)),
            };
            line(f, "from", &format!("{}, {way}", self.source(edge)))?;
        }
        let name = |at: usize| stage.columns[at].name.clone();
        match &stage.operation {
            Operation::Aggregate(_) => self.write_grouping(f, stage, inputs[0])?,
            Operation::Join(joining) => {
                let (equality, value) =
                    (|at: usize| format!("{} = {}", name(at), name(joining.left_width + at)), joining.keys.len() + 1);
                match joining.band {
                    Some(band) => line(
                        f,
                        "band",
                        &format!(
                            "{} - {} from {} to {}",
                            name(joining.left_width + value),
                            name(value),
                            band.least,
                            band.most
                        ),
                    )?,
                    None => line(f, "window", &format!("{} ({})", equality(0), window_length(&stage.closes)))?,
                }
                line(f, "keys", &joined((1..value).map(equality), ", "))?;
                line(f, "on", &joining.condition.as_ref().map_or(String::new(), |condition| condition.show(&name)))?;
            }
            Operation::Over(analysis) => {
                line(f, "keys", &joined((1..=analysis.keys).map(name), ", "))?;
                line(f, "order", &order(&analysis.order, name))?;
                line(f, "computes", &joined((analysis.width..stage.columns.len()).map(name), ", "))?;
                let remembers = |ns| format!("each partition until {} of silence", format_duration(ns));
                line(
                    f,
                    "keeps",
                    &analysis
                        .expire_ns
                        .map_or_else(|| format!("one window ({})", window_length(&stage.closes)), remembers),
                )?;
            }
            Operation::Connections(tracking) => {
                let [active, idle] = [tracking.active_ns, tracking.idle_ns].map(format_duration);
                line(f, "keeps", &format!("each until it closes or {idle} of silence, with a row every {active}"))?;
            }
            Operation::Top { order: keys, limit, .. } => {
                line(f, "order", &order(keys, name))?;
                line(f, "limit", &if *limit == UNLIMITED { String::new() } else { format!("{limit} rows a window") })?;
            }
        }
        let temporal = stage.columns.iter().filter(|column| column.temporal.is_some() && column.absent.is_none());
        line(f, "temporal", &joined(temporal.map(|column| column.name.clone()), ", "))?;
        line(
            f,
            "sharded",
            &if stage.shard_key.is_empty() { "no".into() } else { format!("by {}", Plan::shard_key(stage)) },
        )?;
        line(f, "state", &format!("{:016x}", stage.fingerprint))
    }

    fn write_output(&self, f: &mut fmt::Formatter, edges: &[Edge]) -> fmt::Result {
        let edge = &edges[0];
        let Target::Output(output) = edge.target else { return Ok(()) };
        let output = &self.outputs[output];
        let kind = output.severity.map_or(
            if output.sustains.is_some() { "rows that keep it from clearing" } else { "rows" }.into(),
            |severity| format!("alert, severity {}", SEVERITIES[severity][0]),
        );
        writeln!(f, "  {}: {kind}{}", output.name, if output.is_printed { "" } else { ", not printed" })?;
        edges.iter().try_for_each(|edge| line(f, "from", &self.source(edge)))?;
        line(f, "columns", &joined(output.columns.iter().map(|(name, ty)| format!("{name} {ty}")), ", "))?;
        let name = |at: usize| {
            output.columns.get(at).map_or_else(|| self.show(edge, &edge.columns[at]), |(name, _)| name.clone())
        };
        match &output.order {
            Order::Windows(keys) => line(f, "order", &format!("window, {}", order(keys, name))),
            Order::Packets { .. } => line(f, "order", "as the packets came"),
        }
    }
}
