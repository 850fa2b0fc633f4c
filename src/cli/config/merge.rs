//! The flags laid over the settings file, and what follows from the two.

use std::path::{Path, PathBuf};

use super::options::Options;
use crate::sql::physical::Role;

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
            output: self.output.or(file.output),
            rotate_size: self.rotate_size.or(file.rotate_size),
            rotate_every: self.rotate_every.or(file.rotate_every),
            rotate_keep: self.rotate_keep.or(file.rotate_keep),
            captures: self.captures.or(file.captures),
            captures_size: self.captures_size.or(file.captures_size),
            webhook: file.webhook.into_iter().chain(self.webhook).collect(),
            webhook_header: file.webhook_header.into_iter().chain(self.webhook_header).collect(),
            webhook_ca: self.webhook_ca.or(file.webhook_ca),
            program: file.program.into_iter().chain(self.program).collect(),
            never_act_on: self.never_act_on.or(file.never_act_on),
            action_timeout: self.action_timeout.or(file.action_timeout),
            action_retries: self.action_retries.or(file.action_retries),
            action_limit: self.action_limit.or(file.action_limit),
            dry_run: self.dry_run || file.dry_run,
            checkpoint: self.checkpoint.or(file.checkpoint),
            user: self.user.or(file.user),
            listen: self.listen.or(file.listen),
            token_file: self.token_file.or(file.token_file),
            flows: or(self.flows, file.flows),
            flow_timeout: self.flow_timeout.or(file.flow_timeout),
            flow_allow: or(self.flow_allow, file.flow_allow),
            flow_sampling: or(self.flow_sampling, file.flow_sampling),
            conn_active: self.conn_active.or(file.conn_active),
            conn_idle: self.conn_idle.or(file.conn_idle),
            has_pulse: self.has_pulse,
            tls_cert: self.tls_cert.or(file.tls_cert),
            tls_key: self.tls_key.or(file.tls_key),
            ask_memory: self.ask_memory.or(file.ask_memory),
            ask_time: self.ask_time.or(file.ask_time),
            nats: or(self.nats, file.nats),
            nats_credentials: self.nats_credentials.or(file.nats_credentials),
            nats_ca: self.nats_ca.or(file.nats_ca),
            nats_cert: self.nats_cert.or(file.nats_cert),
            nats_key: self.nats_key.or(file.nats_key),
            cluster: self.cluster.or(file.cluster),
            sensor: self.sensor.or(file.sensor),
            sensors: or(self.sensors, file.sensors),
            split_by: self.split_by.or(file.split_by),
            grace: self.grace.or(file.grace),
            peers: or(self.peers, file.peers),
            peer: self.peer.or(file.peer),
            stuck_after: self.stuck_after.or(file.stuck_after),
            from_start: self.from_start || file.from_start,
            tier: self.tier,
            origin: None,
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

    /// Without what is for the other tier, so that one settings file can serve both.
    pub fn of_tier(mut self, tier: Role) -> Options {
        if tier == Role::Sensor {
            (self.output, self.events, self.webhook, self.program, self.webhook_header) = Default::default();
            self.prints_nothing = true;
        } else {
            (self.read, self.interface, self.flows) = Default::default();
        }
        Options { tier, ..self }
    }

    /// Whether standard output takes packets in place of rows.
    pub fn writes_to_stdout(&self) -> bool {
        self.write.as_ref().is_some_and(|path| path == "-")
    }

    /// A replay or a dry run must not touch what the service has open: a clear that it swallowed would never be acted on.
    pub fn own_state(&self) -> Option<&Path> {
        self.state.as_deref().filter(|_| self.acts())
    }

    pub fn captures_folder(&self) -> Option<PathBuf> {
        self.captures
            .clone()
            .or(self.own_state().map(|state| state.join("captures")))
            .filter(|_| self.tier == Role::Whole)
    }

    /// Whether webhooks are called and programs run.
    pub fn acts(&self) -> bool {
        (self.is_live() || (self.tier == Role::Aggregator && !self.from_start)) && !self.dry_run
    }

    /// With a file, `--flows` only names a port of the exports in it.
    pub fn receives_flows(&self) -> bool {
        !self.flows.is_empty() && self.read.is_empty()
    }

    pub fn is_live(&self) -> bool {
        !self.interface.is_empty() || self.receives_flows()
    }
}
