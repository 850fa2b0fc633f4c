//! The options. One definition serves both the flags and the keys of the settings file.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use serde::Deserialize;

use super::config::{list, params};
use super::values::{
    Assignment, BackendName, Bounded, Cores, FacilityName, FormatName, Lateness, PartitioningName, Period, Rate, Size,
    Url,
};

const SOURCE: &str = "Packets";
const OUTPUT: &str = "Rows and alerts";
const LOAD: &str = "Load";
const TUNING: &str = "Tuning, which never changes an answer";

#[derive(Clone, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    #[arg(skip)]
    #[serde(deserialize_with = "list")]
    pub queries: Vec<String>,

    /// The text of `wireql query`, which stands in for any query files.
    #[arg(skip)]
    #[serde(skip)]
    pub text: Option<String>,

    /// The messages that a case of `wireql test` must give.
    #[arg(skip)]
    pub expect: Option<Vec<super::test::Fields>>,

    #[arg(skip)]
    #[serde(skip)]
    pub prints_nothing: bool,

    /// Take settings from this TOML file; a flag wins over its key
    #[arg(short, long, value_name = "FILE")]
    #[serde(skip)]
    pub config: Option<PathBuf>,

    /// Set a PARAM of the queries; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    #[serde(deserialize_with = "params")]
    pub param: Vec<Assignment>,

    /// Read a TABLE of the queries from this file; may be repeated
    #[arg(long, value_name = "NAME=FILE")]
    #[serde(deserialize_with = "params")]
    pub table: Vec<Assignment>,

    /// Take asn(), as_name() and country() from this MaxMind-format file; may be repeated
    #[arg(long, value_name = "FILE")]
    #[serde(deserialize_with = "list")]
    pub geoip: Vec<PathBuf>,

    /// Read this capture or folder of captures; `-` is standard input; repeat it to merge by time
    #[arg(short, long, value_name = "FILE", help_heading = SOURCE)]
    #[serde(deserialize_with = "list")]
    pub read: Vec<PathBuf>,

    /// Capture on this interface, or on `any`; may be repeated
    #[arg(short, long, value_name = "NAME", help_heading = SOURCE)]
    #[serde(deserialize_with = "list")]
    pub interface: Vec<String>,

    /// Keep only the packets that match this tcpdump filter
    #[arg(long, value_name = "EXPR", help_heading = SOURCE)]
    pub filter: Option<String>,

    /// Live, have the kernel turn away packets that no query wants; they are then not counted as seen
    #[arg(long, help_heading = SOURCE)]
    pub prefilter: bool,

    /// Take addresses, protocols and ports from inside tunnels
    #[arg(long, help_heading = SOURCE)]
    pub decap: bool,

    /// Drop the copies that a mirror port makes of a packet
    #[arg(long, help_heading = SOURCE)]
    pub dedup: bool,

    /// How soon after a packet its copies come; implies --dedup [default: 10ms]
    #[arg(long, value_name = "TIME", help_heading = SOURCE)]
    pub dedup_window: Option<Period>,

    /// The mirror passes on 1 packet in N, so scale counts and sums by N
    #[arg(long, value_name = "N", help_heading = SOURCE)]
    pub mirror_sampling: Option<Bounded<1, 65_536>>,

    /// Stop after this long, as in 30s; on a file, in capture time
    #[arg(long, value_name = "TIME", help_heading = SOURCE)]
    pub duration: Option<Period>,

    /// Stop after this many packets
    #[arg(long, value_name = "N", help_heading = SOURCE)]
    pub count: Option<Bounded<1, { i64::MAX as u64 }>>,

    /// How far behind a packet may be and still count, or `all` on a file [default: 2s]
    #[arg(long, value_name = "TIME", help_heading = SOURCE)]
    pub lateness: Option<Lateness>,

    /// How to capture: auto, af_packet, libpcap, or af_xdp, which takes the frames from the host [default: auto]
    #[arg(long, value_name = "METHOD", help_heading = SOURCE)]
    pub capture: Option<BackendName>,

    /// Whether to capture frames addressed to other hosts [default: true]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), help_heading = SOURCE)]
    pub promiscuous: Option<bool>,

    /// Print this query's rows; may be repeated [default: those that no query reads]
    #[arg(long, value_name = "NAME", help_heading = OUTPUT)]
    #[serde(deserialize_with = "list")]
    pub select: Vec<String>,

    /// table, csv or jsonl [default: table on a terminal, otherwise jsonl]
    #[arg(long, value_name = "FORMAT", help_heading = OUTPUT)]
    pub format: Option<FormatName>,

    /// Save the packets that a selection matches, as pcapng; `-` is standard output
    #[arg(short, long, value_name = "FILE", help_heading = OUTPUT)]
    pub write: Option<PathBuf>,

    /// Send alerts to udp://, tcp:// or tls://HOST:PORT, or unix:///dev/log; may be repeated
    #[arg(long, value_name = "URL", help_heading = OUTPUT)]
    #[serde(deserialize_with = "list")]
    pub syslog: Vec<Url>,

    /// How much may wait for each syslog receiver [default: 32MiB]
    #[arg(long, value_name = "SIZE", help_heading = OUTPUT)]
    pub spool: Option<Size<{ 256 << 10 }, { 4 << 30 }>>,

    /// The alerts' syslog facility [default: local0]
    #[arg(long, value_name = "NAME", help_heading = OUTPUT)]
    pub syslog_facility: Option<FacilityName>,

    /// The enterprise number in the alerts' SD-ID [default: 32473, the one for examples]
    #[arg(long, value_name = "N", help_heading = OUTPUT)]
    pub syslog_enterprise: Option<Bounded<1, { u32::MAX as u64 }>>,

    /// Append each alert message to this file, as a line of JSON
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub events: Option<PathBuf>,

    /// Keep a live run's open alerts and unsent messages in this folder, so that they outlast a restart
    #[arg(long, value_name = "FOLDER", help_heading = OUTPUT)]
    pub state: Option<PathBuf>,

    /// Write the counters to this file as JSON on exit
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub stats: Option<PathBuf>,

    /// Leave out the summary; warnings and errors still show
    #[arg(short, long, help_heading = OUTPUT)]
    pub quiet: bool,

    /// The number of workers [default: one for each core]
    #[arg(long, value_name = "N", help_heading = LOAD)]
    pub threads: Option<Bounded<1, 256>>,

    /// The cores to pin the workers to, as in 2,4-7 [default: all that the process may use]
    #[arg(long, value_name = "LIST", help_heading = LOAD)]
    pub cores: Option<Cores>,

    /// Sample above this many packets a second, or bits, as in 50000 or 2Gbps
    #[arg(long, value_name = "RATE", help_heading = LOAD)]
    pub budget: Option<Rate>,

    /// Whether to shed when the workers cannot keep up with an interface [default: true]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), help_heading = LOAD)]
    pub shed: Option<bool>,

    /// The limit on query state, as in 512MiB, within which the heavy keys are kept [default: half the memory]
    #[arg(long, value_name = "SIZE", help_heading = LOAD)]
    pub memory: Option<Size<{ 1 << 20 }, { usize::MAX >> 1 }>>,

    /// The key of the hashes that sample and partition [default: 0 on a file, random live]
    #[arg(long, value_name = "N", help_heading = LOAD)]
    pub seed: Option<Bounded<0, { u64::MAX }>>,

    /// How packets are spread over the workers: auto, key, partial-key or round-robin [default: auto]
    #[arg(long, value_name = "WAY", help_heading = TUNING)]
    pub partitioning: Option<PartitioningName>,

    /// The size of each worker's capture ring in the kernel [default: 32MiB]
    #[arg(long, value_name = "SIZE", help_heading = TUNING)]
    pub buffer: Option<Size<{ 512 << 10 }, { 2 << 30 }>>,

    /// The rows in a batch [default: 4096, or fewer under a small --memory]
    #[arg(long, value_name = "N", help_heading = TUNING)]
    pub batch_size: Option<Bounded<1, 65_536>>,

    /// The groups that a worker's partial table holds before it evicts [default: 262144]
    #[arg(long, value_name = "N", help_heading = TUNING)]
    pub table_size: Option<Bounded<1, { 1 << 30 }>>,

    /// How much of a file a worker reads at once [default: 256KiB for each worker, up to 1MiB]
    #[arg(long, value_name = "SIZE", help_heading = TUNING)]
    pub chunk_size: Option<Size<64, { 16 << 20 }>>,
}

impl Options {
    /// These options, with those of the settings file wherever no flag was given.
    pub fn over(self, mut file: Options) -> Options {
        fn or<T>(flag: Vec<T>, key: Vec<T>) -> Vec<T> {
            if flag.is_empty() { key } else { flag }
        }
        if !self.read.is_empty() || !self.interface.is_empty() {
            // A source on the command line replaces the file's, whichever kind each is.
            (file.read, file.interface) = Default::default();
        }
        Options {
            queries: or(self.queries, file.queries),
            text: self.text,
            expect: file.expect,
            prints_nothing: self.prints_nothing,
            config: self.config,
            param: file.param.into_iter().chain(self.param).collect(),
            table: file.table.into_iter().chain(self.table).collect(),
            geoip: or(self.geoip, file.geoip),
            read: or(self.read, file.read),
            interface: or(self.interface, file.interface),
            filter: self.filter.or(file.filter),
            prefilter: self.prefilter || file.prefilter,
            decap: self.decap || file.decap,
            dedup: self.dedup || file.dedup,
            dedup_window: self.dedup_window.or(file.dedup_window),
            mirror_sampling: self.mirror_sampling.or(file.mirror_sampling),
            write: self.write.or(file.write),
            duration: self.duration.or(file.duration),
            count: self.count.or(file.count),
            lateness: self.lateness.or(file.lateness),
            capture: self.capture.or(file.capture),
            promiscuous: self.promiscuous.or(file.promiscuous),
            select: or(self.select, file.select),
            format: self.format.or(file.format),
            syslog: or(self.syslog, file.syslog),
            spool: self.spool.or(file.spool),
            syslog_facility: self.syslog_facility.or(file.syslog_facility),
            syslog_enterprise: self.syslog_enterprise.or(file.syslog_enterprise),
            events: self.events.or(file.events),
            state: self.state.or(file.state),
            stats: self.stats.or(file.stats),
            quiet: self.quiet || file.quiet,
            threads: self.threads.or(file.threads),
            cores: self.cores.or(file.cores),
            budget: self.budget.or(file.budget),
            shed: self.shed.or(file.shed),
            memory: self.memory.or(file.memory),
            seed: self.seed.or(file.seed),
            partitioning: self.partitioning.or(file.partitioning),
            buffer: self.buffer.or(file.buffer),
            batch_size: self.batch_size.or(file.batch_size),
            table_size: self.table_size.or(file.table_size),
            chunk_size: self.chunk_size.or(file.chunk_size),
        }
    }

    /// Whether standard output takes packets in place of rows.
    pub fn writes_to_stdout(&self) -> bool {
        self.write.as_ref().is_some_and(|path| path == "-")
    }

    pub fn is_live(&self) -> bool {
        !self.interface.is_empty()
    }
}
