//! CluStream (Aggarwal, Han, Wang and Yu), which clusters the points of a recent *horizon* of time.
//!
//! Each point joins the nearest of a fixed number of *micro-clusters*, or starts a new one. From time to time, k-means
//! groups the micro-clusters into the *macro-clusters* that a query sees.
//!
//! The horizon is known in advance, so the paper's pyramid of snapshots is not needed. Each micro-cluster instead keeps its
//! statistics for each of a few slices of the horizon, and forgets the oldest slice.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::kmeans::{nearest, squared_distance, update_centres};
use super::statistics::{Moments, rounded};

pub const MAX_CLUSTERS: usize = 50;
const MIN_MICRO_CLUSTERS: usize = 100;
const MICRO_CLUSTERS_PER_CLUSTER: usize = 5;
const SLICES_PER_HORIZON: usize = 4;
/// A micro-cluster absorbs the points within this many times its radius.
const BOUNDARY_RADII: f64 = 2.0;
/// The macro-clusters are updated after this many points, and sooner while there are few points.
const POINTS_PER_UPDATE: u64 = 200;

/// The number, the centre and the spread of some points.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Summary {
    count: f64,
    centre: Vec<f64>,
    /// The sum of the squared distances from the centre.
    squares: f64,
}

impl Summary {
    fn add(&mut self, count: f64, centre: &[f64], squares: f64) {
        if count == 0.0 {
            return;
        }
        self.centre.resize(centre.len(), 0.0);
        let share = count / (self.count + count);
        self.squares += squares + squared_distance(&self.centre, centre) * self.count * share;
        self.centre.iter_mut().zip(centre).for_each(|(own, value)| *own += (value - *own) * share);
        self.count += count;
    }

    fn merge(&mut self, other: &Summary) {
        self.add(other.count, &other.centre, other.squares);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct MicroCluster {
    /// The current slice comes first. It is not complete, so one more slice is needed to cover the horizon.
    slices: [Summary; SLICES_PER_HORIZON + 1],
    /// The sum of the slices.
    total: Summary,
}

#[derive(Default, Serialize, Deserialize)]
pub struct CluStream {
    micro_clusters: Vec<MicroCluster>,
    centres: Vec<Vec<f64>>,
    /// The mean of each feature, which stands in for a NULL.
    features: Vec<Moments>,
    /// The current slice, counted from 1970.
    slice: i64,
    point_count: u64,
}

impl CluStream {
    fn point_of(&self, features: &[f64]) -> Vec<f64> {
        features
            .iter()
            .zip(&self.features)
            .map(|(&value, moments)| if value.is_nan() { moments.mean } else { value })
            .collect()
    }

    /// Returns the index of the nearest macro-cluster, and the distance from its centre.
    pub fn predict(&self, features: &[f64]) -> Option<(usize, f64)> {
        nearest(&self.centres, &self.point_of(features)).map(|(index, squared)| (index, squared.sqrt()))
    }

    pub fn learn(&mut self, features: &[f64], time_ns: i64, cluster_count: usize, horizon_ns: i64) {
        self.features.resize(features.len(), Moments::default());
        for (moments, &value) in self.features.iter_mut().zip(features).filter(|(_, value)| !value.is_nan()) {
            moments.add(value);
            moments.forget_beyond(10_000.0);
        }
        let has_new_slice = self.advance_to(time_ns / (horizon_ns / SLICES_PER_HORIZON as i64).max(1));

        let point = self.point_of(features);
        let index = self.find_absorbing(&point).unwrap_or_else(|| {
            if self.micro_clusters.len() >= MIN_MICRO_CLUSTERS.max(MICRO_CLUSTERS_PER_CLUSTER * cluster_count) {
                self.merge_closest_pair();
            }
            self.micro_clusters.push(MicroCluster::default());
            self.micro_clusters.len() - 1
        });
        let MicroCluster { slices: [current, ..], total } = &mut self.micro_clusters[index];
        current.add(1.0, &point, 0.0);
        total.add(1.0, &point, 0.0);

        self.point_count = self.point_count.wrapping_add(1);
        if has_new_slice || self.point_count.is_multiple_of((self.point_count / 10).clamp(1, POINTS_PER_UPDATE)) {
            let points =
                Vec::from_iter(self.micro_clusters.iter().map(|micro| (&micro.total.centre[..], micro.total.count)));
            update_centres(&mut self.centres, &points, cluster_count);
        }
    }

    /// Forgets the points that are beyond the horizon. Returns whether `slice` is a new slice.
    fn advance_to(&mut self, slice: i64) -> bool {
        let steps = slice
            .saturating_sub(std::mem::replace(&mut self.slice, slice))
            .clamp(0, SLICES_PER_HORIZON as i64 + 1) as usize;
        if steps > 0 {
            self.micro_clusters.retain_mut(|MicroCluster { slices, total }| {
                slices.rotate_right(steps);
                slices[..steps].fill(Summary::default());
                *total = Summary::default();
                slices.iter().for_each(|slice| total.merge(slice));
                total.count > 0.0
            });
        }
        steps > 0
    }

    /// Returns the nearest micro-cluster, if the point is within its boundary.
    fn find_absorbing(&self, point: &[f64]) -> Option<usize> {
        let centres = || self.micro_clusters.iter().map(|micro| &micro.total.centre);
        let (index, squared) = nearest(centres(), point)?;
        let Summary { count, centre, squares } = &self.micro_clusters[index].total;
        let has_room = self.micro_clusters.len() < MIN_MICRO_CLUSTERS;
        // A single point has no radius, so its boundary is the distance to its nearest neighbour.
        let squared_boundary = if *count > 1.0 || has_room {
            BOUNDARY_RADII * BOUNDARY_RADII * squares / count
        } else {
            nearest(centres().take(index).chain(centres().skip(index + 1)), centre)?.1
        };
        (squared <= squared_boundary).then_some(index)
    }

    /// Merges the two micro-clusters for which that adds the least to the squared error.
    fn merge_closest_pair(&mut self) {
        let totals = Vec::from_iter(self.micro_clusters.iter().map(|micro| &micro.total));
        let mut best = (f64::INFINITY, 0, 1);
        for (second, b) in totals.iter().enumerate() {
            for (first, a) in totals[..second].iter().enumerate() {
                let cost = squared_distance(&a.centre, &b.centre) * a.count * b.count;
                if cost < best.0 * (a.count + b.count) {
                    best = (cost / (a.count + b.count), first, second);
                }
            }
        }
        let removed = self.micro_clusters.swap_remove(best.2);
        let kept = &mut self.micro_clusters[best.1];
        kept.total.merge(&removed.total);
        kept.slices.iter_mut().zip(&removed.slices).for_each(|(own, other)| own.merge(other));
    }

    pub fn bytes(&self) -> usize {
        let centre_bytes = self.features.len() * size_of::<f64>() + 32;
        let centre_count = self.micro_clusters.len() * (SLICES_PER_HORIZON + 2) + self.centres.len();
        self.micro_clusters.capacity() * size_of::<MicroCluster>() + centre_count * centre_bytes
    }

    /// Appends the centre, the size and the radius of each macro-cluster.
    pub fn describe(&self, feature_names: &[String], out: &mut String) {
        for (index, centre) in self.centres.iter().enumerate() {
            let mut members = Summary::default();
            let totals = self.micro_clusters.iter().map(|micro| &micro.total);
            let is_member =
                |total: &&Summary| nearest(&self.centres, &total.centre).is_some_and(|(owner, _)| owner == index);
            totals.filter(is_member).for_each(|total| members.merge(total));
            let values = Vec::from_iter(
                feature_names.iter().zip(centre).map(|(name, &value)| format!("{name} = {}", rounded(value))),
            );
            let radius = rounded((members.squares / members.count.max(1.0)).sqrt());
            let _ = writeln!(
                out,
                "  cluster {}: {} ({:.0} rows, radius {radius})",
                index + 1,
                values.join(", "),
                members.count
            );
        }
    }
}
