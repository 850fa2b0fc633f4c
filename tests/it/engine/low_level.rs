//! Tests low-level optimisations that must not change results: shared aggregation, bypassing partial aggregation, and
//! splitting hot keys between workers. Also tests the costs that `wireql explain` measures.

use wireql_traffic::packets::{Packet, Random, SECOND, START, host, pcap};

use crate::support::command::{RunOutput, TestDir};

/// Random traffic with a few late packets. In the middle third, every packet has a new source, which makes the workers
/// bypass partial aggregation.
fn traffic_with_flood() -> Vec<Packet> {
    let random = &mut Random(2);
    let packet = |n: i64| {
        let time = START + n * SECOND / 2000 - if random.one_in(20_000) { 30 * SECOND } else { 0 };
        let ordinary = Packet { payload: Vec::new(), ..Packet::random(random, time, 200) };
        if n / 30_000 == 1 { Packet { addresses: Some((host(n as u32), host(9))), ..ordinary } } else { ordinary }
    };
    (0..90_000).map(packet).collect()
}

#[test]
fn shared_aggregation_returns_the_same_rows_as_each_query_alone() {
    let keys = [
        "srcIP, destIP",
        "destIP, srcIP",
        "srcIP",
        "destIP",
        "destIP, destPort",
        "destPort",
        "protocol",
        "ttl, flags",
        "prefix(destIP, 24, 48)",
    ];
    let sources = [
        "IP",
        "PKT",
        "TCP",
        "TCP WHERE syn",
        "UDP WHERE destPort = 53",
        "IP WHERE ttl > 1 AND vlan IS NULL AND len < 70",
    ];
    let aggregates = [
        "count(*)",
        "sum(len)",
        "avg(destPort)",
        "min(srcPort), max(ttl)",
        "count(flags)",
        "bit_or(flags)",
        "approx_count_distinct(destIP), sum(packets)",
    ];
    let random = &mut Random(3);
    let query = |n: usize| {
        let keys = random.pick(&keys);
        let aggregates = random.pick(&aggregates);
        let source = random.pick(&sources);
        let window = random.pick(&["time/10", "time/10", "time/5", "tumble(20s)", "hop(10s, 5s)"]);
        let priority = random.pick(&["low", "normal", "critical"]);
        format!(
            "QUERY q{n} (priority = {priority}): SELECT tb, {keys}, {aggregates} FROM {source} GROUP BY {window} AS tb, {keys};"
        )
    };
    let queries: Vec<String> = (0..40).map(query).collect();
    let dir = TestDir::with_file("in", pcap(&traffic_with_flood()));
    dir.write("all.gsql", queries.concat());
    let plan = dir.start("explain all.gsql", &[]).finish().stdout;
    assert!(plan.contains("from      shared table") && plan.contains("filters they pass"), "{plan}");

    let together =
        ["--threads 1", "--threads 3 --table-size 2000", "--threads 2 --table-size 5 --partitioning partial-key"]
            .map(|tuning| dir.run(&format!("run all.gsql -r in {tuning}"), &[]));
    assert!(together.iter().all(|output| output.stdout == together[0].stdout && output.packets("late") > 0));
    for (n, query) in queries.iter().enumerate() {
        let query_field = format!("\"query\":\"q{n}\"");
        let alone = dir.run("query -r in --threads 1", &[query]);
        assert!(
            together[0].stdout.lines().filter(|row| row.contains(&query_field)).eq(alone.stdout.lines()),
            "{query}"
        );
        assert_eq!(together[1].stats["queries"][format!("q{n}")], alone.stats["queries"][format!("q{n}")]);
    }
}

#[test]
fn partial_key_partitioning_splits_a_heavy_source_between_workers() {
    let random = &mut Random(5);
    let packet = |n: i64| {
        // Host 1 sends 60% of the packets.
        let source = if random.below(10) < 6 { 1 } else { random.below(5000) as u32 };
        Packet::tcp(START + n * 1000, host(source), host(2))
    };
    let dir = TestDir::with_file("in", pcap(&(0..400_000).map(packet).collect::<Vec<_>>()));
    let [by_key, partial_key, round_robin, auto] = ["key", "partial-key", "round-robin", "auto"].map(|partitioning| {
        let flags = format!("query -r in --threads 4 --chunk-size 64KiB --partitioning {partitioning}");
        dir.run(&flags, &["SELECT srcIP, count(*) FROM IP GROUP BY srcIP"])
    });
    let busiest_worker = |output: &RunOutput| output.packets_per_worker().into_iter().max().unwrap();
    assert!(busiest_worker(&by_key) > 240_000, "{:?}", by_key.packets_per_worker());
    assert!(busiest_worker(&partial_key) < 110_000, "{:?}", partial_key.packets_per_worker());
    for output in [partial_key, round_robin, auto] {
        assert!(output.stdout == by_key.stdout, "the rows depend on the partitioning");
    }
}

#[test]
fn explain_with_a_capture_measures_every_query_and_prints_no_rows() {
    let dir = TestDir::with_file("in", pcap(&traffic_with_flood()[..5000]));
    dir.write("q.gsql", "QUERY each: SELECT len FROM IP; QUERY grouped: SELECT srcIP, count(*) FROM IP GROUP BY srcIP");
    let output = dir.start("explain q.gsql -r in", &[]).finish();
    let (_, table) = output.stdout.split_once("for each of 5,000 packets\n").unwrap();
    // Returns whether a row of the table has a non-zero cost at the low level and at the high level.
    let has_costs = |name: &str| {
        let line = table.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap();
        line.split_whitespace().take(2).map(|cost| cost.parse::<f64>().unwrap() > 0.0).collect::<Vec<_>>()
    };
    assert_eq!(has_costs("each"), [true, false]);
    assert_eq!(has_costs("grouped"), [true, true]);
    assert_eq!(has_costs("(read and decode)"), [true, false]);
    assert!(output.code == Some(0) && !output.stdout.contains('{'));
}
