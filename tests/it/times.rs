//! Disorder, wild timestamps, gaps, and times near zero, against the rule for the input clock.

use crate::command::Folder;
use crate::files::BY_SECOND;
use crate::traffic::{Packet, Random, SECOND, START, host, pcap};

const YEAR: i64 = 365 * 86_400 * SECOND;

fn folder(times: &[i64]) -> Folder {
    let packets: Vec<_> = (0..).zip(times).map(|(n, &time)| Packet::tcp(time, host(n % 50), host(2))).collect();
    Folder::with("in", pcap(&packets))
}

/// The packets whose second has ended, by two seconds, when they come.
fn late(times: &[i64]) -> u64 {
    let clocks = times.windows(2).scan(i64::MIN, |clock, pair| {
        *clock = pair[0].min(pair[1]).max(*clock);
        Some((*clock, pair[1]))
    });
    clocks.filter(|(clock, time)| (time / SECOND + 1) * SECOND <= clock - 2 * SECOND).count() as u64
}

#[test]
fn disorder_within_the_lateness_changes_nothing_and_beyond_it_the_same_packets_are_late() {
    let random = &mut Random(5);
    for (disorder, is_within) in [(2 * SECOND, true), (5 * SECOND, false)] {
        let mut times: Vec<i64> =
            (0..20_000).map(|n| START + n * SECOND / 300 - random.below(disorder as u64) as i64).collect();
        let (shuffled, expected_late) = (folder(&times), late(&times));
        assert_eq!(expected_late == 0, is_within);
        let runs = ["1", "2", "5"]
            .map(|threads| shuffled.run("query -r in --chunk-size 3kB --threads", &[threads, BY_SECOND]));
        assert!(runs.iter().all(|done| done.packets("late") == expected_late && done.stdout == runs[0].stdout));
        times.sort();
        assert_eq!(folder(&times).run("query -r in", &[BY_SECOND]).stdout == runs[0].stdout, is_within);
    }
}

#[test]
fn wild_times_gaps_and_steps_lose_only_what_the_rule_says() {
    let steady = |from: i64| (0..100).map(move |n| from + n * SECOND / 10);
    let with = |at: usize, wild: i64| {
        let mut times: Vec<i64> = steady(START).collect();
        times.insert(at, wild);
        times
    };
    for (times, expected_late) in [
        (with(0, START + 50 * YEAR), 0),
        (with(50, START + 50 * YEAR), 0),
        (with(0, 0), 0),
        (with(50, 0), 1),
        (steady(0).collect(), 0),
        (steady(0).chain(steady(START)).chain(steady(START + 60 * YEAR)).collect(), 0),
        (steady(START).chain(steady(START - 3600 * SECOND)).collect(), 100),
    ] {
        let folder = folder(&times);
        let done = folder.run("query -r in --threads 3 --chunk-size 1kB", &[BY_SECOND]);
        assert_eq!([done.packets("late"), late(&times)], [expected_late; 2]);
        assert_eq!(done.total("n") + expected_late, times.len() as u64);
        assert_eq!(folder.run("query -r in --lateness all", &[BY_SECOND]).total("n"), times.len() as u64);
        assert_eq!(folder.run("run heavy_flows -r in --budget 1000", &[]).packets("shed"), 0);
    }
    for wild in [0, START + 50 * YEAR] {
        assert_eq!(folder(&with(0, wild)).run("query -r in --duration 5s", &[BY_SECOND]).total("n"), 51);
    }
}
