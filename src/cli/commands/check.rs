//! `wireql check`, which is all that `run` verifies before it opens anything.

use std::collections::BTreeSet;

use tracing::warn;

use crate::capture::{ANY, Device, Identity};
use crate::cli::config::Options;
use crate::cli::setup::{actions, queries, service, settings, source};
use crate::cli::{Failure, print};
use crate::exec::PacketNeeds;
use crate::log::suppressed;
use crate::packet::schema::field;
use crate::packet::{FIELDS, Source};
use crate::runtime::{Partitioning, Settings};
use crate::sql::physical::Plan;

pub struct Checked {
    pub plan: Plan,
    pub settings: Settings,
}

pub fn check(options: &Options) -> Result<(), Failure> {
    let plan = checked(options)?.plan;
    service::check_secrets(options)?;
    if options.read.is_empty() && !options.is_live() && options.duration.is_none() && options.count.is_none() {
        for name in BTreeSet::from_iter(plan.stages.iter().filter(|stage| stage.needs_end()).map(|stage| &stage.query))
        {
            warn!("{name} has no window, so it needs a file, --duration or --count");
        }
    }
    let devices = Device::all();
    for name in options.interface.iter().filter(|name| *name != ANY && devices.iter().all(|own| own.name != **name)) {
        warn!("there is no interface named {name} now; `wireql doctor` lists them");
    }
    // A reload reads them as the user, and so does the systemd unit from the start.
    match options.user.as_deref().filter(|_| options.is_live()).map(|name| (name, Identity::of(name))) {
        Some((_, Ok(identity))) if identity.assume(&[]).is_ok() => drop(suppressed(|| queries::compile(options))?),
        Some((name, Err(error))) => warn!("cannot run as --user {name}: {error}"),
        _ => {}
    }
    let names: Vec<&str> =
        plan.outputs.iter().filter(|output| output.sustains.is_none()).map(|output| output.name.as_str()).collect();
    print(format_args!("ok: the queries give {}\n", names.join(", ")))
}

pub fn checked(options: &Options) -> Result<Checked, Failure> {
    source::check(options)?;
    service::check(options)?;
    actions::errands(options)?;
    let plan = queries::compile(options)?;
    let settings = settings::settings(options)?;
    // `SELECT *` has them all, and is no sign of a forgotten flag.
    let used = PacketNeeds::of(&plan).columns;
    if let Some(&at) = used.range(field::OF_TUNNELS).next().filter(|_| !options.decap && used.len() < FIELDS.len()) {
        warn!("without --decap, `{}` is always NULL", FIELDS[at].name);
    }
    if !options.syslog.is_empty()
        && plan.tier != crate::sql::physical::Role::Sensor
        && plan.outputs.iter().all(|output| output.severity.is_none())
    {
        warn!("--syslog sends alerts and not rows, and the queries have no ALERT");
    }
    if (options.rotate_size.is_some() || options.rotate_every.is_some())
        && options.output.is_none()
        && options.events.is_none()
    {
        warn!("only the files of --output and --events are rotated, and there is neither");
    }
    match (options.receives_flows(), plan.reads(Source::Flows)) {
        (false, _) if options.is_live() && plan.names_flows() => warn!("live, FLOW has rows only with --flows"),
        (true, false) => warn!("--flows is for FLOW and TRAFFIC, and the queries read neither"),
        _ => {}
    }
    if options.is_live() && plan.reassembles() && settings.partitioning == Partitioning::RoundRobin {
        return Err(Failure::usage("--partitioning round-robin would part the segments of a DNS, TLS or HTTP message"));
    }
    Ok(Checked { plan, settings })
}
