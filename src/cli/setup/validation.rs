//! Checks the options and the queries before a run opens any input or output.

use tracing::warn;

use super::{actions, history, mitigation, queries, routing, service, settings, source};
use crate::cli::config::Options;
use crate::cli::failure::Failure;
use crate::dataset::Dataset;
use crate::exec::PacketNeeds;
use crate::packet::schema::field;
use crate::packet::{FIELDS, Source};
use crate::runtime::{Partitioning, Settings};
use crate::sql::physical::{Output, Plan, Role};

/// The compiled queries and the runtime's settings, for options that have passed validation.
pub struct ValidatedRun {
    pub plan: Plan,
    pub settings: Settings,
    /// The stores or files that the run reads. The list is empty in a run over packets.
    pub datasets: Vec<Dataset>,
}

/// Rejects invalid options and queries, and warns about those that are valid but probably a mistake.
pub fn validate(options: &Options) -> Result<ValidatedRun, Failure> {
    source::validate(options)?;
    service::validate(options)?;
    super::sinks::check_registered_sinks(options)?;
    actions::notifiers(options)?;
    mitigation::policy(options)?;
    let mut datasets = history::open_datasets(options)?;
    history::validate(options, !datasets.is_empty())?;
    let plan = queries::compile_over(options, &datasets)?;
    if plan.has_stores() && !options.has_source() {
        // The run lacks the source from which its stores would be filled.
        datasets.clear();
    }
    if !datasets.is_empty() {
        let names = plan.outputs_without_input(|source| matches!(source, Source::File(_) | Source::Flows));
        if (1..plan.outputs.len()).contains(&names.len()) {
            warn!("stored rows have no packets, so these queries can never get a row: {}", names.join(", "));
        }
    }
    let settings =
        Settings { models: super::models::open_exchange(options, &plan)?, ..settings::from_options(options)? };

    warn_about_tunnel_fields(options, &plan);
    warn_about_unused_outputs(options, &plan);
    warn_about_flows(options, &plan);
    warn_about_missing_sources(options, &plan);
    if options.is_live() && plan.needs_reassembly() && settings.partitioning == Partitioning::RoundRobin {
        return Err(Failure::usage(
            "--partitioning round-robin would send the packets of a DNS, TLS, QUIC or HTTP message to different workers",
        ));
    }
    Ok(ValidatedRun { plan, settings, datasets })
}

/// Warns if a query uses a field that has a value only with `--decap`.
fn warn_about_tunnel_fields(options: &Options, plan: &Plan) {
    let used_columns = PacketNeeds::for_frames(plan).columns;
    // `SELECT *` uses every field, so it does not suggest that the user forgot the flag.
    let uses_every_field = used_columns.len() >= FIELDS.len() - field::NAMED_ONLY.len();
    if !options.decap
        && !uses_every_field
        && let Some(&column) = used_columns.range(field::TUNNEL_FIELDS).next()
    {
        warn!("without --decap, `{}` is always NULL", FIELDS[column].name);
    }
}

/// Warns about output options that have no effect.
fn warn_about_unused_outputs(options: &Options, plan: &Plan) {
    let has_alerts = plan.outputs.iter().any(|output| output.severity.is_some());
    if !options.syslog.is_empty() && plan.role != Role::Sensor && !has_alerts {
        warn!("--syslog sends alerts and not rows, and the queries have no ALERT");
    }
    let rotates = options.rotate_size.is_some() || options.rotate_every.is_some();
    if rotates && options.output.is_none() && options.events.is_none() {
        warn!("the rotation options have no effect without --output or --events");
    }
}

/// Returns the name of an alert that depends on flow records and has an action.
fn find_acting_alert_on_flows(plan: &Plan) -> Option<&str> {
    let acts_on_flows = |&(index, output): &(usize, &Output)| {
        routing::possible_receivers(plan, output).can_act() && plan.depends_on_flows(index)
    };
    plan.outputs.iter().enumerate().find(acts_on_flows).map(|(_, output)| output.name.as_str())
}

/// Warns if the run receives flow exports that no query reads, or if forged exports could trigger actions.
fn warn_about_flows(options: &Options, plan: &Plan) {
    if options.receives_flows() {
        if !plan.reads_exports() {
            warn!("--flows has no effect, because no query reads FLOW or TRAFFIC");
        }
        if options.flow_allow.is_empty()
            && let Some(alert) = find_acting_alert_on_flows(plan)
        {
            warn!(
                "anyone who can send a datagram to --flows can raise {alert} and trigger its actions; list your \
                 exporters with --flow-allow"
            );
        }
    }
}

/// Names the queries that read only streams for which a live run has no source. A capture file can hold any stream.
fn warn_about_missing_sources(options: &Options, plan: &Plan) {
    let has_packets = !options.interface.is_empty();
    if !options.is_live() || (has_packets && options.receives_flows()) {
        return;
    }
    let names =
        plan.outputs_without_input(|source| source == Source::Stats || source.is_exported() != has_packets).join(", ");
    match (names.is_empty(), has_packets) {
        (false, true) => {
            warn!("on a live capture, FLOW has rows only with --flows, so these queries can never get a row: {names}")
        }
        (false, false) => warn!(
            "without -i, there are only flow records and no packets, so these queries can never get a row: {names}"
        ),
        (true, true) if plan.reads_flow_stream() => warn!("on a live capture, FLOW has rows only with --flows"),
        (true, _) => {}
    }
}
