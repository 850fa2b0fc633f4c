//! Hands out the row groups that a plan needs in order of time, and finds the times for which the rows are not exact.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::catalog::{Dataset, Location};
use super::replay;
use super::row_group::{RowGroup, RowGroupReader, quality_at};
use super::target::ScanTarget;
use crate::history::{BOUNDARY_TOLERANCE_NS, Gap, IntervalSet, StoreSnapshot};
use crate::packet::{FileSchema, Source};
use crate::parquet_file::ParquetFile;
use crate::sql::physical::Plan;
use crate::threads::Unpoisoned;
use crate::types::time::{END, Interval, MAX_PACKET_TIME, SECOND, START, format_duration, timestamp, wall_clock};
use crate::types::{Column, Completeness, Loss, Quality};

const MAX_LISTED_GAPS: usize = 5;
/// A running service has stored a window by this time after its end, even if it waits for flow records.
const STORING_DELAY_NS: i64 = 180 * SECOND;
const QUALITY_BATCH_ROWS: usize = 8192;

/// How much of its input a scan has read. The serialised names are keys of `--stats`.
#[derive(Clone, Default, Serialize)]
pub struct ScanStats {
    /// The files that overlap the queried times, and their size and row groups.
    pub files: u64,
    pub bytes: u64,
    pub row_groups: u64,
    pub bytes_read: u64,
    pub row_groups_read: u64,
    pub rows_read: u64,
    /// The part of `bytes` that has been read or ruled out.
    #[serde(skip)]
    pub bytes_done: u64,
}

/// A store's file whose footer has not been read yet.
struct UnreadFile {
    from: i64,
    target: usize,
    path: PathBuf,
    file: File,
}

#[derive(Default)]
struct Queue {
    /// The latest file comes first.
    unread: Vec<UnreadFile>,
    /// The row groups by their earliest time, and then in the order in which they were found.
    found: BTreeMap<(i64, u64), RowGroup>,
    stats: ScanStats,
}

pub struct Scan<'a> {
    targets: Vec<ScanTarget<'a>>,
    queue: Mutex<Queue>,
    /// The counts of the bytes that have been read. The first is that of the stores.
    bytes_read: Vec<Arc<AtomicU64>>,
    /// The span of time that the input covers.
    pub observed: Interval,
    pub losses: Vec<(Source, Loss)>,
    /// What the user should know about the completeness of the input.
    pub warnings: Vec<String>,
}

impl<'a> Scan<'a> {
    /// Opens the files that have rows for `plan` within `times`.
    pub fn new(plan: &Plan, datasets: &'a [Dataset], times: Interval) -> Result<Scan<'a>, String> {
        let mut scan = Scan {
            targets: ScanTarget::for_plan(plan, datasets, times)?,
            queue: Mutex::default(),
            bytes_read: vec![Arc::default()],
            observed: Interval { from: END, to: START },
            losses: Vec::new(),
            warnings: Vec::new(),
        };
        let mut queue = Queue::default();
        for index in 0..scan.targets.len() {
            let ScanTarget { dataset, source, requested_times, .. } = scan.targets[index];
            let covered = match &dataset.location {
                Location::Store(path, _) => scan.add_store(index, path, &mut queue)?,
                Location::Files(files, bytes_read) => {
                    scan.bytes_read = vec![scan.bytes_read[0].clone(), bytes_read.clone()];
                    scan.add_files(index, files, &mut queue)?
                }
            };
            if let Some(covered) =
                covered.map(|covered| covered.intersection(requested_times)).filter(|it| !it.is_empty())
            {
                scan.observed = scan.observed.hull(covered);
            }
            if source == Source::Flows {
                scan.add_loss(index, Interval::ALWAYS, Quality::Estimated);
                for name in replay::missing_keys(dataset, &scan.targets[index].needs) {
                    let input = &dataset.schema.name;
                    scan.warnings.push(format!("{input} has no usable column `{name}`, so that field is always NULL"));
                }
            }
        }
        if scan.observed.is_empty() {
            scan.observed = Interval::default();
        }
        queue.unread.sort_by_key(|file| file.from);
        queue.unread.reverse();
        scan.queue = Mutex::new(queue);
        Ok(scan)
    }

    fn add_loss(&mut self, target: usize, times: Interval, quality: Quality) {
        let times = times.intersection(self.targets[target].needed_times()).intersection(Interval { from: 0, to: END });
        if !times.is_empty() {
            let completeness = Completeness { quality, ..Completeness::EXACT };
            self.losses.push((self.targets[target].source, Loss { times, completeness }));
        }
    }

    /// Queues a store's files, and returns the times that the store covers.
    fn add_store(&mut self, target: usize, path: &Path, queue: &mut Queue) -> Result<Option<Interval>, String> {
        let (needed, name) = (self.targets[target].needed_times(), &self.targets[target].dataset.schema.name);
        let StoreSnapshot { manifest, files } =
            StoreSnapshot::open(path, needed).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        for open in files {
            queue.stats.files += 1;
            queue.stats.bytes += open.bytes;
            queue.unread.push(UnreadFile { from: open.times.from, target, path: open.path, file: open.file });
        }

        let covered = manifest.covered.hull();
        match covered {
            Some(covered) if !covered.overlaps(needed) && !needed.is_empty() => {
                self.warnings
                    .push(format!("{name} has nothing for that time; its rows are {}", describe_times(covered)));
            }
            Some(covered) if needed.from > 0 && needed.from.saturating_add(manifest.period_ns) <= covered.from => {
                self.warnings.push(format!("{name} starts only at {:.0}", timestamp(covered.from)));
            }
            _ => {}
        }
        let expected_until = needed.to.min(wall_clock() - STORING_DELAY_NS - manifest.period_ns.min(wall_clock()));
        if let Some(covered) = covered.filter(|covered| covered.overlaps(needed))
            && (needed.from > 0 || needed.to < MAX_PACKET_TIME)
            && covered.to + BOUNDARY_TOLERANCE_NS < expected_until
        {
            self.warnings.push(format!("{name} ends already at {:.0}", timestamp(covered.to)));
        }
        let gaps: Vec<Gap> = manifest.gaps().into_iter().filter(|gap| gap.times.overlaps(needed)).collect();
        for Gap { times, reason } in gaps.iter().take(MAX_LISTED_GAPS) {
            self.warnings.push(format!("{name} has a gap {}: {reason}", describe_times(*times)));
        }
        if gaps.len() > MAX_LISTED_GAPS {
            self.warnings.push(format!("{name} has {} gaps in all, which `wireql history` lists", gaps.len()));
        }
        for Gap { times, .. } in gaps {
            // A window's rows have the time of the window's start.
            self.add_loss(
                target,
                Interval { from: times.from - times.from % manifest.period_ns, ..times },
                Quality::LowerBound,
            );
        }

        let (mut folded, mut incomplete) = (IntervalSet::default(), IntervalSet::default());
        for inexact in manifest.inexact {
            let (times, quality) = if inexact.folded_columns.is_empty() {
                (&mut incomplete, inexact.quality)
            } else if inexact.folded_columns.iter().any(|column| self.targets[target].reads_column(column)) {
                // Any part of a key's traffic may be in a remainder row.
                (&mut folded, Quality::LowerBound)
            } else if !self.targets[target].only_adds_up {
                (&mut folded, inexact.quality)
            } else {
                continue;
            };
            times.insert(inexact.times.intersection(needed));
            self.add_loss(target, inexact.times, quality);
        }
        for (times, problem) in
            [(folded, "has light rows folded into remainder rows"), (incomplete, "is sampled or incomplete")]
        {
            if let Some(hull) = times.hull() {
                let length = format_duration(times.overlap_ns(hull));
                self.warnings.push(format!("{name} {problem} for {length} of the time {}", describe_times(hull)));
            }
        }
        Ok(covered)
    }

    /// Queues the row groups of files that are not in a store, and returns the times that they span.
    fn add_files(
        &mut self,
        target: usize,
        files: &[Arc<ParquetFile>],
        queue: &mut Queue,
    ) -> Result<Option<Interval>, String> {
        let period_ns = self.targets[target].dataset.schema.period_ns;
        let mut covered: Option<Interval> = None;
        for file in files {
            queue.stats.files += 1;
            queue.stats.bytes += file.size();
            for group in self.row_groups(target, file.clone())? {
                let times = Interval { to: group.times.to.saturating_add(period_ns - 1), ..group.times };
                covered = Some(covered.map_or(times, |covered| covered.hull(times)));
                match worst_quality(&group, &self.targets[target].dataset.schema)? {
                    Quality::Exact => {}
                    quality => self.add_loss(target, times, quality),
                }
                queue.push(group);
            }
        }
        Ok(covered)
    }

    fn row_groups(&self, target: usize, file: Arc<ParquetFile>) -> Result<Vec<RowGroup>, String> {
        let describe = |index| {
            Ok(RowGroup {
                target,
                file: file.clone(),
                index,
                times: self.targets[target].dataset.times_of(&file, index)?,
            })
        };
        (0..file.row_group_count()).filter(|&index| file.rows_in(index) > 0).map(describe).collect()
    }

    /// Returns a reader for the earliest remaining row group that may have rows for the plan, or `None` at the end.
    ///
    /// `on_claim` gets the row group's sequence number before any other thread can claim a later row group.
    pub fn claim(&self, on_claim: impl FnOnce(u64)) -> Result<Option<RowGroupReader<'_>>, String> {
        let mut queue = self.queue.lock().unpoisoned();
        let group = loop {
            let earliest_found = queue.found.keys().next().map_or(END, |&(time, _)| time);
            if let Some(UnreadFile { target, path, file, .. }) = queue.unread.pop_if(|file| file.from <= earliest_found)
            {
                let file = Arc::new(ParquetFile::open(path, file, &self.bytes_read[0])?);
                self.row_groups(target, file)?.into_iter().for_each(|group| queue.push(group));
                continue;
            }
            let Some((_, group)) = queue.found.pop_first() else { return Ok(None) };
            queue.stats.bytes_done += group.file.size() / group.file.row_group_count() as u64;
            let target = &self.targets[group.target];
            if group.times.overlaps(target.requested_times)
                && target.filter.may_match(target.dataset, &group.file, group.index, group.times)
            {
                break group;
            }
        };
        let sequence = queue.stats.row_groups_read;
        queue.stats.row_groups_read += 1;
        on_claim(sequence);
        drop(queue);
        RowGroupReader::new(&self.targets[group.target], group, sequence, self.observed).map(Some)
    }

    pub fn has_selection(&self) -> bool {
        self.targets.iter().any(|target| target.has_selection)
    }

    /// Returns the counters so far, without the number of rows.
    pub fn stats(&self) -> ScanStats {
        let bytes_read = self.bytes_read.iter().map(|count| count.load(Relaxed)).sum();
        ScanStats { bytes_read, ..self.queue.lock().unpoisoned().stats.clone() }
    }
}

impl Queue {
    fn push(&mut self, group: RowGroup) {
        self.stats.row_groups += 1;
        self.found.insert((group.times.from, self.stats.row_groups), group);
    }
}

fn worst_quality(group: &RowGroup, schema: &FileSchema) -> Result<Quality, String> {
    let Some(mut decoder) = group.quality_decoder(schema)? else { return Ok(Quality::Exact) };
    let (rows, mut column, mut worst) = (group.file.rows_in(group.index), Column::default(), Quality::Exact);
    for first_row in (0..rows).step_by(QUALITY_BATCH_ROWS) {
        decoder.read(QUALITY_BATCH_ROWS.min(rows - first_row), &mut column)?;
        worst = (0..column.len()).map(|row| quality_at(&column, row)).fold(worst, Quality::max);
    }
    Ok(worst)
}

fn describe_times(times: Interval) -> String {
    format!("from {:.0} to {:.0}", timestamp(times.from), timestamp(times.to))
}
