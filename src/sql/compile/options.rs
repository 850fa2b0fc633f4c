//! The settings of a run that affect how its queries are compiled.

use std::path::PathBuf;

use crate::packet::FileSchema;
use crate::sql::binder::Definitions;
use crate::sql::physical::{ConnectionTracking, MemoryLimit, Role, Routing};

/// The inputs of the compiler other than the query text. Most come from flags or from the config file.
#[derive(Clone, Default)]
pub struct CompileOptions {
    /// The registered functions and streams.
    pub definitions: Definitions,
    /// The name and value of each `--param`.
    pub params: Vec<(String, String)>,
    /// The name and path of each `--table`. The path replaces the file in the TABLE statement.
    pub tables: Vec<(String, String)>,
    /// The names among `params` and `tables` that the queries need not declare.
    pub optional_overrides: Vec<String>,
    /// The tables of the run beside which an ad hoc query runs. They replace the query's DEFAULT rows, as `--table` does.
    pub inherited_tables: Vec<crate::sql::lookup::FileTable>,
    /// The `--geoip` databases.
    pub geoip: Vec<PathBuf>,
    /// The names of the queries to print. If this is empty, each query that no other query reads is printed.
    pub select: Vec<String>,
    /// Whether alerts are delivered other than as printed rows. If so, every ALERT runs, even if it is not printed.
    pub sends_alerts: bool,
    /// Whether the input never ends. If so, every stage must have windows that close.
    pub is_endless: bool,
    /// Whether `-w` saves the packets of the printed selection.
    pub saves_packets: bool,
    /// Whether there is a directory for the pcaps of alerts with the `capture` option.
    pub saves_alert_pcaps: bool,
    /// The names of the configured webhooks and programs.
    pub action_names: Vec<String>,
    /// Whether actions are really run. If so, an unknown name in an alert's `to` is an error instead of a warning.
    pub runs_actions: bool,
    /// The file of addresses that no action can be run on, from `--never-act-on`.
    pub never_act_on: Option<PathBuf>,
    /// The routes and the receivers that only notify. The compiler adds the tables.
    pub routing: Routing,
    /// The value of `receives_flows()`.
    pub receives_flows: bool,
    /// Whether the input is captured live, instead of being read from files.
    pub is_live: bool,
    /// The timeouts of the CONN stream.
    pub tracking: ConnectionTracking,
    /// Whether the text is an ad hoc query from the console, which can neither read a file nor raise an alert.
    pub is_ad_hoc: bool,
    /// This process's role in a cluster.
    pub role: Role,
    /// The key by which a cluster's network taps divide the traffic among the sensors.
    pub split_by: Option<String>,
    /// Queries that could never fit in this limit are refused.
    pub memory_limit: MemoryLimit,
    /// The history stores and the files that queries can read. A query or a table hides a file that has its name.
    pub files: Vec<FileSchema>,
    /// Whether the run writes the rows of STORE statements to a history.
    pub writes_history: bool,
    /// Whether STORE statements are left out, so that their names refer to the stored rows.
    pub ignores_stores: bool,
}
