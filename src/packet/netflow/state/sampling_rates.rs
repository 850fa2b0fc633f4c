//! The sampling rates that an exporter has announced in options records, and the rules for which records they apply to.

use super::budget::{BoundedMap, StateBudget};
use super::domain::{ObservationDomain, TemplateKey};
use super::sampling::{SELECTOR_PARAMETERS, Sampling};
use crate::packet::netflow::element::{EGRESS, Element};
use crate::packet::netflow::values::ElementValues;
use crate::types::time::HOUR;

/// The number of domains for which a rate is kept in one scope.
const MAX_ANNOUNCEMENTS: usize = 256;
/// A rate that is this much older than the latest announcement no longer makes other rates ambiguous.
const MAX_ANNOUNCEMENT_AGE_NS: i64 = HOUR;

/// The records to which a sampling rate applies. This is part of the format of `templates.json`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    SelectionSequence(u64),
    Sampler(u64),
    Template(u64),
    Interface(u64),
    All,
}

/// The rate that one domain has announced for a scope. This is part of the format of `templates.json`.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Announcement {
    domain: ObservationDomain,
    /// Whether the rate applies only to its own domain. Routers often send their options in one domain and their flows
    /// in others, so that is the exception.
    is_local: bool,
    sampling: Sampling,
    heard_ns: i64,
}

/// The elements of a flow record that determine its sampling rate.
#[derive(Clone, Copy)]
pub struct SamplingSelector {
    stated: Option<Sampling>,
    sequence_id: Option<u64>,
    sampler_id: Option<u64>,
    /// The interface on which the flow was observed. It is left out unless some rate depends on it.
    interface: Option<u64>,
    /// Whether the record is a firewall's event or has a sampling interval of 0, and so needs no rate.
    is_unsampled_by_default: bool,
}

impl SamplingSelector {
    /// Returns values that are the same for two records of one template only if their selectors are the same. They are much
    /// cheaper to compare than selectors. Returns `None` for a record with the parameters of an algorithm.
    #[inline(always)]
    pub fn fingerprint(values: &ElementValues, rates: &SamplingRates) -> Option<(u64, u64, u64, u64)> {
        let get = |element| values.get(element).unwrap_or(0);
        let interface = observed_interface(values, rates).unwrap_or(u64::MAX);
        (!values.has_any(SELECTOR_PARAMETERS)).then(|| {
            (get(Element::SamplingInterval), get(Element::SamplerId), get(Element::SelectionSequenceId), interface)
        })
    }

    pub fn new(values: &ElementValues, rates: &SamplingRates) -> SamplingSelector {
        SamplingSelector {
            stated: Sampling::stated_in(values),
            sequence_id: values.get(Element::SelectionSequenceId),
            sampler_id: values.get(Element::SamplerId),
            interface: observed_interface(values, rates),
            is_unsampled_by_default: values
                .get(Element::SamplingInterval)
                .or(values.get(Element::FirewallEvent))
                .is_some(),
        }
    }
}

/// The value of [`SamplingSelector::interface`].
#[inline(always)]
fn observed_interface(values: &ElementValues, rates: &SamplingRates) -> Option<u64> {
    match values.get(Element::Direction) {
        _ if !rates.has_interface_rates => None,
        Some(EGRESS) => values.get(Element::EgressInterface),
        _ => values.get(Element::IngressInterface),
    }
}

#[derive(Default)]
pub struct SamplingRates {
    /// Each list is in the order in which it was last heard.
    pub by_scope: BoundedMap<Scope, Vec<Announcement>>,
    /// The samplers of each selection sequence.
    pub sequences: BoundedMap<u64, [Option<u64>; 3]>,
    has_interface_rates: bool,
    /// Whether any of the exporter's flow templates has a field for the sampler.
    pub has_sampler_fields: bool,
    /// Whether any record has named a sampler that was announced.
    has_matched_sampler: bool,
    latest_heard_ns: i64,
    /// The cached result of [`Self::summarise`].
    summary: Option<[Option<Sampling>; 2]>,
}

impl SamplingRates {
    /// Stores the rate in an options record, if it has one. Returns whether anything has changed.
    pub fn store(
        &mut self,
        mut domain: ObservationDomain,
        values: &ElementValues,
        now_ns: i64,
        budget: &mut StateBudget,
    ) -> bool {
        let sequence_id = values.get(Element::SelectionSequenceId);
        let samplers = [Element::SamplerId, Element::SecondSamplerId, Element::ThirdSamplerId].map(|id| values.get(id));
        let sampler_id = samplers[0];
        let mut has_changed = false;
        if let Some(sequence_id) = sequence_id.filter(|_| sampler_id.is_some()) {
            has_changed = self.sequences.replace(sequence_id, samplers, budget) != Some(samplers);
        }
        // In an options record, an interval of 0 means that there is no sampling.
        let unsampled = values.get(Element::SamplingInterval).map(|_| Sampling::Known(1.0));
        let Some(sampling) = Sampling::stated_in(values).or(unsampled) else { return has_changed };

        // The domain 0 stands for the whole exporter.
        let scope_domain = values.get(Element::ObservationDomainId).filter(|&id| id != 0);
        domain.id = scope_domain.map_or(domain.id, |id| id as u32);
        let interface = values.get(Element::IngressInterface).or(values.get(Element::EgressInterface));
        let scopes = [
            sampler_id.map(Scope::Sampler).or(sequence_id.map(Scope::SelectionSequence)),
            values.get(Element::TemplateId).map(Scope::Template),
            interface.filter(|&index| index != 0).map(Scope::Interface),
        ];
        let all = scopes.iter().all(Option::is_none).then_some(Scope::All);
        for scope in scopes.into_iter().chain([all]).flatten() {
            let is_local = match scope {
                Scope::Template(_) => true,
                Scope::All => scope_domain.or(values.get(Element::LocalScope)).is_some(),
                _ => false,
            };
            has_changed |= self.announce(scope, Announcement { domain, is_local, sampling, heard_ns: now_ns }, budget);
        }
        has_changed
    }

    /// Returns whether the announcement differs from the previous one of its domain.
    pub fn announce(&mut self, scope: Scope, announcement: Announcement, budget: &mut StateBudget) -> bool {
        self.has_interface_rates |= matches!(scope, Scope::Interface(_));
        self.latest_heard_ns = announcement.heard_ns.max(self.latest_heard_ns);
        self.summary = None;

        let mut list = self.by_scope.get_mut(&scope).map(std::mem::take).unwrap_or_default();
        let previous = list.iter().position(|earlier| earlier.domain == announcement.domain);
        let has_changed = previous.is_none_or(|position| list[position].sampling != announcement.sampling);
        if let Some(position) = previous.or((list.len() >= MAX_ANNOUNCEMENTS).then_some(0)) {
            list.remove(position);
        }
        list.reserve_exact(1);
        list.push(announcement);
        let heap_bytes = size_of_val(&list[..]);
        self.by_scope.insert(scope, list, heap_bytes, budget);
        has_changed
    }

    /// The sampling of a flow record with the given template. The most specific scope is preferred.
    pub fn find(&mut self, template: TemplateKey, selector: SamplingSelector) -> Sampling {
        if let Some(stated) = selector.stated {
            return stated;
        }
        if let Some(sampling) = self.find_by_sampler(template.domain, selector) {
            self.has_matched_sampler = true;
            return sampling;
        }
        let scopes = [
            Some(Scope::Template(template.template_id.into())),
            selector.interface.map(Scope::Interface),
            Some(Scope::All),
        ];
        if let Some(sampling) = scopes.into_iter().flatten().find_map(|scope| self.in_scope(scope, template.domain)) {
            return sampling;
        }

        let default = if selector.is_unsampled_by_default { Sampling::Known(1.0) } else { Sampling::Unknown };
        match selector.sampler_id.max(selector.sequence_id) {
            Some(1..) => Sampling::UnknownSampler,
            // An exporter that names its samplers uses 0 for none.
            Some(0) if self.has_matched_sampler => Sampling::Known(1.0),
            Some(0) => default,
            // An exporter whose records never say which sampler or interface they came from has sampled them with one of
            // those that it has announced.
            None => {
                let [of_samplers, of_interfaces] = self.summarise();
                let of_samplers = of_samplers.filter(|_| !self.has_sampler_fields);
                of_samplers.or(of_interfaces.filter(|_| selector.interface.is_none())).unwrap_or(default)
            }
        }
    }

    fn find_by_sampler(&self, domain: ObservationDomain, selector: SamplingSelector) -> Option<Sampling> {
        let of_sampler = |id| self.in_scope(Scope::Sampler(id), domain);
        let of_sequence = |id| {
            let Some(samplers) = self.sequences.get(&id) else {
                return self.in_scope(Scope::SelectionSequence(id), domain);
            };
            let mut samplers = samplers.iter().flatten();
            samplers.try_fold(Sampling::Known(1.0), |sampling, &id| Some(sampling.followed_by(of_sampler(id)?)))
        };
        selector.sequence_id.and_then(of_sequence).or_else(|| selector.sampler_id.and_then(of_sampler))
    }

    /// The rate for a scope, preferably from the record's own domain and source port.
    fn in_scope(&self, scope: Scope, domain: ObservationDomain) -> Option<Sampling> {
        let list = self.by_scope.get(&scope)?;
        let own = (list.iter().find(|announcement| announcement.domain == domain))
            .or_else(|| list.iter().rfind(|announcement| announcement.domain.id == domain.id));
        own.map(|announcement| announcement.sampling).or_else(|| {
            let shared = list.iter().filter(|announcement| !announcement.is_local);
            self.common_rate(shared.clone()).or_else(|| shared.map(|announcement| announcement.sampling).next_back())
        })
    }

    /// Combines the announcements that are not obsolete.
    fn common_rate<'a>(&self, announcements: impl Iterator<Item = &'a Announcement>) -> Option<Sampling> {
        let oldest_ns = self.latest_heard_ns.saturating_sub(MAX_ANNOUNCEMENT_AGE_NS);
        let current = announcements.filter(|announcement| announcement.heard_ns >= oldest_ns);
        current.map(|announcement| announcement.sampling).reduce(Sampling::or)
    }

    /// The common rate of all samplers, and that of all interfaces.
    fn summarise(&mut self) -> [Option<Sampling>; 2] {
        let common_rate = |is_included: fn(&Scope) -> bool| {
            self.common_rate(self.by_scope.iter().filter(|(scope, _)| is_included(scope)).flat_map(|(_, list)| list))
        };
        let summary = self.summary.unwrap_or_else(|| {
            [
                common_rate(|scope| matches!(scope, Scope::Sampler(_))),
                common_rate(|scope| matches!(scope, Scope::Interface(_))),
            ]
        });
        *self.summary.insert(summary)
    }
}
