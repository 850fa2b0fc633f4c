//! Tests the sampling operator: SUPERGROUP, CLEANING_WHEN and CLEANING_BY.

use std::collections::BTreeMap;

use wireql::Quality;
use wireql_traffic::packets::{Random, SECOND, heavy_flow_traffic, pcap};

use super::run_events;
use crate::support::command::TestDir;
use crate::support::library::{lines, number};

/// Returns events in which `a` has a Zipf distribution, and `b` is 0, 1 or 2.
fn skewed_events(seed: u64, count: i64, seconds: i64) -> Vec<(i64, i64, i64)> {
    let mut random = Random(seed);
    let event = |n| {
        let a = 5000f64.powf(random.below(1 << 30) as f64 / f64::from(1 << 30)) as i64;
        (n * seconds * SECOND / count, a, random.below(3) as i64)
    };
    (0..count).map(event).collect()
}

#[test]
fn the_operator_matches_a_plain_implementation() {
    let query = "SELECT time, b, a, count(*) AS n, count$(*), sum$(a) FROM events WHERE a % 7 <> count$(*) % 5
        GROUP BY time, b, a SUPERGROUP time, b HAVING n * 200 > count$(*)
        CLEANING_WHEN count_distinct$(*) > 30 CLEANING_BY count(*) * 50 > count$(*) OR a = max$(a)";
    #[derive(Default)]
    struct Supergroup {
        admitted: Vec<i64>,
        counts: BTreeMap<i64, usize>,
    }
    for seed in 0..10 {
        let events = skewed_events(seed, 6000, 3);
        let mut supergroups = BTreeMap::<_, Supergroup>::new();
        for &(time_ns, a, b) in &events {
            let Supergroup { admitted, counts } = supergroups.entry((time_ns / SECOND, b)).or_default();
            if a % 7 != admitted.len() as i64 % 5 {
                admitted.push(a);
                *counts.entry(a).or_default() += 1;
                if counts.len() > 30 {
                    counts.retain(|a, count| *count * 50 > admitted.len() || Some(a) == admitted.iter().max());
                }
            }
        }
        let mut expected = Vec::new();
        for ((time, b), Supergroup { admitted, counts }) in supergroups {
            let (total, sum) = (admitted.len(), admitted.iter().sum::<i64>());
            let kept = counts.into_iter().filter(|(_, n)| n * 200 > total);
            expected.extend(kept.map(|(a, n)| format!("{time},{b},{a},{n},{total},{sum}")));
        }
        assert!(expected.len() > 15, "{expected:?}");
        assert_eq!(lines(&run_events(query, 0, events)), expected, "seed {seed}");
    }
}

#[test]
fn lossy_counting_keeps_its_guarantees() {
    // The support is 1% and the error is 0.1%.
    let query = "SELECT a, count(*) AS n FROM events GROUP BY time/60 AS tb, a SUPERGROUP tb
        HAVING count(*) >= 0.009 * count$(*)
        CLEANING_WHEN count$(*) % 1000 = 0 CLEANING_BY count(*) + min((count$(*) - 1) / 1000) > count$(*) / 1000";
    for seed in 0..10 {
        let events = skewed_events(seed, 30_000, 60);
        let mut exact = BTreeMap::<i64, f64>::new();
        events.iter().for_each(|(_, a, _)| *exact.entry(*a).or_default() += 1.0);
        let rows = run_events(query, 0, events);
        let found = BTreeMap::from_iter(rows.iter().map(|row| (number(row, "a") as i64, number(row, "n"))));
        assert!(found.len() > 5 && rows[0].quality() == Quality::Estimated);
        for (a, count) in exact {
            let is_correct = found.get(&a).map_or(count < 300.0, |n| (count - 30.0..=count).contains(n));
            assert!(is_correct, "seed {seed}: {a} has {count}, and {:?} were counted", found.get(&a));
        }
    }
}

#[test]
fn a_window_without_a_removed_group_is_exact() {
    let query = "SELECT time, a FROM events GROUP BY time, a CLEANING_WHEN count_distinct$(*) > 2 CLEANING_BY a = 1";
    let rows = run_events(query, 0, [(0, 1, 0), (1, 2, 0), (SECOND, 1, 0), (SECOND, 2, 0), (SECOND, 3, 0)]);
    assert_eq!(lines(&rows), ["0,1", "0,2", "1,1"]);
    assert_eq!([rows[1].quality(), rows[2].quality()], [Quality::Exact, Quality::Estimated]);
}

#[test]
fn samples_do_not_depend_on_the_number_of_workers() {
    let dir = TestDir::with_file("in", pcap(&heavy_flow_traffic()));
    for query in [
        "SELECT tb, destIP, srcIP, count(*), sum$(len) FROM IP GROUP BY time/60 AS tb, destIP, srcIP SUPERGROUP tb, destIP
         CLEANING_WHEN count_distinct$(*) > 9 CLEANING_BY count(*) > 2",
        "SELECT time_ns, srcIP, sample_weight() FROM IP SAMPLE 9 BY len PER tumble(1m), protocol",
        "SELECT t, srcIP, sum(len) AS n, sample_weight() FROM IP GROUP BY tumble(20s) AS t, srcIP SAMPLE 5 BY n",
        "SELECT t, edge_count(spanner(srcIP, destIP, 3)), bloom_contains(bloom(srcIP, 9), 127.0.0.77) FROM IP GROUP BY tumble(9s) AS t",
    ] {
        assert!(dir.query_csv(query).rows.len() > 20, "{query}");
    }
}
