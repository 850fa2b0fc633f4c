//! Tests the SAMPLE clause, and the stored flow log that uses it.

use wireql::Quality;
use wireql_traffic::packets::{Packet, Random, SECOND, START, heavy_flow_traffic, host, pcap};

use super::run_events;
use crate::support::command::TestDir;
use crate::support::library::{lines, number};

#[test]
fn a_reservoir_keeps_every_row_with_the_same_probability() {
    const SEEDS: u64 = 600;
    // Half of the rows are identical, which must not make them more or less likely.
    let events = (0..100).map(|n| (n.min(50), n.min(50), 0));
    let mut times_kept = [0.0; 51];
    for seed in 0..SEEDS {
        let rows =
            run_events("SELECT a, sample_weight() AS weight FROM events SAMPLE 10 PER time", seed, events.clone());
        assert_eq!(rows.len(), 10);
        for row in &rows {
            assert_eq!((number(row, "weight"), row.quality()), (10.0, Quality::Estimated));
            times_kept[number(row, "a") as usize] += 1.0;
        }
    }
    let expected = SEEDS as f64 / 10.0;
    let chi_square: f64 = times_kept[..50].iter().map(|count| (count - expected).powi(2) / expected).sum();
    // With 50 degrees of freedom, the statistic exceeds 87 once in a thousand trials.
    assert!(chi_square < 87.0, "{chi_square}");
    assert!((times_kept[50] / (50.0 * expected) - 1.0).abs() < 0.05, "{}", times_kept[50]);
}

#[test]
fn a_priority_sample_estimates_any_subset_sum_without_bias_and_within_its_bound() {
    const SEEDS: u64 = 300;
    const SAMPLE_ROWS: f64 = 50.0;
    let mut random = Random(1);
    // The weights have a Pareto distribution. `a` selects the subset.
    let events = Vec::from_iter((0..1000).map(|n| (n, n % 3, 1_000_000 / (1 + random.below(10_000) as i64))));
    let query = "SELECT a, b, sample_weight() AS weight FROM events SAMPLE 50 BY b PER time";
    let samples = Vec::from_iter((0..SEEDS).map(|seed| run_events(query, seed, events.clone())));
    let total: f64 = events.iter().map(|event| event.2 as f64).sum();
    for subset in [0..1, 1..3, 0..3] {
        let exact: f64 = events.iter().filter(|event| subset.contains(&event.1)).map(|event| event.2 as f64).sum();
        let errors = Vec::from_iter(samples.iter().map(|rows| {
            let members = rows.iter().filter(|row| subset.contains(&(number(row, "a") as i64)));
            members.map(|row| number(row, "b") * number(row, "weight")).sum::<f64>() - exact
        }));
        let mean = errors.iter().sum::<f64>() / SEEDS as f64;
        let deviation = (errors.iter().map(|error| error * error).sum::<f64>() / SEEDS as f64).sqrt();
        assert!(mean.abs() < 3.5 * deviation / (SEEDS as f64).sqrt(), "{subset:?}: {mean} with {deviation}");
        assert!(deviation < (exact * total / (SAMPLE_ROWS - 1.0)).sqrt(), "{subset:?}: {deviation} of {exact}");
    }
}

#[test]
fn a_sample_that_has_every_row_is_exact() {
    let query = "SELECT time, a, sample_weight() FROM events SAMPLE 2 BY b PER time";
    let rows = run_events(query, 0, [(0, 1, 5), (1, 2, 0), (SECOND, 3, 9)]);
    assert_eq!(lines(&rows), ["0,1,1.0", "0,2,1.0", "1,3,1.0"]);
    assert!(rows.iter().all(|row| row.quality() == Quality::Exact));
}

#[test]
fn the_stored_flow_sample_has_a_fixed_size_and_estimates_the_bytes() {
    let dir = TestDir::with_file("in", pcap(&heavy_flow_traffic()));
    dir.run("run flow_sample -r in --history history --param sampled_flows=200", &[]);
    let query = "SELECT count(*) AS n, sum(bytes * weight) AS bytes, max(weight) FILTER (WHERE srcIP = 127.0.0.77) AS heavy \
                 FROM flow_sample";
    let stored = &dir.run("query --history history", &[query]).rows()[0];
    let exact = dir.run("query -r in", &["SELECT sum(bytes) AS bytes FROM TRAFFIC"]).column_sum("bytes");
    assert_eq!((stored["n"].as_u64(), stored["heavy"].as_f64()), (Some(800), Some(1.0)));
    assert!((stored["bytes"].as_f64().unwrap() / exact as f64 - 1.0).abs() < 0.1, "{stored} and {exact}");
}

#[test]
fn at_the_memory_limit_the_flow_sample_keeps_a_flood_and_a_plain_sample_is_a_lower_bound() {
    let flood = Vec::from_iter((0..200_000).map(|n| Packet::tcp(START + i64::from(n), host(1000 + n), host(1))));
    let dir = TestDir::with_file("in", pcap(&flood));
    dir.run("run flow_sample -r in --history history --param sampled_flows=500 --memory 8MiB", &[]);
    let query = "SELECT sum(packets * weight) AS n FROM flow_sample WHERE destIP = 127.0.0.1";
    let estimate = dir.run("query --history history", &[query]).rows()[0]["n"].as_f64().unwrap();
    assert!((170_000.0..230_000.0).contains(&estimate), "{estimate}");

    let query = "SELECT srcIP, sample_weight() FROM IP GROUP BY time, srcIP SAMPLE 5";
    assert_eq!(dir.run("query -r in --memory 2MiB", &[query]).rows()[0]["quality"], "lower_bound");
}

#[test]
fn a_stored_filter_and_graph_can_be_queried_later() {
    let dir = TestDir::with_file("in", pcap(&heavy_flow_traffic()));
    let store = "STORE peers: SELECT t, bloom(srcIP, 1000) AS sources, components(srcIP, destIP) AS graph FROM IP \
                 GROUP BY tumble(1m) AS t";
    dir.write("q.gsql", store);
    dir.run("run q.gsql -r in --history history", &[]);
    let query =
        "SELECT bloom_contains(sources, 127.0.0.66) AS found, component_size(graph, 127.0.0.99) AS size FROM peers";
    let output = dir.run("query --history history --format csv", &[query]);
    assert_eq!(output.stdout, "found,size\nfalse,\ntrue,3\ntrue,2\nfalse,\n");
}
