//! The options. One definition serves both the flags and the keys of the settings file.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use serde::Deserialize;

use super::deserialize::list;
use super::values::{
    Address, Addresses, Assignment, BackendName, Bounded, Cores, ExporterRate, FacilityName, FlowAddress, FormatName,
    Lateness, Name, PartitioningName, Period, Rate, Size, Url, params,
};
use crate::sql::physical::Role;

const SOURCE: &str = "Packets";
const FLOWS: &str = "Flow exports and connections";
const OUTPUT: &str = "Rows and alerts";
const ACTIONS: &str = "Actions, which a replay never takes";
const SERVICE: &str = "Service";
const CLUSTER: &str = "Many hosts, for `wireql sensor` and `wireql aggregate`";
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
    pub expect: Option<Vec<crate::cli::commands::Fields>>,

    #[arg(skip)]
    #[serde(skip)]
    pub prints_nothing: bool,

    /// For `wireql top`.
    #[arg(skip)]
    #[serde(skip)]
    pub has_pulse: bool,

    #[arg(skip)]
    #[serde(skip)]
    pub tier: Role,

    /// With a settings file: the flags alone, and those of its settings that a reload cannot change.
    #[arg(skip)]
    #[serde(skip)]
    pub origin: Option<Box<(Options, toml::Table)>>,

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

    /// Receive NetFlow, IPFIX and sFlow on this UDP port, or address and port; may be repeated
    #[arg(long, value_name = "ADDR", help_heading = FLOWS)]
    #[serde(deserialize_with = "list")]
    pub flows: Vec<FlowAddress>,

    /// The exporters' active timeout, for which windows wait [default: 1m, or 5m on a file]
    #[arg(long, value_name = "TIME", help_heading = FLOWS)]
    pub flow_timeout: Option<Lateness>,

    /// Take exports only from this address or prefix; may be repeated
    #[arg(long, value_name = "PREFIX", help_heading = FLOWS)]
    #[serde(deserialize_with = "list")]
    pub flow_allow: Vec<Addresses>,

    /// These exporters, or all, take 1 packet in N, whatever they say; may be repeated
    #[arg(long, value_name = "[PREFIX=]N", help_heading = FLOWS)]
    #[serde(deserialize_with = "list")]
    pub flow_sampling: Vec<ExporterRate>,

    /// How often a connection that goes on gives a row [default: 1m]
    #[arg(long, value_name = "TIME", help_heading = FLOWS)]
    pub conn_active: Option<Period>,

    /// The silence that ends an open TCP connection [default: 5m]
    #[arg(long, value_name = "TIME", help_heading = FLOWS)]
    pub conn_idle: Option<Period>,

    /// Print this query's rows; may be repeated [default: those that no query reads]
    #[arg(long, value_name = "NAME", help_heading = OUTPUT)]
    #[serde(deserialize_with = "list")]
    pub select: Vec<String>,

    /// table, csv or jsonl [default: table on a terminal, otherwise jsonl]
    #[arg(long, value_name = "FORMAT", help_heading = OUTPUT)]
    pub format: Option<FormatName>,

    /// Write the rows to this file, and not to standard output; a live run appends
    #[arg(short, long, value_name = "FILE", help_heading = OUTPUT)]
    pub output: Option<PathBuf>,

    /// Begin a new file of --output or --events at this size
    #[arg(long, value_name = "SIZE", help_heading = OUTPUT)]
    pub rotate_size: Option<Size<1024, { usize::MAX >> 1 }>>,

    /// Begin one at each multiple of this time, as in 1h
    #[arg(long, value_name = "TIME", help_heading = OUTPUT)]
    pub rotate_every: Option<Period>,

    /// How many older files of each to keep [default: 10]
    #[arg(long, value_name = "N", help_heading = OUTPUT)]
    pub rotate_keep: Option<Bounded<0, 1_000_000>>,

    /// Save the packets that a selection matches, as pcapng; `-` is standard output
    #[arg(short, long, value_name = "FILE", help_heading = OUTPUT)]
    pub write: Option<PathBuf>,

    /// Send alerts to udp://, tcp:// or tls://HOST:PORT, or unix:///dev/log; may be repeated
    #[arg(long, value_name = "URL", help_heading = OUTPUT)]
    #[serde(deserialize_with = "list")]
    pub syslog: Vec<Url>,

    /// How much may wait for each syslog receiver [default: 32MiB], and for a sensor's log [default: 256MiB]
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

    /// Save the packets of alerts that ask for it here [default: captures, in --state]
    #[arg(long, value_name = "FOLDER", help_heading = OUTPUT)]
    pub captures: Option<PathBuf>,

    /// Beyond this, the oldest of those are deleted [default: 1GiB]
    #[arg(long, value_name = "SIZE", help_heading = OUTPUT)]
    pub captures_size: Option<Size<{ 8 << 20 }, { usize::MAX >> 1 }>>,

    /// Write the counters to this file as JSON on exit
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub stats: Option<PathBuf>,

    /// Leave out the summary; warnings and errors still show
    #[arg(short, long, help_heading = OUTPUT)]
    pub quiet: bool,

    /// POST the alerts that name it in `to` to this URL; may be repeated
    #[arg(long, value_name = "NAME=URL", help_heading = ACTIONS)]
    #[serde(deserialize_with = "params")]
    pub webhook: Vec<Assignment>,

    /// Send a header with them, as in 'chat=Authorization: Bearer x'; may be repeated
    #[arg(long, value_name = "NAME=HEADER", help_heading = ACTIONS)]
    #[serde(deserialize_with = "params")]
    pub webhook_header: Vec<Assignment>,

    /// Trust these authorities for https, in place of the system's
    #[arg(long, value_name = "FILE", help_heading = ACTIONS)]
    pub webhook_ca: Option<PathBuf>,

    /// Run this, with no shell, for the alerts that name it in `to`; may be repeated
    #[arg(long, value_name = "NAME=COMMAND", help_heading = ACTIONS)]
    #[serde(deserialize_with = "params")]
    pub program: Vec<Assignment>,

    /// A table of addresses and prefixes for which no action is taken
    #[arg(long, value_name = "FILE", help_heading = ACTIONS)]
    pub never_act_on: Option<PathBuf>,

    /// How long one attempt may take [default: 10s]
    #[arg(long, value_name = "TIME", help_heading = ACTIONS)]
    pub action_timeout: Option<Period>,

    /// How often a failed one is tried again [default: 5]
    #[arg(long, value_name = "N", help_heading = ACTIONS)]
    pub action_retries: Option<Bounded<0, 1000>>,

    /// How many of each action may run at once [default: 4]
    #[arg(long, value_name = "N", help_heading = ACTIONS)]
    pub action_limit: Option<Bounded<1, 64>>,

    /// Take no action, and say what each would get
    #[arg(long, help_heading = ACTIONS)]
    pub dry_run: bool,

    /// Keep a live run's open alerts, unsent messages and baselines in this folder, so that they outlast a restart
    #[arg(long, value_name = "FOLDER", help_heading = SERVICE)]
    pub state: Option<PathBuf>,

    /// How often baselines and long windows are written there [default: 5m], or aggregators commit [default: 10s]
    #[arg(long, value_name = "TIME", help_heading = SERVICE)]
    pub checkpoint: Option<Period>,

    /// Live, become this user and drop every privilege
    #[arg(long, value_name = "NAME", help_heading = SERVICE)]
    pub user: Option<String>,

    /// Serve the console, /metrics and /healthz here; with only a port, on loopback
    #[arg(long, value_name = "ADDR", help_heading = SERVICE)]
    pub listen: Option<Address>,

    /// The token for questions, and beyond loopback for reading [default: a new one, shown at the start]
    #[arg(long, value_name = "FILE", help_heading = SERVICE)]
    pub token_file: Option<PathBuf>,

    /// Serve over TLS, with this chain of certificates in PEM form
    #[arg(long, value_name = "FILE", help_heading = SERVICE)]
    pub tls_cert: Option<PathBuf>,

    /// And this key
    #[arg(long, value_name = "FILE", help_heading = SERVICE)]
    pub tls_key: Option<PathBuf>,

    /// The limit on the state of each question from the console [default: 256MiB]
    #[arg(long, value_name = "SIZE", help_heading = SERVICE)]
    pub ask_memory: Option<Size<{ 8 << 20 }, { usize::MAX >> 1 }>>,

    /// How long one may run [default: 10m]
    #[arg(long, value_name = "TIME", help_heading = SERVICE)]
    pub ask_time: Option<Period>,

    /// The NATS server with the log; may be repeated [default: nats://127.0.0.1:4222]
    #[arg(long, value_name = "URL", help_heading = CLUSTER)]
    #[serde(deserialize_with = "list")]
    pub nats: Vec<String>,

    /// A .creds file, or one with an NKey seed, a token, or USER:PASSWORD
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    pub nats_credentials: Option<PathBuf>,

    /// Use TLS, and trust these authorities in place of the system's
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    pub nats_ca: Option<PathBuf>,

    /// Show the server this certificate
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    pub nats_cert: Option<PathBuf>,

    /// And use this key
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    pub nats_key: Option<PathBuf>,

    /// The log's name, which is that of its stream [default: wireql]
    #[arg(long, value_name = "NAME", help_heading = CLUSTER)]
    pub cluster: Option<Name>,

    /// This sensor's name, and the value of the field `sensor` [default: the host's, or NULL on one host]
    #[arg(long, value_name = "NAME", help_heading = CLUSTER)]
    pub sensor: Option<Name>,

    /// The sensors that windows wait for, as in east,west
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = CLUSTER)]
    #[serde(deserialize_with = "list")]
    pub sensors: Vec<Name>,

    /// The taps split traffic by this key, as in srcIP, so sensors can run whole stages
    #[arg(long, value_name = "KEY", help_heading = CLUSTER)]
    pub split_by: Option<String>,

    /// How long a window waits for a silent sensor [default: 15s]
    #[arg(long, value_name = "TIME", help_heading = CLUSTER)]
    pub grace: Option<Period>,

    /// Every aggregator's address, in order; with only a port, on loopback [default: just this one]
    #[arg(long, value_name = "ADDRS", value_delimiter = ',', help_heading = CLUSTER)]
    #[serde(deserialize_with = "list")]
    pub peers: Vec<Address>,

    /// Which of those this one is; number 0 reads the log and gives the rows
    #[arg(long, value_name = "N", help_heading = CLUSTER)]
    pub peer: Option<Bounded<0, 255>>,

    /// An aggregator ends when they have made no progress for this long [default: 1m]
    #[arg(long, value_name = "TIME", help_heading = CLUSTER)]
    pub stuck_after: Option<Period>,

    /// Read the log from its start to its present end, and neither write to it nor take an action
    #[arg(long, help_heading = CLUSTER)]
    pub from_start: bool,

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
