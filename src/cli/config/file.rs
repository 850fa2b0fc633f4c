//! Reads the TOML settings file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tracing::warn;

use super::options::Options;
use super::values::{Assignment, Url};
use crate::cli::{Failure, shipped, text_file};
use crate::sql::parser::{Diagnostic, SourceText, Span};

/// The settings that a reload takes anew.
const RELOADED: [&str; 3] = ["queries", "param", "table"];

/// Fills in the options that the flags leave open from the file that `--config` names.
pub fn complete(flags: Options) -> Result<Options, Failure> {
    let Some(path) = &flags.config else { return Ok(flags) };
    let source = text_file::read(path)?;
    let mut fixed: toml::Table = toml::from_str(&source.text).unwrap_or_default();
    fixed.retain(|key, _| !RELOADED.contains(&key));
    let mut file: Options = toml::from_str(&source.text).map_err(|error| explain(&error, source))?;
    let known = <Options as clap::Args>::augment_args(clap::Command::new(""));
    let is_setting = |name: &&String| known.get_arguments().any(|flag| flag.get_long() == Some(name));
    // That is the last heading of the packaged file, so whatever is appended lands under it.
    if let Some(name) = file.program.iter().map(|program| &program.0.0).find(is_setting) {
        return Err(Failure::usage(format_args!(
            "{}: `{name}` is a setting, but stands under [program]; move it above the first heading",
            path.display()
        )));
    }

    // A service has no working folder worth the name, so paths are taken from the file's own.
    let folder = path.parent().unwrap_or(Path::new(""));
    let anchor = |path: &mut PathBuf| *path = folder.join(&path);
    file.read
        .iter_mut()
        .chain(&mut file.write)
        .filter(|path| *path != Path::new("-"))
        .chain(&mut file.stats)
        .chain(&mut file.events)
        .chain(&mut file.state)
        .chain(&mut file.geoip)
        .chain(
            [
                &mut file.output,
                &mut file.captures,
                &mut file.never_act_on,
                &mut file.webhook_ca,
                &mut file.token_file,
                &mut file.tls_cert,
                &mut file.tls_key,
                &mut file.nats_credentials,
                &mut file.nats_ca,
                &mut file.nats_cert,
                &mut file.nats_key,
            ]
            .into_iter()
            .flatten(),
        )
        .chain(
            file.syslog
                .iter_mut()
                .flat_map(|Url(receiver)| [&mut receiver.ca, &mut receiver.cert, &mut receiver.key])
                .flatten(),
        )
        .for_each(anchor);
    let tables = file.table.iter_mut().map(|Assignment((_, path))| path);
    for path in file.queries.iter_mut().filter(|query| shipped::sources(query).is_empty()).chain(tables) {
        *path = folder.join(&path).to_string_lossy().into_owned();
    }
    for Assignment((_, command)) in
        file.program.iter_mut().filter(|program| program.0.1.starts_with("./") || program.0.1.starts_with("../"))
    {
        let folder = std::path::absolute(path).unwrap_or_default().with_file_name("");
        command.insert_str(0, &shlex::try_quote(&folder.to_string_lossy()).unwrap_or_default());
    }
    Ok(Options { origin: Some((flags.clone(), fixed).into()), ..flags.over(file) })
}

/// The options of a reload. A file that only the user who started the run could read changes nothing.
pub fn reread(options: &Options) -> Result<Options, Failure> {
    let Some(((flags, fixed), path)) = options.origin.as_deref().zip(options.config.as_ref()) else {
        return Ok(options.clone());
    };
    if let Err(error) = std::fs::File::open(path) {
        warn!("cannot read {} again, so its settings stay as they were: {error}", path.display());
        return Ok(options.clone());
    }
    let Options { queries, param, table, origin, .. } = complete(flags.clone())?;
    let now = origin.map(|origin| origin.1).unwrap_or_default();
    let keys = BTreeSet::from_iter(fixed.keys().chain(now.keys()).map(String::as_str));
    let changed = Vec::from_iter(keys.into_iter().filter(|key| fixed.get(*key) != now.get(*key)));
    if !changed.is_empty() {
        warn!("only a restart applies the change to {} in {}", changed.join(", "), path.display());
    }
    Ok(Options { queries, param, table, ..options.clone() })
}

fn explain(error: &toml::de::Error, source: SourceText) -> Failure {
    let range = error.span().filter(|range| source.text.get(range.clone()).is_some()).unwrap_or(0..0);
    let span = Span { source: 0, start: range.start, end: range.end };
    let diagnostic =
        match error.message().strip_prefix("unknown field `").and_then(|rest| rest.split_once("`, expected")) {
            Some((key, known)) => {
                let keys = known.split('`').skip(1).step_by(2);
                Diagnostic::at(span, format!("no setting is named `{key}`"))
                    .help("each setting has the name of its flag; `wireql run --help` lists them")
                    .suggest(key, keys)
            }
            None => Diagnostic::at(span, error.message()),
        };
    Failure::in_text(&diagnostic, &[source])
}
