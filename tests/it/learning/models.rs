//! Tests `hoeffding_tree`, `amrules` and `clustream`.

use std::collections::BTreeSet;

use wireql::{Quality, Row, Value};

use super::{run_events, uniform_events};
use crate::support::library::{lines, number};

/// Returns a measure of the predictions `p` for each 5,000 seconds.
fn scores(model: &str, measure: &str, events: Vec<(i64, [f64; 3])>) -> Vec<f64> {
    let query = format!(
        "SELECT {measure} AS score FROM (SELECT time, x, y, z, {model} OVER (ORDER BY time) AS p FROM events) GROUP BY time/5000"
    );
    run_events(&query, events).iter().map(|row| number(row, "score")).collect()
}

fn text(row: &Row, column: &str) -> String {
    row.get(column).unwrap().to_string()
}

#[test]
fn a_tree_learns_a_rule_and_relearns_it_after_a_drift() {
    // Naive Bayes alone cannot learn this rule, which is reversed after 15,000 rows.
    let label = |second, x: f64, y: f64| f64::from(((x > 0.3) != (y > 0.7)) != (second >= 15_000));
    let accuracies = scores("hoeffding_tree(z = 1, x, y)", "accuracy(p, z = 1)", uniform_events(30_000, label));
    assert!(accuracies[2] > 0.95 && accuracies[3] < accuracies[2] && accuracies[5] > 0.95, "{accuracies:?}");
}

#[test]
fn a_model_predicts_a_row_before_it_learns_that_row() {
    let noise = uniform_events(5000, |second, x, _| (x * 10_000.0 + (second / 7) as f64) % 2.0);
    let accuracy = scores("hoeffding_tree(z > 0.5, y)", "accuracy(p, z > 0.5)", noise)[0];
    assert!((0.45..0.55).contains(&accuracy), "{accuracy}");

    let query = "SELECT hoeffding_tree(CAST(z AS integer), x) OVER w, amrules(z, x) OVER w, clustream(2, 1h, x) OVER w
                 FROM events WINDOW w AS (ORDER BY time)";
    assert_eq!(lines(&run_events(query, [(0, [1.0, 0.0, 7.0]), (1, [1.0, 0.0, 9.0])])), [",,", "7,7.0,1"]);
}

#[test]
fn a_prediction_has_a_confidence_and_names_its_tests() {
    let query = "SELECT hoeffding_tree(if(x > 0.5, 'high', 'low'), x, y) OVER w AS p, confidence(p) AS sure, explanation(p) AS why,
                     explanation(amrules(z, x, y) OVER w) AS rule
                 FROM events WINDOW w AS (ORDER BY time)";
    let mut events = uniform_events(3000, |_, _, y| if y > 0.5 { 100.0 } else { 0.0 });
    events.extend([(3000, [0.9, 0.9, 100.0]), (3001, [0.9, 0.1, 0.0])]);
    let rows = run_events(query, events);
    let row = &rows[3000];
    assert!(
        text(row, "p") == "high" && number(row, "sure") > 0.95 && text(row, "why").starts_with("x > 0."),
        "{row:?}"
    );
    assert!(rows[3000..].iter().any(|row| text(row, "rule").starts_with("y ")), "{:?}", &rows[3000..]);
}

#[test]
fn labels_can_arrive_late_from_another_stream() {
    // Each case has its id in `y`. Its label follows 100 seconds later, in a row without `x`.
    let cases = uniform_events(2000, |_, _, _| f64::NAN).into_iter().map(|(second, [x, ..])| (second, x));
    let rows_of = |(second, x): (i64, f64)| {
        [(second, [x, second as f64, f64::NAN]), (second + 100, [f64::NAN, second as f64, x.round()])]
    };
    let mut events = Vec::from_iter(cases.flat_map(rows_of));
    events.sort_by_key(|(second, _)| *second);
    let query = "QUERY cases: SELECT time, y AS id, x FROM events WHERE x IS NOT NULL;
        QUERY labels: SELECT time, y AS id, z = 1 AS label FROM events WHERE z IS NOT NULL;
        QUERY examples: SELECT time, x, NULL AS label FROM cases
            UNION ALL SELECT l.time, x, label FROM cases c JOIN labels l ON c.id = l.id AND l.time BETWEEN c.time AND c.time + 600;
        SELECT min(time) AS first, accuracy(p, x >= 0.5) AS score
        FROM (SELECT time, x, label, hoeffding_tree(label, x) OVER (ORDER BY time) AS p FROM examples)
        WHERE label IS NULL AND p IS NOT NULL";
    let row = &run_events(query, events)[0];
    assert!((100.0..=101.0).contains(&number(row, "first")) && number(row, "score") > 0.95, "{row:?}");
}

#[test]
fn too_many_classes_mark_the_rows() {
    let rows = run_events(
        "SELECT hoeffding_tree(time, x) OVER (ORDER BY time) FROM events",
        uniform_events(70, |_, _, _| 0.0),
    );
    assert_eq!([rows[60].quality(), rows[69].quality()], [Quality::Exact, Quality::Estimated]);
}

#[test]
fn rules_learn_a_piecewise_linear_function_and_follow_a_drift() {
    let target = |second, x: f64, y: f64| if (x > 0.5) == (second < 15_000) { 1000.0 + 200.0 * y } else { 100.0 * x };
    let errors = scores("amrules(z, x, y)", "mean_error(p, z)", uniform_events(30_000, target));
    // The best single linear model has an error of more than 200.
    assert!(errors[2] < 40.0 && errors[3] > errors[2] && errors[5] < 40.0, "{errors:?}");
}

#[test]
fn one_outlier_does_not_change_the_scale_of_a_feature() {
    let mut events = uniform_events(10_000, |_, x, _| 100.0 * x);
    events[4990].1[0] = 1e9;
    let errors = scores("amrules(z, x, y)", "mean_error(p, z)", events);
    assert!(errors[1] < 0.5, "{errors:?}");
}

#[test]
fn clusters_keep_their_numbers_and_forget_what_is_beyond_the_horizon() {
    // There are three blobs. The one at 20 moves to 50 after 5,000 rows.
    let blob = |second: i64| [0.0, 10.0, if second < 5000 { 20.0 } else { 50.0 }][second as usize % 3];
    let query =
        "SELECT clustream(3, 1000s, z, y) OVER (ORDER BY time) AS c, cluster_distance(c) AS distance FROM events";
    let rows = run_events(query, uniform_events(9000, |second, x, _| blob(second) + x));
    let clusters_of =
        |blob: usize, rows: &[Row]| BTreeSet::from_iter(rows.iter().skip(blob).step_by(3).map(|row| text(row, "c")));
    for settled in [&rows[300..4998], &rows[6600..]] {
        let clusters = [0, 1, 2].map(|blob| clusters_of(blob, settled));
        assert!(clusters.iter().all(|it| it.len() == 1) && BTreeSet::from_iter(&clusters).len() == 3, "{clusters:?}");
        assert!(settled.iter().all(|row| number(row, "distance") < 1.0));
    }
    assert!(number(&rows[5000], "distance") > 25.0);
}

#[test]
fn null_infinite_huge_and_constant_features_do_not_spoil_a_model() {
    let odd_values = [f64::NAN, f64::INFINITY, f64::MAX, -f64::MAX, 0.0, f64::MIN_POSITIVE];
    let mut events = uniform_events(10_000, |_, x, _| 100.0 * x);
    events.iter_mut().for_each(|(second, [_, y, _])| *y = odd_values[*second as usize % 6]);
    let features = "x, y, 7, CAST(NULL AS float), if(time % 50 = 0, NULL, x), x > 2";
    assert!(scores(&format!("hoeffding_tree(z > 50, {features})"), "accuracy(p, z > 50)", events.clone())[1] > 0.95);
    assert!(scores(&format!("amrules(z, {features})"), "mean_error(p, z)", events.clone())[1] < 3.0);
    assert_eq!(scores(&format!("clustream(4, 1h, {features})"), "count(p)", events.clone())[1], 5000.0);
    for model in ["amrules(y, x)", "seasonal_baseline(y, y)"] {
        let rows = run_events(&format!("SELECT {model} OVER (ORDER BY time) FROM events"), events.clone());
        assert!(rows.iter().any(|row| row.values() != [Value::Null]), "{model}");
    }
}
