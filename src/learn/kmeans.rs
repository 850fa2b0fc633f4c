//! Weighted k-means, which groups CluStream's micro-clusters into macro-clusters.

use super::statistics::index_of_max;

const MAX_ITERATIONS: usize = 20;
/// A new solution replaces the one that continues the previous centres only if its cost is at most this share of the other's.
const REPLACEMENT_COST: f64 = 0.9;

/// A position and its weight.
pub type WeightedPoint<'a> = (&'a [f64], f64);

pub fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum()
}

/// Returns the index of the nearest centre, and the squared distance to it.
pub fn nearest<'a>(centres: impl IntoIterator<Item = &'a Vec<f64>>, point: &[f64]) -> Option<(usize, f64)> {
    let distances = centres.into_iter().map(|centre| squared_distance(centre, point)).enumerate();
    distances.reduce(|best, next| if next.1 < best.1 { next } else { best })
}

fn cost_of(centres: &[Vec<f64>], &(point, weight): &WeightedPoint) -> f64 {
    nearest(centres, point).map_or(weight, |(_, squared)| squared * weight)
}

/// Adds centres up to `count`, each at the point that costs the most, and then runs Lloyd's algorithm. Returns the cost.
fn improve(centres: &mut Vec<Vec<f64>>, points: &[WeightedPoint], count: usize) -> f64 {
    while centres.len() < count
        && let Some(index) = index_of_max(points.iter().map(|point| cost_of(centres, point)))
        && cost_of(centres, &points[index]) > 0.0
    {
        centres.push(points[index].0.into());
    }
    let mut owners = Vec::new();
    for _ in 0..MAX_ITERATIONS {
        let new_owners =
            Vec::from_iter(points.iter().map(|(point, _)| nearest(&*centres, point).map(|(index, _)| index)));
        if std::mem::replace(&mut owners, new_owners) == owners {
            break;
        }
        for (index, centre) in centres.iter_mut().enumerate() {
            let mut total = 0.0;
            for (&(point, weight), _) in points.iter().zip(&owners).filter(|(_, owner)| **owner == Some(index)) {
                total += weight;
                centre.iter_mut().zip(point).for_each(|(own, value)| *own += (value - *own) * weight / total);
            }
        }
    }
    points.iter().map(|point| cost_of(centres, point)).sum()
}

/// Moves `centres` to fit the points. A centre keeps its index for as long as its cluster lasts.
pub fn update_centres(centres: &mut Vec<Vec<f64>>, points: &[WeightedPoint], count: usize) {
    let (cost, mut fresh) = (improve(centres, points, count), Vec::new());
    if improve(&mut fresh, points, count) >= REPLACEMENT_COST * cost {
        return;
    }
    // The closest pairs of an old and a fresh centre are matched first.
    let mut unmatched = Vec::from_iter(0..centres.len());
    loop {
        let pairs = unmatched
            .iter()
            .enumerate()
            .filter_map(|(position, &old)| Some((position, nearest(&fresh, &centres[old])?)));
        let Some((position, (index, _))) = pairs.min_by(|(_, a), (_, b)| a.1.total_cmp(&b.1)) else { return };
        centres[unmatched.remove(position)] = fresh.remove(index);
    }
}
