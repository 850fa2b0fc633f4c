//! Examines a capture file.

use std::sync::mpsc::{Receiver, Sender};

use super::examine_exporters::ExportSurveyor;
use super::home_table::HomeTable;
use super::report::{DoctorReport, format_share};
use super::survey::{FrameProperty, Survey, Surveyor};
use super::time_checks::TimestampSurvey;
use super::traffic_checks;
use crate::capture::{CaptureFile, Chunk, InputWarning, Preprocessor};
use crate::packet::Frames;
use crate::runtime::{InputLimits, Settings, TimeExtent};
use crate::storage::retry_on_interrupt;
use crate::types::time::SECOND;

const CHUNK_BYTES: usize = 256 << 10;

/// Reads a capture to its end, or to the limit of `--count` or `--duration`, and reports on it and on each flow
/// exporter in it.
///
/// `warning_sender` and `warning_receiver` are the ends of the channel with which `file` was opened. Each warning on
/// that channel becomes a finding.
pub fn examine_file(
    file: CaptureFile,
    warning_sender: &Sender<InputWarning>,
    warning_receiver: &Receiver<InputWarning>,
    settings: &Settings,
    home: Option<&HomeTable>,
) -> Vec<DoctorReport> {
    let CaptureFile { name, input, mut cursor, .. } = file;
    let mut reader = input.into_reader();
    let mut chunk = Chunk::default();
    let mut limits = InputLimits::new(settings);
    let mut surveyor = Surveyor::new(settings, home, None);
    let mut export_surveyor = ExportSurveyor::new(settings);
    let mut timestamps = TimestampSurvey::new(settings.lateness_ns);
    let mut unfiltered_packets = 0;

    let read_error = loop {
        let mut bytes_read = 0;
        chunk.load(CHUNK_BYTES, |buffer| match retry_on_interrupt(|| reader.read(buffer)) {
            Ok(length) => {
                bytes_read = length;
                (length, None)
            }
            Err(error) => (0, Some(error)),
        });
        // The filter is applied in a separate step, so that the frames that it rejects can be counted.
        let error = chunk.resolve(&mut cursor, &Preprocessor::default()).read_error;
        let (frames, buffer) = chunk.frames_and_buffer();
        unfiltered_packets += frames.len() as u64;
        settings.preprocessor.apply(frames, 0, buffer);

        let extent = TimeExtent::from_frames(frames);
        let has_reached_limit = limits.apply(frames, buffer, &extent, None);
        surveyor.observe(Frames { list: frames, buffer, interfaces: cursor.format.interfaces() });
        export_surveyor.observe(Frames { list: frames, buffer, interfaces: cursor.format.interfaces() }, false);
        timestamps.observe(frames);

        if has_reached_limit {
            break None;
        }
        if error.is_some() || bytes_read == 0 {
            break error.or_else(|| cursor.end_of_file_error());
        }
    };

    let survey = surveyor.survey;
    let mut report = DoctorReport::default();
    report.heading = survey.heading(&name, survey.total(), timestamps.span_ns() as f64 / SECOND as f64);
    if let Err(error) = InputWarning::report_end_of_file(&name, &cursor, read_error, warning_sender) {
        report.add_failure(
            format!("Reading stopped early: {error}."),
            "Copy the file again, or repair it with `pcapfix`.",
        );
    } else if unfiltered_packets == 0 {
        report.add_problem(
            "The capture contains no packets.",
            "Check which interface and which filter were used to make the capture.",
        );
    }
    for warning in warning_receiver.try_iter() {
        report_warning(&warning, &mut report);
    }
    check_merged_packets(&survey, &mut report);
    let filter = settings.preprocessor.filter.as_ref();
    traffic_checks::check_filter(filter, unfiltered_packets, survey.total(), &mut report);
    traffic_checks::check_survey(&survey, filter.is_some(), &mut report);
    timestamps.check(&mut report);
    [report].into_iter().chain(export_surveyor.reports()).collect()
}

fn report_warning(warning: &InputWarning, report: &mut DoctorReport) {
    let description = format!("{warning}.");
    match warning {
        InputWarning::Skipped { .. } => {
            report.add_note(description, "No action is needed, unless you meant wireql to read that file.");
        }
        InputWarning::Truncated { .. } => report.add_note(
            description,
            "No action is needed if the program that wrote the file was stopped, or is still writing it.",
        ),
        InputWarning::RecordedDrops { .. } => {
            report.add_problem(description, "Capture again with a larger buffer, for example with `dumpcap -B 256`.");
        }
    }
}

fn check_merged_packets(survey: &Survey, report: &mut DoctorReport) {
    let merged = survey.count(FrameProperty::Merged);
    if merged > 0 {
        report.add_problem(
            format!(
                "An offload on the capturing host merged packets into larger ones, so packet counts are too low. \
                 This affects {}.",
                format_share(merged, survey.total())
            ),
            "Before capturing, run `sudo ethtool -K INTERFACE gro off lro off tso off gso off`.",
        );
    }
}
