//! `wireql check`, which is all that `run` verifies before it opens anything.

use std::sync::Arc;

use super::options::Options;
use super::{Failure, machine, print, queries};
use crate::capture::Filter;
use crate::output::say;
use crate::plan::Plan;
use crate::runtime::Settings;

pub struct Checked {
    pub plan: Plan,
    pub settings: Settings,
    pub filter: Option<Arc<Filter>>,
}

pub fn check(options: &Options) -> Result<(), Failure> {
    let plan = checked(options)?.plan;
    let names: Vec<&str> = plan.outputs.iter().map(|output| output.name.as_str()).collect();
    print(format_args!("ok: the queries give {}\n", names.join(", ")))
}

pub fn checked(options: &Options) -> Result<Checked, Failure> {
    if options.is_live() && !options.read.is_empty() {
        return Err(Failure::usage("packets come from a file (-r) or from interfaces (-i), not both"));
    }
    if options.read.len() > 1 {
        return Err(Failure::usage(
            "-r takes one file; join several on the way in, as in `mergecap -w - FILES | wireql ... -r -`",
        ));
    }
    if let Some((_, name)) =
        options.interface.iter().enumerate().find(|(at, name)| options.interface[..*at].contains(name))
    {
        return Err(Failure::usage(format_args!("-i {name} is given twice, which would count its packets twice")));
    }
    let plan = queries::compile(options)?;
    let settings = machine::settings(options)?;
    let compile =
        |text: &str| Filter::compile(text).map_err(|error| Failure::usage(format_args!("--filter `{text}`: {error}")));
    let filter = options.filter.as_deref().map(compile).transpose()?.map(Arc::new);
    if !options.syslog.is_empty() && plan.outputs.iter().all(|output| output.severity.is_none()) {
        say("warning: --syslog sends only alerts, and the queries have no ALERT");
    }
    Ok(Checked { plan, settings, filter })
}
