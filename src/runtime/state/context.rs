//! Bundles the state that the threads of a run share.

use std::sync::Arc;

use super::operator_actions::OperatorActionQueue;
use super::overload_events::{OverloadCause, OverloadEvents};
use super::packet_tap::PacketTap;
use super::recent_results::RecentResults;
use super::run_handle::RunHandle;
use super::template_cache::TemplateCache;
use crate::exec::EvictionStats;
use crate::incident::TrafficSampler;
use crate::metrics::{MetricsRegistry, QueryGauges, TrafficStats};
use crate::runtime::settings::Settings;
use crate::threads::FailureReason;
use crate::types::time::Interval;

/// The shared parts of one run. Code that needs only one part takes that part instead of the whole context.
pub struct RunContext {
    pub handle: Arc<RunHandle>,
    pub overload: OverloadEvents,
    pub metrics: MetricsRegistry,
    pub recent_results: Arc<RecentResults>,
    /// Whether rows and alerts are recorded in `recent_results`.
    pub keeps_recent_results: bool,
    pub operator_actions: Arc<OperatorActionQueue>,
    pub traffic: TrafficStats,
    pub gauges: QueryGauges,
    pub packet_tap: PacketTap,
    pub templates: TemplateCache,
    pub sampler: Arc<TrafficSampler>,
    /// For an ad hoc query, the run whose packets it reads.
    parent: Option<Arc<RunContext>>,
}

impl RunContext {
    /// Creates the context of the process's main run. The calling thread becomes the run's supervisor.
    pub fn new(settings: &Settings) -> Arc<RunContext> {
        RunContext::with_parent(settings, None, None)
    }

    /// Creates the context of an ad hoc query. The calling thread becomes the query's supervisor, and stops logging.
    pub fn for_ad_hoc_query(settings: &Settings, parent: &Arc<RunContext>, failure: FailureReason) -> Arc<RunContext> {
        crate::log::mute_thread();
        RunContext::with_parent(settings, Some(parent.clone()), Some(failure))
    }

    fn with_parent(
        settings: &Settings,
        parent: Option<Arc<RunContext>>,
        ad_hoc_failure: Option<FailureReason>,
    ) -> Arc<RunContext> {
        let is_ad_hoc = parent.is_some();
        let metrics = MetricsRegistry::new(&settings.cores, &settings.memory_pool);
        // The console and `wireql top`, which read the traffic statistics, also read the recent results.
        let keeps_recent_results = settings.keeps_traffic_stats || is_ad_hoc;
        if keeps_recent_results {
            metrics.enable_periodic_publishing();
        }
        Arc::new(RunContext {
            handle: Arc::new(RunHandle::new(ad_hoc_failure)),
            overload: OverloadEvents::default(),
            metrics,
            recent_results: Arc::new(RecentResults::new(is_ad_hoc)),
            keeps_recent_results,
            operator_actions: Arc::default(),
            traffic: TrafficStats::default(),
            gauges: QueryGauges::default(),
            packet_tap: PacketTap::new(settings.workers()),
            templates: TemplateCache::default(),
            sampler: Arc::default(),
            parent,
        })
    }

    /// Waits for the supervisor's next tick, then cancels an ad hoc query that has reached its limit of rows or bytes.
    pub fn wait_for_tick(&self) {
        self.handle.wait_for_tick();
        if self.handle.is_ad_hoc && self.recent_results.lock().is_full {
            self.handle.cancel();
        }
    }

    /// Returns the metrics of the run that captures the packets, which for an ad hoc query is its parent.
    pub fn capture_metrics(&self) -> &MetricsRegistry {
        &self.parent.as_deref().unwrap_or(self).metrics
    }

    /// Records what a shard has evicted to stay within the memory limit. `now` is called only if the shard has evicted.
    pub fn record_evictions(&self, evictions: EvictionStats, now: impl FnOnce() -> i64) {
        if evictions.has_evicted {
            self.overload.record(OverloadCause::Memory, Interval::at_window_end(now()));
        }
        if evictions != EvictionStats::default() {
            self.metrics.update(|stats| {
                stats.rows.evicted += evictions.evicted_rows;
                stats.rows.withheld += evictions.withheld_rows;
            });
        }
    }
}
