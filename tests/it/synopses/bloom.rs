//! Tests `bloom`, `bloom_contains` and `first_seen`.

use wireql::Quality;
use wireql_traffic::packets::SECOND;

use super::run_events;
use crate::support::library::{lines, number};

#[test]
fn a_full_filter_has_no_false_negatives_and_one_false_positive_in_a_thousand() {
    const CAPACITY: i64 = 2000;
    const STRANGERS: i64 = 10_000;
    let query = "QUERY known: SELECT time, bloom(a, 2000) AS members FROM events WHERE b = 1 GROUP BY time;
        SELECT b, count_if(bloom_contains(members, a)) AS found FROM events JOIN known USING (time) GROUP BY time, b";
    let mut false_positives = 0.0;
    for seed in 0..20 {
        let events = (0..CAPACITY + STRANGERS).map(|n| (n, seed * 1_000_000 + n, (n < CAPACITY).into()));
        let rows = run_events(query, 0, events);
        assert_eq!(number(&rows[1], "found"), CAPACITY as f64);
        false_positives += number(&rows[0], "found");
    }
    // 200 are expected, with a standard deviation of 14.
    assert!((140.0..260.0).contains(&false_positives), "{false_positives}");
}

#[test]
fn an_overfull_filter_confirms_nothing() {
    let query = "SELECT bloom_contains(bloom(a, 9000), 5), bloom_contains(bloom(a, 1000), 5) FROM events";
    assert_eq!(lines(&run_events(query, 0, (0..9000).map(|n| (n, n, 0)))), ["true,"]);
}

#[test]
fn first_seen_learns_then_reports_new_values_and_forgets_unused_ones() {
    let query = "SELECT time, a, first_seen(a, 100s, 10s) OVER (PARTITION BY b ORDER BY timestamp) FROM events";
    let events = [
        (0, 1, 0),
        (5, 2, 0),
        (10, 1, 0),
        (11, 3, 0),
        (12, 3, 0),
        (13, 3, 1),
        (104, 1, 0),
        (150, 2, 0),
        (210, 1, 0),
        (220, 3, 0),
    ];
    let rows = run_events(query, 0, events.map(|(second, a, b)| (second * SECOND, a, b)));
    let expected = "0,1, 5,2, 10,1,false 11,3,true 12,3,false 13,3, 104,1,false 150,2,false 210,1,false 220,3,true";
    assert_eq!(lines(&rows).join(" "), expected);
}

#[test]
fn first_seen_misses_few_new_values_and_marks_the_rows_when_its_capacity_is_too_small() {
    let query = |capacity| {
        format!(
            "SELECT count_if(is_new) AS n FROM (SELECT timestamp, first_seen(a, 1h, 0s, {capacity}) \
             OVER (ORDER BY timestamp) AS is_new FROM events)"
        )
    };
    let twice = |seed: i64| (0..20_000).map(move |n| (n, seed * 1_000_000 + n % 10_000, 0));
    let missed: f64 = (0..10).map(|seed| 10_000.0 - number(&run_events(&query(10_000), 0, twice(seed))[0], "n")).sum();
    assert!((0.0..100.0).contains(&missed), "{missed} of 100,000 were missed");
    assert_eq!(run_events(&query(1000), 0, twice(0))[0].quality(), Quality::Estimated);
}
