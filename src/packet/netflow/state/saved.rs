//! The part of an exporter's state that outlives a run. These types are part of the format of `templates.json`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::budget::StateBudget;
use super::domain::{ObservationDomain, TemplateKey};
use super::exporter::{Exporter, ExporterProfile};
use super::sampling_rates::{Announcement, Scope};
use crate::packet::netflow::template::{FieldSpecifier, Template};

#[derive(Clone, Serialize, Deserialize)]
struct SavedTemplate {
    key: TemplateKey,
    is_options: bool,
    fields: Vec<FieldSpecifier>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedInterface {
    agent: IpAddr,
    index: u32,
    name: Option<String>,
    description: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedExporter {
    pub address: IpAddr,
    pub last_seen_ns: i64,
    active_timeout_seconds: Option<u32>,
    keeps_start_time: bool,
    sends_replies_as_post_counts: bool,
    templates: Vec<SavedTemplate>,
    sampling_rates: Vec<(Scope, Announcement)>,
    selection_sequences: Vec<(u64, [Option<u64>; 3])>,
    boot_times_ms: Vec<(ObservationDomain, u64)>,
    interfaces: Vec<SavedInterface>,
}

impl SavedExporter {
    /// Returns `None` if the exporter has announced nothing that is worth saving.
    pub fn new(address: IpAddr, exporter: &Exporter) -> Option<SavedExporter> {
        let to_text = |label: Option<&[u8]>| label.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let templates = exporter.templates.iter().map(|(&key, stored)| SavedTemplate {
            key,
            is_options: stored.template.is_options,
            fields: stored.template.fields.clone(),
        });
        let interfaces = exporter.interfaces.labels.iter().map(|(&(agent, index), labels)| SavedInterface {
            agent,
            index,
            name: to_text(labels.name.as_deref()),
            description: to_text(labels.description.as_deref()),
        });
        let rates = exporter.sampling_rates.by_scope.iter();
        let saved = SavedExporter {
            address,
            last_seen_ns: exporter.last_seen_ns,
            active_timeout_seconds: exporter.profile.active_timeout_seconds,
            keeps_start_time: exporter.profile.keeps_start_time,
            sends_replies_as_post_counts: exporter.profile.sends_replies_as_post_counts,
            templates: templates.collect(),
            sampling_rates: rates.flat_map(|(&scope, list)| list.iter().map(move |&rate| (scope, rate))).collect(),
            selection_sequences: exporter
                .sampling_rates
                .sequences
                .iter()
                .map(|(&id, &samplers)| (id, samplers))
                .collect(),
            boot_times_ms: exporter.boot_times_ms.iter().map(|(&domain, &boot_ms)| (domain, boot_ms)).collect(),
            interfaces: interfaces.collect(),
        };
        (!saved.templates.is_empty() || !saved.interfaces.is_empty()).then_some(saved)
    }

    pub(in crate::packet::netflow) fn restore(&self, budget: &mut StateBudget) -> Exporter {
        let mut exporter = Exporter::default();
        exporter.last_seen_ns = self.last_seen_ns;
        exporter.profile = ExporterProfile {
            active_timeout_seconds: self.active_timeout_seconds,
            keeps_start_time: self.keeps_start_time,
            sends_replies_as_post_counts: self.sends_replies_as_post_counts,
            ..ExporterProfile::default()
        };
        for SavedTemplate { key, is_options, fields } in &self.templates {
            if let Some(template) = Template::new(fields.clone(), *is_options)
                && exporter.store_template(*key, template, budget)
                && let Some(stored) = exporter.templates.get_mut(key)
            {
                stored.is_restored = true;
            }
        }
        for &(scope, announcement) in &self.sampling_rates {
            exporter.sampling_rates.announce(scope, announcement, budget);
        }
        for &(id, samplers) in &self.selection_sequences {
            exporter.sampling_rates.sequences.replace(id, samplers, budget);
        }
        for &(domain, boot_ms) in &self.boot_times_ms {
            exporter.boot_times_ms.replace(domain, boot_ms, budget);
        }
        for SavedInterface { agent, index, name, description } in &self.interfaces {
            let [name, description] = [name, description].map(|label| label.as_deref().map(str::as_bytes));
            exporter.interfaces.store_labels(*agent, *index, name, description, budget);
        }
        exporter
    }
}
