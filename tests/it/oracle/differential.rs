//! Compares the engine with the naive evaluator, on seeded random traffic and under several tunings.

use std::collections::HashSet;

use serde_json::Value;
use wireql_traffic::packets::{Packet, Random, SECOND, START, pcap, pcapng};

use super::evaluator::expr::{Expr, NamedExpr};
use super::evaluator::group::Grouping;
use super::evaluator::join::{Join, JoinKind};
use super::evaluator::{Query, TimeColumn};
use super::generator::expr::{aggregate, binary, column, integer};
use super::{evaluator as naive, generator as random_queries};
use crate::support::command::TestDir;

/// Sets of flags that change how the engine executes a query, and must not change its output.
const TUNINGS: [&str; 4] = [
    "-r in.pcap --threads 1",
    "-r in.pcapng --threads 2 --batch-size 7 --table-size 3 --chunk-size 4KiB --partitioning round-robin",
    "-r in.pcap --threads 3 --batch-size 1 --table-size 1 --chunk-size 333 --seed 9",
    "-r in.pcap --threads 5 --batch-size 64 --table-size 20 --chunk-size 30kB --partitioning partial-key",
];

/// The seeds to test: `WIREQL_SEEDS` if it is set, or else `default_range`.
/// `WIREQL_SEEDS=100..5000` tests more seeds, and `WIREQL_SEEDS=7..8` replays seed 7.
pub fn seeds(default_range: &str) -> std::ops::Range<u64> {
    let range = std::env::var("WIREQL_SEEDS").unwrap_or(default_range.into());
    let (start, end) = range.split_once("..").unwrap();
    start.parse().unwrap()..end.parse().unwrap()
}

/// Random packets that are mostly in time order, with occasional long silences and timestamps far in the future.
/// About one packet in ten is delayed by up to 6 s, so some are within the allowed lateness and some are beyond it.
fn random_traffic(random: &mut Random, count: usize, mean_gap_ns: i64) -> Vec<Packet> {
    let mut now = random.pick(&[START, START, 10 * SECOND]);
    let mut packets = Vec::new();
    for _ in 0..count {
        now += if random.one_in(300) { 200 * mean_gap_ns } else { random.below(2 * mean_gap_ns as u64) as i64 };
        let time = match random.below(200) {
            0 => now + 1_000_000 * SECOND,
            1..20 => now - random.below(6 * SECOND as u64) as i64,
            _ => now,
        };
        packets.push(Packet::random(random, time, 30));
    }
    packets
}

/// Creates a directory with `queries.gsql` and the two capture files that `TUNINGS` reads.
fn write_inputs(gsql: &str, packets: &[Packet]) -> TestDir {
    let dir = TestDir::with_file("queries.gsql", gsql);
    dir.write("in.pcap", pcap(packets));
    dir.write("in.pcapng", pcapng(packets));
    dir
}

/// Moves the rows of unordered queries to the end and sorts them. All other rows keep their order.
fn normalise_order(rows: &mut [Value], queries: &[Query]) {
    let is_unordered = |row: &Value| queries.iter().any(|query| query.is_unordered && row["query"] == query.name);
    rows.sort_by_cached_key(|row| is_unordered(row).then(|| row.to_string()));
}

/// Asserts that, under every tuning, the engine prints the same rows as the naive evaluator for the `printed` queries.
/// Returns the number of rows compared.
fn assert_matches_oracle(queries: &[Query], printed: &[&str], packets: &[Packet], lateness: &str, seed: u64) -> usize {
    let gsql: String = queries.iter().map(Query::to_string).collect();
    let dir = write_inputs(&gsql, packets);
    let lateness_ns = match lateness.strip_suffix('s') {
        Some(seconds) => seconds.parse::<i64>().unwrap() * SECOND,
        None => i64::MAX,
    };
    let mut expected = naive::run(queries, printed, packets, lateness_ns);
    normalise_order(&mut expected, queries);

    let stdouts = TUNINGS.map(|tuning| {
        let flags = format!("run queries.gsql --lateness {lateness} --select {} {tuning}", printed.join(" --select "));
        let output = dir.start(&flags, &[]).finish();
        assert_eq!(output.code, Some(0), "seed {seed}\n{gsql}{}", output.stderr);
        let output = output.assert_success();

        // The naive evaluator does not model quality. The comparison between tunings below still covers it.
        let mut rows = output.rows();
        let inexact_rows = rows.iter_mut().filter_map(|row| row.as_object_mut()?.remove("quality")).count();
        assert!(
            inexact_rows == 0 || output.packets("late") > 0,
            "seed {seed}: a row is marked as inexact, although no packet was late"
        );
        normalise_order(&mut rows, queries);
        for index in 0..rows.len().max(expected.len()) {
            assert_eq!(rows.get(index), expected.get(index), "seed {seed}, row {index}: {flags}\n{gsql}");
        }
        output.stdout
    });
    assert!(stdouts.iter().all(|stdout| *stdout == stdouts[0]), "seed {seed}: the output differs between tunings");
    expected.len()
}

/// Three queries that count the packets of each flow in each minute, find each source's heaviest flow, and join
/// consecutive minutes.
fn heavy_flow_queries() -> [Query; 3] {
    let unchanged = |name: &str| NamedExpr::new(column(name), name);
    let renamed = |from: &str, to: &str| NamedExpr::new(column(from), to);
    let group_by = |keys| Some(Grouping { keys, ..Grouping::default() });
    let minutes = |expr: Expr, lag_secs| TimeColumn { expr, period_secs: 60, lag_secs };

    let flows = Query {
        name: "flows".into(),
        from: vec!["TCP".into()],
        time_columns: vec![minutes(binary(column("time"), "/", integer(60)), 0)],
        grouping: group_by(vec![unchanged("srcIP"), unchanged("destIP")]),
        select: vec![
            renamed("w", "tb"),
            unchanged("srcIP"),
            unchanged("destIP"),
            NamedExpr::new(aggregate("count(*)", []), "cnt"),
        ],
        ..Query::default()
    };
    let heavy_flows = Query {
        name: "heavy_flows".into(),
        from: vec!["flows".into()],
        time_columns: vec![minutes(column("tb"), 0)],
        grouping: group_by(vec![unchanged("srcIP")]),
        select: vec![
            renamed("w", "tb"),
            unchanged("srcIP"),
            NamedExpr::new(aggregate("max({})", [column("cnt")]), "max_cnt"),
        ],
        ..Query::default()
    };
    let next_minute = binary(column("b.tb"), "+", integer(1));
    let flow_pairs = Query {
        name: "flow_pairs".into(),
        from: vec!["heavy_flows".into(); 2],
        time_columns: vec![minutes(column("a.tb"), 0), minutes(next_minute.clone(), -60)],
        join: Some(Join {
            kind: JoinKind::Inner,
            on: vec![binary(column("a.srcIP"), "=", column("b.srcIP")), binary(column("a.tb"), "=", next_minute)],
            ..Join::default()
        }),
        select: vec![
            renamed("a.tb", "tb"),
            renamed("a.srcIP", "srcIP"),
            renamed("a.max_cnt", "now"),
            renamed("b.max_cnt", "before"),
        ],
        ..Query::default()
    };
    [flows, heavy_flows, flow_pairs]
}

#[test]
fn heavy_flow_queries_match_the_oracle() {
    let queries = heavy_flow_queries();
    for seed in 0..3 {
        let packets = random_traffic(&mut Random(seed), 8000, SECOND / 30);
        let rows = assert_matches_oracle(&queries, &["flows", "heavy_flows", "flow_pairs"], &packets, "2s", seed);
        assert!(rows > 500);
    }
}

#[test]
fn random_queries_match_the_oracle() {
    // With these seeds, a query takes its time column from an `early` query that reads a join.
    const REGRESSION_SEEDS: [u64; 2] = [603, 825];
    let mut rows = 0;
    for seed in seeds("0..100").chain(REGRESSION_SEEDS) {
        let random = &mut Random(seed);
        let queries = random_queries::queries(random);
        let packets = random_traffic(random, 600, SECOND / 12);
        // Always print the last query, and print each of the others with probability 2/3.
        let printed: Vec<&str> =
            queries.iter().map(|query| query.name.as_str()).filter(|name| *name == "q4" || !random.one_in(3)).collect();
        let lateness = random.pick(&["2s", "2s", "0s", "all"]);
        rows += assert_matches_oracle(&queries, &printed, &packets, lateness, seed);
    }
    assert!(rows > 0, "no query returned a row, so nothing was compared");
}

#[test]
fn shedding_is_deterministic_and_rows_marked_exact_are_correct() {
    let mut exact_rows = 0;
    let mut inexact_rows = 0;
    for seed in seeds("0..50") {
        let random = &mut Random(seed);
        let gsql: String = random_queries::queries(random).iter().map(Query::to_string).collect();
        // Compress the middle third of the packets into a burst that exceeds the budget.
        let mut packets = random_traffic(random, 900, SECOND / 12);
        let burst_start = packets[300].time;
        for (n, packet) in (0..).zip(&mut packets[300..600]) {
            packet.time = burst_start + n * SECOND / 200;
        }
        let dir = write_inputs(&gsql.replacen("QUERY q1:", "QUERY q1 (priority = low):", 1), &packets);
        // Every run needs the same `--seed` to sample the same packets.
        let run = |flags: &str| {
            dir.run(&format!("run queries.gsql --lateness all --seed 9 {}", flags.replace("--seed 9", "")), &[])
        };
        let unshed = run(TUNINGS[0]);
        let [shed, others @ ..] = TUNINGS.map(|tuning| run(&format!("{tuning} --budget 40")));
        for other in others {
            assert!(other.stdout == shed.stdout, "seed {seed}: the output differs between tunings\n{gsql}");
            assert_eq!(other.stats["packets"], shed.stats["packets"], "seed {seed}\n{gsql}");
        }

        let correct_rows: HashSet<&str> = unshed.stdout.lines().collect();
        // After shedding ends, `rows(N)` windows are exact again, but they start at different packets.
        let has_row_windows = gsql.contains("GROUP BY rows(");
        for row in shed.stdout.lines() {
            if row.contains("\"quality\":") {
                inexact_rows += 1;
            } else {
                exact_rows += 1;
                assert!(correct_rows.contains(row) || has_row_windows, "seed {seed}: {row} is wrong\n{gsql}");
            }
        }
    }
    assert!(exact_rows > 0 && inexact_rows > 0);
}
