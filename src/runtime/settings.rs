//! How a run is to go, and what follows from that for its sockets and operators.

use std::sync::Arc;
use std::time::Instant;

use crate::capture::{Deduplicator, KernelFilter, Preprocessor, Steering};
use crate::exec::{ExecContext, MemoryPool, PacketNeeds, Profiler};
use crate::packet::schema::field;
use crate::packet::{PushdownPredicate, netflow};
use crate::sql::physical::{Kind, Plan, Role, Stage};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    PacketsPerSecond(f64),
    BitsPerSecond(f64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Partitioning {
    /// By key at first, and then whichever way the traffic favours.
    #[default]
    Auto,
    Key,
    /// By key, but the packets of a key that is too heavy for one worker go to the least loaded.
    PartialKey,
    RoundRobin,
}

impl Partitioning {
    pub const NAMES: [(&str, Partitioning); 4] = [
        ("auto", Partitioning::Auto),
        ("key", Partitioning::Key),
        ("partial-key", Partitioning::PartialKey),
        ("round-robin", Partitioning::RoundRobin),
    ];

    pub fn name(self) -> &'static str {
        Partitioning::NAMES[self as usize].0
    }
}

#[derive(Clone)]
pub struct Settings {
    /// Each worker's core.
    pub cores: Vec<usize>,
    pub intake: Arc<Preprocessor>,
    /// Whether the kernel is to turn away the packets that no query wants.
    pub prefilters: bool,
    /// How soon after a packet its copies come, if they are to be dropped.
    pub dedup_ns: Option<i64>,
    /// The source passes on one packet in this many.
    pub mirror_weight: u64,
    pub lateness_ns: i64,
    pub flow_rules: netflow::FlowSettings,
    /// Whether exports come to a socket.
    pub receives_flows: bool,
    pub budget: Option<Budget>,
    /// Whether live workers shed when they cannot keep up.
    pub sheds: bool,
    /// Whether a file's results may be summarised to keep within the account's limit.
    pub may_summarise: bool,
    pub count: Option<u64>,
    pub duration_ns: Option<i64>,
    pub seed: u64,
    pub partitioning: Partitioning,
    pub batch_rows: usize,
    pub table_groups: usize,
    pub chunk_bytes: usize,
    pub account: Arc<MemoryPool>,
    /// Whether the threads measure what each query costs.
    pub is_metered: bool,
    /// Whether the workers keep the traffic's history and its top talkers.
    pub has_pulse: bool,
    pub sensor: Option<String>,
}

impl Settings {
    pub fn workers(&self) -> usize {
        self.cores.len()
    }

    /// As little of the frames as a plan can do with.
    pub fn screen(&self, plan: &Plan) -> KernelFilter {
        let columns = PacketNeeds::of(plan).columns;
        let is_read_deeper = self.intake.filter.is_some() || self.intake.opens_tunnels || self.dedup_ns.is_some();
        KernelFilter {
            cuts_bodies: !is_read_deeper
                && !plan.captures()
                && !plan.reassembles()
                && !field::OF_BODIES.iter().any(|column| columns.contains(column)),
            wanted: self.prefilters.then(|| PushdownPredicate::by(plan)),
        }
    }

    pub fn steering(plan: &Plan) -> Steering {
        let uses_destination = *plan.partition.key.kind() == Kind::Column(field::DESTINATION_ADDRESS);
        Steering { uses_destination, spills: Vec::new() }
    }

    pub(super) fn meter(&self, plan: &Plan) -> Profiler {
        let started = Instant::now();
        let clock = Box::new(move || started.elapsed().as_nanos() as u64);
        if self.is_metered { Profiler::new(clock, plan.edges.len(), plan.stages.len()) } else { Profiler::default() }
    }

    /// How far a live run's windows wait for flows to be exported.
    pub(super) fn live_lag_ns(&self) -> i64 {
        if self.receives_flows { self.flow_rules.timeout_ns } else { 0 }
    }

    /// Live, an automatic run keeps to the key if that brings the copies of a packet together.
    pub(super) fn live_partitioning(&self) -> Partitioning {
        if self.partitioning == Partitioning::Auto && self.dedup_ns.is_some() {
            Partitioning::Key
        } else {
            self.partitioning
        }
    }

    pub(super) fn duplicates(&self) -> Option<Deduplicator> {
        self.dedup_ns.map(|window_ns| Deduplicator::new(window_ns, self.seed))
    }

    /// An automatic run keeps to the key if a sieve depends on that, or if each worker's groups would be shipped.
    pub(super) fn partitioning_for(&self, plan: &Plan) -> Partitioning {
        if self.partitioning == Partitioning::Auto
            && (plan.tier == Role::Sensor || plan.stages.iter().any(Stage::is_sieved))
        {
            Partitioning::Key
        } else {
            self.partitioning
        }
    }

    pub fn context(&self, plan: &Plan, is_live: bool) -> ExecContext {
        // A third of the memory at most goes to the partial tables, which can always evict, and a third is promised to the stages.
        let (limit, stages) = (self.account.limit(), plan.stages.len().max(1));
        let combiners = plan.edges.iter().filter(|edge| edge.combines).count().max(1) * self.workers();
        ExecContext {
            shards: self.workers(),
            batch_rows: self.batch_rows,
            table_groups: self.table_groups,
            table_bytes: limit / 3 / combiners,
            stage_bytes: limit / 3 / (stages * self.workers()),
            reserved_bytes: limit / 3 / stages * (stages - 1) + limit / 16,
            seed: self.seed,
            account: self.account.clone(),
            may_summarise: is_live || self.may_summarise,
            mirror_weight: self.mirror_weight,
            is_partitioned: !is_live && self.partitioning_for(plan) == Partitioning::Key,
        }
    }
}
