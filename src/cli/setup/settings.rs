//! Turns the options into the runtime's settings, with defaults that suit this machine.

use std::path::Path;
use std::sync::Arc;

use crate::capture::{Deduplicator, PcapFilter, Preprocessor};
use crate::cli::Failure;
use crate::cli::config::Options;
use crate::exec::MemoryPool;
use crate::packet::netflow;
use crate::runtime::{Settings, cores};
use crate::sql::physical::Role;
use crate::types::hash;
use crate::types::time::{DAY, END, SECOND};

const MAX_WORKERS: usize = 256;
const DEFAULT_LATENESS_NS: i64 = 2 * SECOND;
/// Waiting delays a live run's alerts, and costs a file only memory.
const LIVE_FLOW_TIMEOUT_NS: i64 = 60 * SECOND;
const FILE_FLOW_TIMEOUT_NS: i64 = 300 * SECOND;
const DEFAULT_BATCH_ROWS: usize = 4096;
/// Batches fill the rings and set the least size of a table, so under a small limit they are smaller.
const MEMORY_PER_BATCH_ROW: usize = 16 << 10;
const MIN_BATCH_ROWS: usize = 64;
const DEFAULT_TABLE_GROUPS: usize = 1 << 18;
/// A chunk should stay in a core's cache, and yet give each worker a whole batch.
const CHUNK_BYTES_PER_WORKER: usize = 256 << 10;
const MAX_CHUNK_BYTES: usize = 1 << 20;
/// What a chunk evicts from the partial tables waits until its end.
const MEMORY_PER_CHUNK_BYTE: usize = 64;
/// Assumed where the system does not say.
const FALLBACK_MEMORY_BYTES: usize = 4 << 30;

pub fn settings(options: &Options) -> Result<Settings, Failure> {
    let cores = worker_cores(options)?;
    let lateness_ns = options.lateness.as_ref().map_or(DEFAULT_LATENESS_NS, |lateness| lateness.0);
    if lateness_ns == END && options.is_live() {
        return Err(Failure::usage("--lateness all is for files: on an interface no window would ever close"));
    }
    let default_seed = if options.is_live() && options.tier == Role::Whole { hash::random_seed() } else { 0 };
    let memory = options.memory.as_ref().map_or_else(|| memory_bytes() / 2, |size| size.0);
    let default_batch_rows = (memory / cores.len() / MEMORY_PER_BATCH_ROW).clamp(MIN_BATCH_ROWS, DEFAULT_BATCH_ROWS);
    let default_chunk_bytes =
        (CHUNK_BYTES_PER_WORKER * cores.len()).min(MAX_CHUNK_BYTES).min(memory / MEMORY_PER_CHUNK_BYTE);
    let compile = |text: &str| {
        PcapFilter::compile(text).map_err(|error| Failure::usage(format_args!("--filter `{text}`: {error}")))
    };
    let filter = options.filter.as_deref().map(compile).transpose()?;
    let usual_timeout_ns = if options.is_live() { LIVE_FLOW_TIMEOUT_NS } else { FILE_FLOW_TIMEOUT_NS };
    let flow_rules = netflow::FlowSettings {
        allowed: options.flow_allow.iter().map(|allowed| allowed.0.clone()).collect(),
        rates: options.flow_sampling.iter().map(|rate| rate.0.clone()).collect(),
        ports: options.flows.iter().map(|address| address.0.port()).collect(),
        timeout_ns: options.flow_timeout.as_ref().map_or(usual_timeout_ns, |timeout| timeout.0),
        lateness_ns,
    };
    if flow_rules.timeout_ns > DAY {
        return Err(Failure::usage("--flow-timeout is at most 24h"));
    }
    Ok(Settings {
        flow_rules,
        receives_flows: options.receives_flows(),
        cores,
        intake: Arc::new(Preprocessor { filter, opens_tunnels: options.decap }),
        sensor: options
            .sensor
            .as_ref()
            .map(|name| name.0.clone())
            .or_else(|| (options.tier == Role::Sensor).then(host_name)),
        prefilters: options.prefilter,
        is_metered: options.listen.is_some(),
        has_pulse: options.listen.is_some() || options.has_pulse,
        dedup_ns: options
            .dedup_window
            .as_ref()
            .map(|period| period.0)
            .or(options.dedup.then_some(Deduplicator::USUAL_WINDOW_NS)),
        mirror_weight: options.mirror_sampling.as_ref().map_or(1, |n| n.0),
        lateness_ns,
        budget: options.budget.as_ref().map(|rate| rate.0),
        sheds: options.shed.unwrap_or(true),
        may_summarise: options.memory.is_some(),
        count: options.count.as_ref().map(|count| count.0),
        duration_ns: options.duration.as_ref().map(|period| period.0),
        seed: options.seed.as_ref().map_or(default_seed, |seed| seed.0),
        partitioning: options.partitioning.as_ref().map(|way| way.0).unwrap_or_default(),
        batch_rows: options.batch_size.as_ref().map_or(default_batch_rows, |rows| rows.0 as usize),
        table_groups: options.table_size.as_ref().map_or(DEFAULT_TABLE_GROUPS, |groups| groups.0 as usize),
        chunk_bytes: options.chunk_size.as_ref().map_or(default_chunk_bytes, |size| size.0),
        account: MemoryPool::new(memory),
    })
}

/// Its first label, as far as that can be a sensor's name.
fn host_name() -> String {
    let name = gethostname::gethostname().to_string_lossy().into_owned();
    name.chars().take_while(|own| own.is_ascii_alphanumeric() || matches!(own, '-' | '_')).take(64).collect()
}

/// Each worker's core. More workers than cores take them in turn.
fn worker_cores(options: &Options) -> Result<Vec<usize>, Failure> {
    let allowed = cores::allowed();
    let (cores, default_workers) = match &options.cores {
        Some(chosen) => (&chosen.0, chosen.0.len()),
        // A container may see every core and have a quota of only a few.
        None => (&allowed, std::thread::available_parallelism().map_or(1, usize::from).min(allowed.len())),
    };
    if let Some(core) = cores.iter().find(|core| !allowed.contains(core)) {
        let allowed: Vec<String> = allowed.iter().map(usize::to_string).collect();
        return Err(Failure::usage(format_args!(
            "--cores: this process cannot use core {core}; it may use {}",
            allowed.join(",")
        )));
    }
    let workers = options.threads.as_ref().map_or(default_workers.min(MAX_WORKERS), |threads| threads.0 as usize);
    Ok(cores.iter().copied().cycle().take(workers).collect())
}

/// The machine's memory, or the tightest limit of this process's control groups if that is less.
fn memory_bytes() -> usize {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let meminfo = read(Path::new("/proc/meminfo"));
    let total =
        meminfo.strip_prefix("MemTotal:").and_then(|rest| rest.split_whitespace().next()?.parse::<usize>().ok());
    let groups = read(Path::new("/proc/self/cgroup"));
    let own =
        Path::new("/sys/fs/cgroup").join(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
    let files = own
        .ancestors()
        .map(|group| group.join("memory.max"))
        .chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".into()]);
    files
        .filter_map(|file| read(&file).trim().parse().ok())
        .fold(total.map_or(FALLBACK_MEMORY_BYTES, |kib| kib << 10), usize::min)
}
