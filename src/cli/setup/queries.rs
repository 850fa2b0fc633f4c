//! Finds the query texts that the options name, and compiles them.

use std::path::{Path, PathBuf};

use tracing::warn;

use crate::cli::config::Options;
use crate::cli::{Failure, shipped, text_file};
use crate::sink::OutputFormat;
use crate::sql::parser::SourceText;
use crate::sql::physical::{ConnectionTracking, Plan, Role};
use crate::sql::{self, CompileOptions};

pub fn compile(options: &Options) -> Result<Plan, Failure> {
    let sources = sources(options)?;
    let actions: Vec<String> =
        options.webhook.iter().chain(&options.program).map(|action| action.0.0.clone()).collect();
    let request = CompileOptions {
        params: options.param.iter().map(|assignment| assignment.0.clone()).collect(),
        tables: options.table.iter().map(|assignment| assignment.0.clone()).collect(),
        geoip: options.geoip.clone(),
        select: options.select.clone(),
        sends_alerts: options.tier != Role::Whole
            || !options.syslog.is_empty()
            || options.events.is_some()
            || options.own_state().is_some()
            || options.captures.is_some()
            || options.listen.is_some()
            || options.dry_run
            || (options.acts() && !actions.is_empty()),
        saves_captures: options.captures_folder().is_some(),
        actions,
        acts: options.acts() && options.tier != Role::Sensor,
        tier: options.tier,
        split_by: options.split_by.clone().filter(|_| options.tier != Role::Whole),
        never_act_on: options.never_act_on.clone(),
        is_live: options.is_live() || options.tier == Role::Aggregator,
        tracking: tracking(options),
        is_question: false,
        saves_packets: options.write.is_some(),
        is_endless: options.is_live() && options.duration.is_none() && options.count.is_none(),
    };
    let mut plan = sql::compile(&sources, &request).map_err(|diagnostic| Failure::in_text(&diagnostic, &sources))?;
    plan.warnings.iter().filter(|_| options.tier != Role::Sensor).for_each(|warning| warn!("{warning}"));
    plan.outputs
        .iter_mut()
        .for_each(|output| output.is_printed &= !options.writes_to_stdout() && !options.prints_nothing);
    for rule in plan.outputs.iter_mut().filter_map(|output| output.life_cycle.as_mut()) {
        // The alert is raised where there are no packets.
        rule.captured_packets.take_if(|_| options.tier != Role::Whole);
    }
    let printed: Vec<&str> = plan.printed().map(|output| output.name.as_str()).collect();
    if printed.len() > 1 && options.format.as_ref().is_some_and(|format| format.0 == OutputFormat::Csv) {
        return Err(Failure::usage(format_args!(
            "CSV holds the rows of one query; choose with --select among {}",
            printed.join(", ")
        )));
    }
    Ok(plan)
}

pub fn tracking(options: &Options) -> ConnectionTracking {
    let usual = ConnectionTracking::default();
    ConnectionTracking {
        active_ns: options.conn_active.as_ref().map_or(usual.active_ns, |period| period.0),
        idle_ns: options.conn_idle.as_ref().map_or(usual.idle_ns, |period| period.0),
    }
}

fn sources(options: &Options) -> Result<Vec<SourceText>, Failure> {
    if let Some(text) = &options.text {
        return Ok(vec![SourceText { origin: "<query>".into(), stem: "query".into(), text: text.clone() }]);
    }
    if options.queries.is_empty() && options.listen.is_some() {
        // The console is worth having with no query of the user's.
        return Ok(shipped::sources("top_talkers"));
    } else if options.queries.is_empty() {
        return Err(Failure::usage("name a query file or a shipped set, as in `wireql run heavy_flows -r FILE`"));
    }
    let (mut sources, mut replaceable) = (Vec::new(), 0..0);
    for name in &options.queries {
        let path = Path::new(name);
        let built_in = shipped::sources(name);
        if !built_in.is_empty() {
            replaceable =
                if name == shipped::ALL { sources.len()..sources.len() + built_in.len() } else { replaceable };
            sources.extend(built_in);
        } else if path.is_dir() {
            sources.extend(
                files_in(path, "gsql")?.iter().map(|file| text_file::read(file)).collect::<Result<Vec<_>, _>>()?,
            );
        } else if path.try_exists().is_ok_and(|exists| !exists) {
            return Err(missing(name));
        } else {
            sources.push(text_file::read(path)?);
        }
    }
    // A file with the name of one of the detectors takes its place.
    let others = sources[..replaceable.start].iter().chain(&sources[replaceable.end..]);
    let replaced = Vec::from_iter(others.map(|source| source.stem.clone()));
    sources.extract_if(replaceable, |source| replaced.contains(&source.stem)).for_each(drop);
    Ok(sources)
}

/// Those with this ending, in order of name.
pub fn files_in(folder: &Path, ending: &str) -> Result<Vec<PathBuf>, Failure> {
    let entries =
        folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut files =
        entries.map_err(|error| Failure::usage(format_args!("cannot read {}: {error}", folder.display())))?;
    // Editors and archivers leave hidden companions with the same ending.
    let is_hidden = |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    files.retain(|file| {
        !is_hidden(file) && file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(ending))
    });
    if files.is_empty() {
        return Err(Failure::usage(format_args!("there is no .{ending} file in {}", folder.display())));
    }
    files.sort();
    Ok(files)
}

fn missing(name: &str) -> Failure {
    let hint = if name.trim_start().get(..7).is_some_and(|start| start.eq_ignore_ascii_case("select ")) {
        "to run a query's text, use `wireql query`".into()
    } else if Path::new(&format!("{name}.gsql")).exists() {
        format!("did you mean `{name}.gsql`?")
    } else {
        shipped::hint(name)
    };
    Failure::usage(format_args!("no query file or shipped set is named `{name}`; {hint}"))
}
