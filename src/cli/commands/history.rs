//! `wireql history`, which describes the stores of a history, and `wireql alerts history`, which lists its events.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;

use super::run;
use crate::cli::arguments::AlertHistoryArguments;
use crate::cli::config::{self, Options};
use crate::cli::failure::Failure;
use crate::cli::setup::history::history_failure;
use crate::cli::stdout::print;
use crate::history::{Gap, IntervalSet, StoreSnapshot, list_stores};
use crate::sink::append;
use crate::sql::physical::StoreSpec;
use crate::types::plural;
use crate::types::time::{Interval, format_duration, timestamp};

/// The column that names each event, in the order of [`StoreSpec::EVENT_STORES`], and the word for such an event.
const EVENT_NAMES: [(&str, &str); 3] = [("alert", "alert"), ("kind", "incident"), ("method", "mitigation")];

fn directory(options: &Options) -> Result<&Path, Failure> {
    options.history.as_deref().ok_or_else(|| Failure::usage("name the history with --history DIRECTORY or -c FILE"))
}

pub fn describe_stores(history: Option<PathBuf>, config: Option<PathBuf>) -> Result<(), Failure> {
    let options = config::load(Options { history, config, ..Options::default() })?;
    let root = directory(&options)?;
    let failure = |error| history_failure(root, error);
    let span = |times: Interval| format!("{:.0} to {:.0}", timestamp(times.from), timestamp(times.to));
    let mut text = String::new();
    for (name, _) in list_stores(root).map_err(failure)? {
        let StoreSnapshot { manifest, files } =
            StoreSnapshot::open(&root.join(&name), Interval::ALWAYS).map_err(failure)?;
        let (count, size) = (plural(files.len() as u64, "file"), HumanBytes(files.iter().map(|file| file.bytes).sum()));
        let covered = manifest.covered.hull().map_or("nothing yet".into(), span);
        append!(&mut text, "{name}: {covered}, {size} in {count}, kept for {}\n", format_duration(manifest.keep_ns));
        let columns: Vec<String> =
            manifest.columns.iter().map(|column| format!("{} {}", column.name, column.ty)).collect();
        append!(&mut text, "  columns      {}\n", columns.join(", "));
        for Gap { times, reason } in manifest.gaps() {
            append!(&mut text, "  gap          {}: {reason}\n", span(times));
        }
        let mut by_label = BTreeMap::<&str, IntervalSet>::new();
        for inexact in &manifest.inexact {
            let label = if inexact.folded_columns.is_empty() { inexact.quality.name() } else { "folded" };
            by_label.entry(label).or_default().insert(inexact.times);
        }
        for (label, times) in by_label {
            let hull = times.hull().unwrap_or_default();
            append!(
                &mut text,
                "  {label:<12} {} of the time from {}\n",
                format_duration(times.overlap_ns(hull)),
                span(hull)
            );
        }
    }
    print(if text.is_empty() { "nothing has been stored\n" } else { &text })
}

/// Lists the stored events by running a query over their stores. `service` has the options of the config file.
pub fn list_events(arguments: AlertHistoryArguments, service: &Options) -> Result<(), Failure> {
    let AlertHistoryArguments { history, since, until, format } = arguments;
    let history = history.or(service.history.clone());
    let options = Options { history, since, until, format, quiet: true, ..Options::default() };
    let root = directory(&options)?;
    let stores = list_stores(root).map_err(|error| history_failure(root, error))?;
    let selects: Vec<String> = std::iter::zip(StoreSpec::EVENT_STORES, EVENT_NAMES)
        .filter(|(store, _)| stores.iter().any(|(name, _)| name == store))
        .map(|(store, (name, kind))| {
            format!("SELECT timestamp, '{kind}' AS type, {name} AS name, state, id, target, message FROM {store}")
        })
        .collect();
    if selects.is_empty() {
        return Err(history_failure(root, "no run with alerts has written there"));
    }
    run::run(&Options {
        query_text: Some(format!("QUERY history: SELECT * FROM ({}) ORDER BY timestamp", selects.join(" UNION ALL "))),
        ..options
    })
}
