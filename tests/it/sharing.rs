//! What makes the low level fast without changing an answer: shared tables, stepping aside, and even loads.

use crate::command::Folder;
use crate::traffic::{Packet, Random, SECOND, START, host, pcap};

/// Usual traffic with stragglers, and in its second third a flood in which every packet has a new source.
fn traffic() -> Vec<Packet> {
    let random = &mut Random(2);
    let packet = |n: i64| {
        let time = START + n * SECOND / 2000 - if random.one_in(20_000) { 30 * SECOND } else { 0 };
        let usual = Packet { payload: Vec::new(), ..Packet::random(random, time, 200) };
        if n / 30_000 == 1 { Packet { addresses: Some((host(n as u32), host(9))), ..usual } } else { usual }
    };
    (0..90_000).map(packet).collect()
}

#[test]
fn queries_that_share_tables_give_what_each_gives_alone() {
    let keys =
        ["srcIP, destIP", "destIP, srcIP", "srcIP", "destIP", "destIP, destPort", "destPort", "protocol", "ttl, flags"];
    let sources = [
        "IP",
        "PKT",
        "TCP",
        "TCP WHERE syn",
        "UDP WHERE destPort = 53",
        "IP WHERE ttl > 1 AND vlan IS NULL AND len < 70",
    ];
    let aggregates =
        ["count(*)", "sum(len)", "avg(destPort)", "min(srcPort), max(ttl)", "count(flags)", "bit_or(flags)"];
    let random = &mut Random(3);
    let query = |n: usize| {
        let (keys, aggregates, source) = (random.pick(&keys), random.pick(&aggregates), random.pick(&sources));
        format!("QUERY q{n}: SELECT tb, {keys}, {aggregates} FROM {source} GROUP BY time/10 AS tb, {keys};")
    };
    let queries: Vec<String> = (0..24).map(query).collect();
    let folder = Folder::with("in", pcap(&traffic()));
    folder.write("all.gsql", queries.concat());
    let plan = folder.start("explain all.gsql", &[]).finish().stdout;
    assert!(plan.contains("from      shared table") && plan.contains("filters they pass"), "{plan}");

    let together =
        ["--threads 1", "--threads 3 --table-size 2000", "--threads 2 --table-size 5 --partitioning partial-key"]
            .map(|tuning| folder.run(&format!("run all.gsql -r in {tuning}"), &[]));
    assert!(together.iter().all(|done| done.stdout == together[0].stdout && done.packets("late") > 0));
    for (n, query) in queries.iter().enumerate() {
        let name = format!("\"query\":\"q{n}\"");
        let alone = folder.run("query -r in --threads 1", &[query]);
        assert!(together[0].stdout.lines().filter(|row| row.contains(&name)).eq(alone.stdout.lines()), "{query}");
        assert_eq!(together[1].stats["queries"][format!("q{n}")], alone.stats["queries"][format!("q{n}")]);
    }
}

#[test]
fn a_heavy_source_is_split_between_the_workers() {
    let random = &mut Random(5);
    let packet = |n: i64| {
        Packet::tcp(START + n * 1000, host(if random.below(10) < 6 { 1 } else { random.below(5000) as u32 }), host(2))
    };
    let folder = Folder::with("in", pcap(&(0..400_000).map(packet).collect::<Vec<_>>()));
    let run = |way: &str| {
        let done = folder.run(
            &format!("query -r in --threads 4 --chunk-size 64KiB --partitioning {way}"),
            &["SELECT srcIP, count(*) FROM IP GROUP BY srcIP"],
        );
        (done.by_worker().into_iter().max().unwrap(), done.stdout)
    };
    let (by_key, split) = (run("key"), run("partial-key"));
    assert!(by_key.0 > 240_000 && split.0 < 110_000, "{} and {}", by_key.0, split.0);
    assert!(split.1 == by_key.1 && run("round-robin").1 == by_key.1 && run("auto").1 == by_key.1);
}

#[test]
fn explain_measures_every_query_and_prints_no_row() {
    let folder = Folder::with("in", pcap(&traffic()[..5000]));
    folder.write(
        "q.gsql",
        "QUERY each: SELECT len FROM IP; QUERY grouped: SELECT srcIP, count(*) FROM IP GROUP BY srcIP",
    );
    let done = folder.start("explain q.gsql -r in", &[]).finish();
    let (_, table) = done.stdout.split_once("for each of 5,000 packets\n").unwrap();
    let costs = |name: &str| {
        let line = table.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap();
        line.split_whitespace().take(2).map(|cost| cost.parse::<f64>().unwrap() > 0.0).collect::<Vec<_>>()
    };
    assert_eq!(["each", "grouped", "(read and decode)"].map(costs), [[true, false], [true, true], [true, false]]);
    assert!(done.code == Some(0) && !done.stdout.contains('{'));
}
