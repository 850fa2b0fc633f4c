//! `wireql tune`: measures the peak rates of calm traffic, and writes limits above them as a `customers` table.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Write};

use ipnet::IpNet;
use serde_json::{Deserializer, Map, Value};
use tempfile::NamedTempFile;
use tracing::{info, warn};

use super::run;
use crate::cli::config::{self, FormatName, Options, Period};
use crate::cli::failure::Failure;
use crate::cli::setup::queries;
use crate::log;
use crate::sink::OutputFormat;
use crate::sql::lookup::PrefixTable;
use crate::types::time::{SECOND, format_duration};
use crate::types::{address, plural};

const QUERIES: &str = include_str!("tune.gsql");
const DEFAULT_LIVE_DURATION: Period = Period { ns: 600 * SECOND };
/// The columns of the table, each with the lowest limit that is suggested. A host that happened to be idle needs room too.
const LIMITS: [(&str, f64); 9] = [
    ("max_pps", 20_000.0),
    ("max_mbps", 200.0),
    ("max_syn_pps", 1000.0),
    ("max_icmp_pps", 1000.0),
    ("max_fragment_pps", 1000.0),
    ("max_reflection_mbps", 20.0),
    ("max_subnet_pps", 50_000.0),
    ("max_out_pps", 20_000.0),
    ("max_out_mbps", 200.0),
];
const SUBNET_LIMIT: usize = 6;

/// A row of the table, with the peak for each of [`LIMITS`].
#[derive(Default)]
struct CustomerPeaks {
    name: String,
    is_excluded: bool,
    /// `None` if the customer had no traffic.
    peaks: Option<[f64; LIMITS.len()]>,
}

pub fn tune(margin: f64, flags: Options) -> Result<(), Failure> {
    if !(1.0..=1000.0).contains(&margin) {
        return Err(Failure::usage("--margin is a factor from 1 to 1000"));
    }
    let (destination, params) = (flags.output.clone(), flags.param.clone());
    let rows_file = NamedTempFile::new().map_err(Failure::runtime)?;
    let options =
        Options { param: params, output: Some(rows_file.path().into()), ..measuring_options(config::load(flags)?) };
    if !options.table.iter().any(|table| table.has_name("home")) {
        return Err(Failure::usage(
            "list your own prefixes with --table home=FILE, so that only their hosts are measured",
        ));
    }
    let resolved_destination = destination.as_ref().and_then(|path| path.canonicalize().ok());
    if options
        .table
        .iter()
        .any(|table| fs::canonicalize(&table.value).is_ok_and(|path| Some(path) == resolved_destination))
    {
        return Err(Failure::usage(
            "-o names a table that is being read, whose other columns would be lost; name a new file",
        ));
    }
    let customers = log::suppressed(|| queries::compile(&options))?.routing.customers.clone();
    if let Some(duration) = options.duration.filter(|_| options.is_live()) {
        info!("measuring for {}; interrupt to finish sooner", format_duration(duration.ns));
    }
    run::run(&options)?;

    let rows = Deserializer::from_reader(BufReader::new(rows_file.as_file())).into_iter();
    let table = collect_peaks(rows.collect::<Result<Vec<_>, _>>().map_err(Failure::runtime)?, customers.as_ref());
    if table.values().all(|row| row.peaks.is_none()) {
        return Err(Failure::runtime("there was less than a second of traffic to or from the prefixes in `home`"));
    }
    let result = match &destination {
        Some(path) => File::create(path).and_then(|file| write_table(file, &table, margin)),
        None => write_table(io::stdout(), &table, margin),
    };
    result.map_err(|error| Failure::runtime(format_args!("cannot write the table: {error}")))?;
    if !options.quiet {
        info!("suggested limits for {}, at {margin} times their peaks", plural(table.len() as u64, "network"));
    }
    Ok(())
}

/// Keeps only the options that describe the traffic.
fn measuring_options(options: Options) -> Options {
    let options = options.without_destinations();
    let duration = options.duration.or((options.is_live() && options.count.is_none()).then_some(DEFAULT_LIVE_DURATION));
    Options {
        query_text: Some(QUERIES.into()),
        table: options
            .table
            .into_iter()
            .filter(|table| table.has_name("home") || table.has_name("customers"))
            .collect(),
        format: Some(FormatName(OutputFormat::JsonLines)),
        duration,
        models: None,
        ..options
    }
}

/// Gives each customer the peaks of its busiest hosts. A host that belongs to no customer counts towards its subnet.
fn collect_peaks(rows: Vec<Map<String, Value>>, customers: Option<&PrefixTable>) -> BTreeMap<IpNet, CustomerPeaks> {
    let mut table: BTreeMap<IpNet, CustomerPeaks> = BTreeMap::new();
    for (customers, row) in customers.iter().flat_map(|customers| (0..customers.len()).map(move |row| (customers, row)))
    {
        let (name, is_excluded) = (customers.name(row).unwrap_or_default(), customers.is_excluded(row));
        let peaks = CustomerPeaks { name, is_excluded, peaks: None };
        table.extend(customers.prefix(row).map(|prefix| (prefix, peaks)));
    }
    if rows.iter().any(|row| row.get("quality").is_some_and(|quality| quality == "lower_bound")) {
        warn!("some packets were missed, so the peaks may be too low");
    }
    if let Some(row) = rows.iter().find(|row| row.contains_key("left_out_minutes")) {
        let [minutes, pps] = ["left_out_minutes", "pps"].map(|column| row[column].as_f64().unwrap_or(0.0));
        let [host, minute] = ["host", "minute"].map(|column| row[column].as_str().unwrap_or_default());
        warn!(
            "left out {} far above a host's usual rate; the highest was {pps} packets a second, for {host} at {minute}",
            plural(minutes as u64, "minute")
        );
    }
    let subnet_of = |target: IpNet| address::subnet(target, 24, 48);
    let mut subnet_peaks: BTreeMap<IpNet, f64> = BTreeMap::new();
    for row in &rows {
        let Some(target) = row.get("target").and_then(Value::as_str).and_then(address::parse_network) else { continue };
        let measured = LIMITS.map(|(column, _)| row.get(column).and_then(Value::as_f64).unwrap_or(0.0));
        subnet_peaks.extend((measured[SUBNET_LIMIT] > 0.0).then(|| (subnet_of(target), measured[SUBNET_LIMIT])));
        let own_prefix = customers.and_then(|customers| customers.prefix(customers.find(target.addr())?));
        let peaks = table.entry(own_prefix.unwrap_or(subnet_of(target))).or_default().peaks.get_or_insert_default();
        *peaks = std::array::from_fn(|index| peaks[index].max(measured[index]));
    }
    // A subnet takes its limit from the row of its first address, but each customer in it gets the same.
    for (prefix, peaks) in table.iter_mut().filter_map(|(prefix, row)| Some((prefix, row.peaks.as_mut()?))) {
        peaks[SUBNET_LIMIT] = peaks[SUBNET_LIMIT].max(subnet_peaks.get(&subnet_of(*prefix)).copied().unwrap_or(0.0));
    }
    table
}

/// Rounds a positive number up to two significant digits.
fn round_up(value: f64) -> f64 {
    let unit = 10f64.powf(value.log10().floor() - 1.0);
    (value / unit).ceil() * unit
}

/// A customer without traffic keeps its row, with empty cells, so that the default limits apply.
fn write_table(destination: impl Write, table: &BTreeMap<IpNet, CustomerPeaks>, margin: f64) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(destination);
    writer.write_record(["prefix", "name"].into_iter().chain(LIMITS.map(|(column, _)| column)))?;
    for (prefix, CustomerPeaks { name, is_excluded, peaks }) in table {
        let mark = if *is_excluded { "!" } else { "" };
        let limit =
            |index: usize| peaks.map(|peaks| format!("{:.0}", round_up((margin * peaks[index]).max(LIMITS[index].1))));
        let limits = (0..LIMITS.len()).map(|index| limit(index).unwrap_or_default());
        writer.write_record([format!("{mark}{prefix}"), name.clone()].into_iter().chain(limits))?;
    }
    writer.flush()
}
