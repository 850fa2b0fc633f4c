//! Tests the input clock against disorder, outlying timestamps, gaps, clock steps and times near zero.

use wireql_traffic::packets::{Packet, Random, SECOND, START, host, pcap};

use super::single_file::COUNT_BY_SECOND;
use crate::support::command::TestDir;

const YEAR: i64 = 365 * 86_400 * SECOND;
const DEFAULT_LATENESS: i64 = 2 * SECOND;

fn capture_at(times: &[i64]) -> TestDir {
    let packets: Vec<_> = (0..).zip(times).map(|(n, &time)| Packet::tcp(time, host(n % 50), host(2))).collect();
    TestDir::with_file("in", pcap(&packets))
}

/// Counts the packets that are late for one-second windows, according to the documented rule: the input clock is the
/// latest time that two consecutive packets have reached, and a window closes `DEFAULT_LATENESS` after its end.
fn count_late(times: &[i64]) -> u64 {
    let mut input_clock = i64::MIN;
    let mut late = 0;
    for pair in times.windows(2) {
        input_clock = input_clock.max(pair[0].min(pair[1]));
        let window_end = (pair[1] / SECOND + 1) * SECOND;
        if window_end <= input_clock - DEFAULT_LATENESS {
            late += 1;
        }
    }
    late
}

#[test]
fn disorder_within_the_lateness_has_no_effect_and_beyond_it_lateness_is_deterministic() {
    let random = &mut Random(5);
    for (max_delay, is_within_lateness) in [(2 * SECOND, true), (5 * SECOND, false)] {
        let mut times: Vec<i64> =
            (0..20_000).map(|n| START + n * SECOND / 300 - random.below(max_delay as u64) as i64).collect();
        let expected_late = count_late(&times);
        assert_eq!(expected_late == 0, is_within_lateness);

        let disordered = capture_at(&times);
        let outputs = ["1", "2", "5"]
            .map(|threads| disordered.run("query -r in --chunk-size 3kB --threads", &[threads, COUNT_BY_SECOND]));
        for output in &outputs {
            assert_eq!(output.packets("late"), expected_late);
            assert_eq!(output.stdout, outputs[0].stdout);
        }
        times.sort();
        let ordered_output = capture_at(&times).run("query -r in", &[COUNT_BY_SECOND]);
        assert_eq!(ordered_output.stdout == outputs[0].stdout, is_within_lateness);
    }
}

#[test]
fn outliers_gaps_and_clock_steps_make_only_the_predicted_packets_late() {
    // Ten packets a second for ten seconds.
    let steady = |start: i64| (0..100).map(move |n| start + n * SECOND / 10);
    let with_outlier = |index: usize, outlier: i64| {
        let mut times: Vec<i64> = steady(START).collect();
        times.insert(index, outlier);
        times
    };
    for (times, expected_late) in [
        (with_outlier(0, START + 50 * YEAR), 0),
        (with_outlier(50, START + 50 * YEAR), 0),
        (with_outlier(0, 0), 0),
        (with_outlier(50, 0), 1),
        (steady(0).collect(), 0),
        (steady(0).chain(steady(START)).chain(steady(START + 60 * YEAR)).collect(), 0),
        (steady(START).chain(steady(START - 3600 * SECOND)).collect(), 100),
    ] {
        let dir = capture_at(&times);
        let output = dir.run("query -r in --threads 3 --chunk-size 1kB", &[COUNT_BY_SECOND]);
        assert_eq!(count_late(&times), expected_late);
        assert_eq!(output.packets("late"), expected_late);
        assert_eq!(output.column_sum("n") + expected_late, times.len() as u64);
        assert_eq!(dir.run("query -r in --lateness all", &[COUNT_BY_SECOND]).column_sum("n"), times.len() as u64);
        assert_eq!(dir.run("run heavy_flows -r in --budget 1000", &[]).packets("shed"), 0);
    }
    // An outlier in the first packet does not move the start of `--duration`.
    for outlier in [0, START + 50 * YEAR] {
        let dir = capture_at(&with_outlier(0, outlier));
        assert_eq!(dir.run("query -r in --duration 5s", &[COUNT_BY_SECOND]).column_sum("n"), 51);
    }
}
