//! Tests `accuracy`, `kappa`, `mean_error` and `wilcoxon` against values that were computed in other ways.

use super::run_events;
use crate::support::library::{lines, number};

fn over_pairs(select_list: &str, pairs: impl IntoIterator<Item = (f64, f64)>) -> Vec<wireql::Row> {
    run_events(&format!("SELECT {select_list} FROM events"), (0..).zip(pairs.into_iter().map(|(x, y)| [x, y, 0.0])))
}

#[test]
fn the_measures_match_a_confusion_matrix() {
    let cells = [(1.0, 1.0, 20), (1.0, 0.0, 5), (0.0, 1.0, 10), (0.0, 0.0, 15), (f64::NAN, 1.0, 9)];
    let pairs = cells.into_iter().flat_map(|(predicted, actual, count)| vec![(predicted, actual); count]);
    let rows = over_pairs("accuracy(x, y), round(kappa(x, y), 9), mean_error(x * 10, y * 10)", pairs);
    assert_eq!(lines(&rows), ["0.7,0.4,3.0"]);
}

#[test]
fn the_measures_slide_over_a_frame() {
    let frame = "OVER (ORDER BY time ROWS 1 PRECEDING)";
    let pairs = [(1.0, 1.0), (0.0, 0.0), (1.0, 0.0), (0.0, 1.0)];
    let rows = over_pairs(&format!("accuracy(x, y) {frame}, kappa(x, y) {frame}, mean_error(x, y) {frame}"), pairs);
    assert_eq!(lines(&rows), ["1.0,,0.0", "1.0,1.0,0.0", "0.5,0.0,0.5", "0.0,-1.0,1.0"]);
}

#[test]
fn wilcoxon_matches_a_count_of_all_the_sign_patterns() {
    let p_value = |differences: &[f64]| {
        number(&over_pairs("wilcoxon(x, y) AS p", differences.iter().map(|&it| (it, 0.0)))[0], "p")
    };
    let differences = [1.0, 2.0, -2.0, 0.0, 3.0, 4.0, -5.0, 6.0, 6.0, 9.0];
    let ranks = [1.0, 2.5, 2.5, 4.0, 5.0, 6.0, 7.5, 7.5, 9.0];
    let sum_of = |pattern: &u32| (0..9).filter(|bit| pattern >> bit & 1 == 1).map(|bit| ranks[bit]).sum::<f64>();
    let as_extreme = (0..512).filter(|pattern| sum_of(pattern) <= 2.5 + 6.0).count();
    assert_eq!(p_value(&differences), 2.0 * as_extreme as f64 / 512.0);
    assert_eq!(p_value(&[0.0, 0.0]), 1.0);

    // The negative ranks add up to 1,830, which is 2.390 standard deviations below the mean of 2,525.
    let many = Vec::from_iter((1..=100).map(|rank| f64::from(if rank <= 60 { -rank } else { rank })));
    assert!((p_value(&many) - 0.01687).abs() < 1e-4, "{}", p_value(&many));
}
