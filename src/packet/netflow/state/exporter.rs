//! The state that is kept for each exporter.

use std::net::IpAddr;
use std::sync::Arc;

use super::budget::{BoundedMap, StateBudget};
use super::domain::{ObservationDomain, TemplateKey};
use super::interfaces::Interfaces;
use super::sampling_rates::SamplingRates;
use super::sflow_sources::SflowSources;
use crate::packet::anomaly::Anomaly;
use crate::packet::byte_reader::ByteReader;
use crate::packet::netflow::element::{Element, Section};
use crate::packet::netflow::template::{FieldSpecifier, Sections, Template};
use crate::packet::netflow::values::{ElementValues, slot_set};
use crate::types::LossMeter;

/// The maximum number of templates, and of observation domains, for one exporter.
const MAX_TEMPLATES: usize = 1024;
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

pub(super) struct StoredTemplate {
    /// A shared pointer lets a parser update the exporter while it reads records with the template.
    pub template: Arc<Template>,
    /// Whether the template comes from an earlier run, and the exporter has not sent it since.
    pub is_restored: bool,
}

/// The settings and habits of an exporter, as far as its datagrams have shown them.
#[derive(Clone, Copy, Default)]
pub struct ExporterProfile {
    /// The format of the latest datagram.
    pub format_name: Option<&'static str>,
    pub active_timeout_seconds: Option<u32>,
    pub idle_timeout_seconds: Option<u32>,
    /// How far the exporter's clock is ahead of the local clock.
    pub clock_offset_ns: i64,
    /// Whether each record of a long flow has the time of the flow's very first packet.
    pub keeps_start_time: bool,
    /// Whether some counts include the traffic of earlier records.
    pub sends_totals: bool,
    /// Whether NetFlow v9's `OUT_BYTES` and `OUT_PKTS` count the replies.
    pub sends_replies_as_post_counts: bool,
    /// Whether some records of several packets have no times.
    pub sends_untimed_records: bool,
    pub implausible_rate: Option<u64>,
}

/// Everything that has been learned from the datagrams of one source address.
#[derive(Default)]
pub struct Exporter {
    /// The arrival time of the latest datagram.
    pub last_seen_ns: i64,
    /// Whether the current datagram has changed something that is saved for the next run.
    pub has_changed: bool,
    pub profile: ExporterProfile,
    pub(super) templates: BoundedMap<TemplateKey, StoredTemplate, MAX_TEMPLATES>,
    pub sampling_rates: SamplingRates,
    pub sflow_sources: SflowSources,
    pub interfaces: Interfaces,
    /// The Unix time in milliseconds at which each domain started.
    pub(super) boot_times_ms: BoundedMap<ObservationDomain, u64, MAX_TEMPLATES>,
    sequences: BoundedMap<ObservationDomain, SequenceState, MAX_TEMPLATES>,
    pub loss_meter: LossMeter,
    /// One bit for each kind of anomaly that has occurred.
    anomalies_seen: u32,
}

impl Exporter {
    /// The memory that has been charged to the budget for this exporter.
    pub fn budgeted_bytes(&self) -> usize {
        self.templates.bytes
            + self.sampling_rates.by_scope.bytes
            + self.sampling_rates.sequences.bytes
            + self.sflow_sources.0.bytes
            + self.interfaces.budgeted_bytes()
            + self.boot_times_ms.bytes
            + self.sequences.bytes
    }

    pub fn is_first_occurrence(&mut self, anomaly: Anomaly) -> bool {
        let seen_before = self.anomalies_seen;
        self.anomalies_seen |= 1 << anomaly as u32;
        self.anomalies_seen != seen_before
    }

    /// The template for a data set.
    ///
    /// The exporter may have redefined a template while wireql was not running, so a restored template is used only if
    /// it fits the set.
    pub fn template_for(&self, key: TemplateKey, set: ByteReader) -> Option<Arc<Template>> {
        let stored = self.templates.get(&key).filter(|stored| !stored.is_restored || stored.template.fits(set))?;
        Some(stored.template.clone())
    }

    /// Returns true if the exporter has repeated a template that is already stored.
    pub fn confirm_template(&mut self, key: TemplateKey, fields: &[FieldSpecifier], is_options: bool) -> bool {
        let Some(stored) = self.templates.get_mut(&key) else { return false };
        stored.is_restored = false;
        stored.template.fields == fields && stored.template.is_options == is_options
    }

    /// Stores a template, and returns whether there was room. Any earlier template with the key is removed in either case.
    pub fn store_template(&mut self, key: TemplateKey, template: Template, budget: &mut StateBudget) -> bool {
        let names_sampler = template.slots & slot_set(&[Element::SamplerId, Element::SelectionSequenceId]) != 0;
        self.sampling_rates.has_sampler_fields |= names_sampler && !template.is_options;
        let heap_bytes = template.heap_bytes();
        let stored = StoredTemplate { template: Arc::new(template), is_restored: false };
        let has_room = self.templates.insert(key, stored, heap_bytes, budget);
        self.has_changed |= has_room;
        has_room
    }

    /// Stores whatever an options record announces. `address` is the exporter's address.
    pub fn store_options(
        &mut self,
        address: IpAddr,
        domain: ObservationDomain,
        values: &ElementValues,
        sections: &Sections,
        now_ns: i64,
        budget: &mut StateBudget,
    ) {
        if let Some(boot_ms) = values.get(Element::BootMilliseconds) {
            self.has_changed |= self.boot_times_ms.replace(domain, boot_ms, budget) != Some(boot_ms);
        }
        for (element, timeout) in [
            (Element::ActiveTimeoutSeconds, &mut self.profile.active_timeout_seconds),
            (Element::IdleTimeoutSeconds, &mut self.profile.idle_timeout_seconds),
        ] {
            // An exporter can have several caches, and too long a timeout is the safer error.
            *timeout = values
                .get(element)
                .and_then(|seconds| u32::try_from(seconds).ok())
                .filter(|&seconds| seconds > 0)
                .max(*timeout);
        }
        if let Some(index) = values.get(Element::IngressInterface).or(values.get(Element::EgressInterface)) {
            let [name, description] =
                [Section::InterfaceName, Section::InterfaceDescription].map(|section| sections[section as usize]);
            self.has_changed |= self.interfaces.store_labels(address, index as u32, name, description, budget);
        }
        self.has_changed |= self.sampling_rates.store(domain, values, now_ns, budget);
    }

    pub fn boot_time_ms(&self, domain: ObservationDomain) -> Option<u64> {
        self.boot_times_ms.get(&domain).copied()
    }

    /// If a datagram's sequence number is higher than expected, returns the number of exports that have been lost. That
    /// number is 0 if the exporter's sequence numbers are usually wrong.
    ///
    /// `increment` is the amount by which the next datagram's sequence number should be higher than this one. If it is
    /// unknown, the next datagram is not checked.
    pub fn check_sequence(
        &mut self,
        domain: ObservationDomain,
        sequence: u32,
        increment: Option<u32>,
        budget: &mut StateBudget,
    ) -> Option<u64> {
        let SequenceState { expected, mut credit } = self.sequences.get(&domain).copied().unwrap_or_default();
        let mut lost_exports = None;
        match expected.map(|expected| sequence.wrapping_sub(expected) as i32) {
            Some(0) => credit += 2,
            Some(gap @ 1..) => {
                let exports = (gap as u32).div_ceil(increment.unwrap_or(1).max(1));
                lost_exports = Some(if credit >= 0 { exports.into() } else { 0 });
                credit -= 1;
            }
            // A number that is lower than expected indicates a restart or reordering, and not a loss.
            _ => {}
        }
        let expected = increment.map(|increment| sequence.wrapping_add(increment));
        let credit = credit.clamp(-MAX_SEQUENCE_CREDIT, MAX_SEQUENCE_CREDIT);
        self.sequences.replace(domain, SequenceState { expected, credit }, budget);
        lost_exports
    }

    /// Whether a datagram has the number of the one before it, although the exporter numbers its datagrams correctly. A
    /// restart also repeats a number, but only the first.
    pub fn is_repeated_sequence(&self, domain: ObservationDomain, sequence: u32, increment: Option<u32>) -> bool {
        let is_repeated = |state: &SequenceState| {
            state.credit > 0
                && increment.is_some_and(|step| step > 0 && state.expected == Some(sequence.wrapping_add(step)))
        };
        sequence > 0 && self.sequences.get(&domain).is_some_and(is_repeated)
    }
}
