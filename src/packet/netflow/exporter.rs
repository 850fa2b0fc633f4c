//! The state that is kept for each exporter: its templates, sampling rates, boot times and sequence numbers.

use std::hash::Hash;
use std::sync::Arc;

use ahash::HashMap;

use super::context::DatagramContext;
use super::element::{Element, ElementValues};
use super::format::ExportFormat;
use super::template::Template;
use crate::packet::anomaly::Anomaly;
use crate::types::LossMeter;

/// The maximum number of entries in each of an exporter's maps. A full map is cleared to make room for a new entry.
const MAX_ENTRIES: usize = 1024;
/// The limit of [`SequenceState::credit`] in both directions.
const MAX_SEQUENCE_CREDIT: i8 = 16;

/// What is known about the sequence numbers of one domain.
#[derive(Clone, Copy, Default)]
struct SequenceState {
    /// The sequence number that the next datagram should have.
    expected: Option<u32>,
    /// Rises by 2 with each datagram that has the expected number, and falls by 1 with each gap. Some exporters number
    /// their datagrams incorrectly, and their credit is negative.
    credit: i8,
}

/// One of an exporter's independent streams of datagrams. Each has its own templates and sequence numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ObservationDomain {
    pub format: ExportFormat,
    pub source_port: u16,
    /// IPFIX's Observation Domain ID, NetFlow v9's Source ID, NetFlow v5's engine type and id, or sFlow's sub-agent id.
    pub id: u32,
}

/// Identifies a template. A template id is unique only within its domain.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TemplateKey {
    pub domain: ObservationDomain,
    pub template_id: u16,
}

/// The elements of a record that determine which sampling rate applies to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SamplingSelector {
    sampler_id: Option<u64>,
    ingress_interface: Option<u64>,
}

impl SamplingSelector {
    #[inline]
    pub fn from_values(values: &ElementValues) -> SamplingSelector {
        SamplingSelector {
            sampler_id: values.get(Element::SamplerId),
            ingress_interface: values.get(Element::IngressInterface),
        }
    }

    /// The scopes that include a record with this selector, most specific first.
    fn scopes(self) -> impl Iterator<Item = SamplingScope> {
        let sampler = self.sampler_id.map(SamplingScope::Sampler);
        let interface = self.ingress_interface.map(SamplingScope::Interface);
        [sampler, interface, Some(SamplingScope::All)].into_iter().flatten()
    }
}

/// The records to which a sampling rate applies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SamplingScope {
    Sampler(u64),
    Interface(u64),
    All,
}

/// The key under which a sampling rate is stored.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SamplingKey {
    /// `None` stands for any domain. Routers often send their options in one domain and their flows in others, so each
    /// rate is stored both under its own domain and under `None`.
    domain: Option<ObservationDomain>,
    scope: SamplingScope,
}

/// Everything that has been learned from the datagrams of one source address.
#[derive(Default)]
pub struct Exporter {
    /// The arrival time of the latest datagram.
    pub last_seen_ns: i64,
    /// Whether this state is discarded after the current datagram, because the collector has no room for it.
    is_temporary: bool,
    templates: HashMap<TemplateKey, Arc<Template>>,
    sampling_rates: HashMap<SamplingKey, f64>,
    /// The Unix time in milliseconds at which each domain started.
    boot_times_ms: HashMap<ObservationDomain, u64>,
    sequences: HashMap<ObservationDomain, SequenceState>,
    pub loss_meter: LossMeter,
}

impl Exporter {
    /// Creates the state for a single datagram. It stores no templates.
    pub fn temporary() -> Exporter {
        Exporter { is_temporary: true, ..Exporter::default() }
    }

    /// Returns a shared pointer, so that the caller can update the exporter while it reads records with the template.
    pub fn template(&self, key: TemplateKey) -> Option<Arc<Template>> {
        self.templates.get(&key).cloned()
    }

    /// The memory that this exporter's templates use.
    pub fn template_bytes(&self) -> usize {
        self.templates.values().map(|template| template.memory_bytes()).sum()
    }

    /// Stores a template if there is room. Any earlier template with the same key is removed in either case.
    pub fn store_template(&mut self, key: TemplateKey, template: Template, context: &mut DatagramContext) {
        if let Some(replaced) = self.templates.remove(&key) {
            *context.total_template_bytes -= replaced.memory_bytes();
        }
        if self.templates.len() >= MAX_ENTRIES {
            *context.total_template_bytes -= self.template_bytes();
            self.templates.clear();
        }
        if self.is_temporary || *context.total_template_bytes >= context.max_template_bytes {
            context.count_anomaly(Anomaly::NoRoom);
            return;
        }
        *context.total_template_bytes += template.memory_bytes();
        self.templates.insert(key, Arc::new(template));
    }

    /// Stores the boot time and the sampling rate from an options record, if it has them.
    pub fn store_options(&mut self, domain: ObservationDomain, values: &ElementValues) {
        if let Some(boot_ms) = values.get(Element::BootMilliseconds) {
            insert_bounded(&mut self.boot_times_ms, domain, boot_ms);
        }
        let Some(rate) = values.sampling_rate() else { return };
        let selector = SamplingSelector::from_values(values);
        let specific_scope = selector
            .sampler_id
            .map(SamplingScope::Sampler)
            .or(selector.ingress_interface.map(SamplingScope::Interface));
        // A flow record need not name its sampler, so the latest rate also becomes the default for all records.
        for scope in specific_scope.into_iter().chain([SamplingScope::All]) {
            insert_bounded(&mut self.sampling_rates, SamplingKey { domain: Some(domain), scope }, rate);
            insert_bounded(&mut self.sampling_rates, SamplingKey { domain: None, scope }, rate);
        }
    }

    pub fn boot_time_ms(&self, domain: ObservationDomain) -> Option<u64> {
        self.boot_times_ms.get(&domain).copied()
    }

    /// The sampling rate that the exporter's options records specify for a flow record.
    ///
    /// The most specific scope is preferred. Within a scope, the record's own domain is preferred to other domains.
    pub fn sampling_rate(&self, domain: ObservationDomain, selector: SamplingSelector) -> Option<f64> {
        selector.scopes().find_map(|scope| {
            let rate_in = |domain| self.sampling_rates.get(&SamplingKey { domain, scope }).copied();
            rate_in(Some(domain)).or_else(|| rate_in(None))
        })
    }

    /// Counts an anomaly if a datagram's sequence number is higher than expected. The missing records are a loss, unless
    /// the exporter's numbers are usually wrong.
    ///
    /// `increment` is the amount by which the next datagram's sequence number should be higher than this one. If it is
    /// unknown, the next datagram is not checked.
    pub fn check_sequence(
        &mut self,
        domain: ObservationDomain,
        sequence: u32,
        increment: Option<u32>,
        context: &mut DatagramContext,
    ) {
        let SequenceState { expected, mut credit } = self.sequences.get(&domain).copied().unwrap_or_default();
        match expected.map(|expected| sequence.wrapping_sub(expected) as i32) {
            Some(0) => credit += 2,
            Some(gap @ 1..) => {
                context.count_anomaly(Anomaly::Missed);
                if credit >= 0 {
                    context.lost_exports += u64::from((gap as u32).div_ceil(increment.unwrap_or(1).max(1)));
                }
                credit -= 1;
            }
            // A number that is lower than expected indicates a restart or reordering, and not a loss.
            _ => {}
        }
        let expected = increment.map(|increment| sequence.wrapping_add(increment));
        let credit = credit.clamp(-MAX_SEQUENCE_CREDIT, MAX_SEQUENCE_CREDIT);
        insert_bounded(&mut self.sequences, domain, SequenceState { expected, credit });
    }
}

/// Inserts an entry and returns the key's previous value. If a new key would exceed the limit, clears the map first.
fn insert_bounded<K: Hash + Eq, V>(map: &mut HashMap<K, V>, key: K, value: V) -> Option<V> {
    if map.len() >= MAX_ENTRIES && !map.contains_key(&key) {
        map.clear();
    }
    map.insert(key, value)
}
