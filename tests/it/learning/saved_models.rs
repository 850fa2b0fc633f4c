//! Tests that models are the same on any number of workers, and that they survive files, restarts and reloads.

use std::fmt::Write;
use std::ops::Range;

use wireql_traffic::packets::{Packet, Random, SECOND, START, heavy_flow_traffic, host, pcap};

use super::uniform_events;
use crate::support::command::{BINARY, TestDir};
#[cfg(target_os = "linux")]
use crate::support::namespace::Namespace;

const QUERIES: &str = "
    QUERY learned: SELECT time, site, hoeffding_tree(z > 5, x, y) OVER w AS class, explanation(class) AS why, amrules(z, x, y) OVER w AS number,
        clustream(2, 2d, x, y) OVER w AS cluster, seasonal_baseline(z) OVER w AS usual
    FROM input WINDOW w AS (PARTITION BY site ORDER BY time)";
const STORED_MODELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/models-1");

/// Returns a CSV file with a row every two minutes, for two sites in turn.
fn examples(rows: Range<usize>) -> String {
    let mut text = String::from("time,site,x,y,z\n");
    for (index, [x, y, z]) in &uniform_events(3000, |_, x, y| if x > 0.5 { 10.0 + y } else { y })[rows] {
        writeln!(text, "{},site{},{x},{y},{z}", 1_700_000_000 + 120 * index, index % 2).unwrap();
    }
    text
}

fn directory() -> TestDir {
    let dir = TestDir::with_file("q.gsql", QUERIES);
    for (name, rows) in [("all.csv", 0..3000), ("first.csv", 0..2000), ("rest.csv", 2000..3000)] {
        dir.write(name, examples(rows));
    }
    dir
}

fn shell(dir: &TestDir, arguments: &str) -> String {
    String::from_utf8(dir.shell(&format!("'{BINARY}' {arguments}"))).unwrap()
}

#[test]
fn a_run_that_starts_from_saved_models_continues_exactly() {
    let dir = directory();
    let uninterrupted = shell(&dir, "run q.gsql -r all.csv --threads 1");
    shell(&dir, "model save q.gsql -r first.csv -o saved --threads 3");
    let continued = shell(&dir, "run q.gsql -r rest.csv --models saved --threads 2");
    assert!(continued.lines().count() == 1000 && uninterrupted.ends_with(&continued));
    assert!(!uninterrupted.ends_with(&shell(&dir, "run q.gsql -r rest.csv")));
    if std::env::var_os("WIREQL_STORE_MODELS").is_some() {
        std::fs::copy(dir.path("saved"), STORED_MODELS).unwrap();
    }
}

#[test]
fn version_1_models_are_shown_and_predict() {
    let dir = directory();
    let shown = shell(&dir, &format!("model show --models '{STORED_MODELS}' --partition site1"));
    let headings = Vec::from_iter(shown.lines().filter_map(|line| line.strip_suffix(" for site = site1")));
    let calls = ["amrules(z, x, y)", "clustream(2, 2d, x, y)", "hoeffding_tree(z > 5, x, y)", "seasonal_baseline(z)"];
    assert_eq!(headings, calls.map(|call| format!("learned: {call}")), "{shown}");
    for expected in ["  IF x ", "  OTHERWISE ", "  cluster 2: x = 0.", " THEN true (", "  Sunday "] {
        assert!(shown.contains(expected), "{expected} is not in {shown}");
    }
    let first = &dir.run(&format!("run q.gsql -r rest.csv --models {STORED_MODELS}"), &[]).rows()[0];
    assert!(["class", "number", "cluster", "usual"].iter().all(|column| !first[column].is_null()), "{first}");
}

#[test]
fn unusable_model_files_are_reported_and_damaged_states_cause_no_panic() {
    let (dir, stored) = (directory(), std::fs::read(STORED_MODELS).unwrap());
    let run_from = |file: &[u8]| {
        dir.write("models", file);
        dir.start("run q.gsql -r rest.csv --models models", &[]).finish()
    };
    let later_version = [b"wireqlmd\x02", &stored[9..]].concat();
    for (file, cause) in
        [(&b"text"[..], "was not written by"), (&stored[..999], "damaged"), (&later_version, "later release")]
    {
        let output = run_from(file);
        assert!(output.code == Some(2) && output.stderr.contains(cause), "{}", output.stderr);
    }

    let random = &mut Random(1);
    let codes = Vec::from_iter((0..40).map(|_| {
        let body = (0..5).fold(stored[13..].to_vec(), |body, _| {
            Some(random.mutate(&body)).filter(|it| it.len() == body.len()).unwrap_or(body)
        });
        run_from(&[&stored[..9], &crc32fast::hash(&body).to_le_bytes(), &body].concat()).code
    }));
    assert!(codes.contains(&Some(0)) && codes.iter().all(|code| matches!(code, Some(0 | 2))), "{codes:?}");

    dir.write("q.gsql", QUERIES.replace("amrules(z, x, y)", "amrules(z, x)"));
    assert!(run_from(&stored).stderr.contains("has the float call amrules(z, x, y), so its saved models are not used"));
}

#[test]
fn a_saved_tree_is_not_used_for_labels_of_another_type() {
    let dir = directory();
    let query = |label| {
        format!(
            "SELECT hoeffding_tree(label, x) OVER (ORDER BY time) AS p FROM (SELECT time, x, {label} AS label FROM input)"
        )
    };
    dir.write("q.gsql", query("site"));
    shell(&dir, "model save q.gsql -r first.csv -o saved");
    dir.write("q.gsql", query("time % 2"));
    let output = dir.run("run q.gsql -r rest.csv --models saved", &[]);
    assert!(output.stderr.contains("has the string call") && output.rows()[0]["p"].is_null(), "{}", output.stderr);
}

#[test]
fn neither_saving_nor_running_overwrites_an_input() {
    let dir = directory();
    for _ in 0..2 {
        shell(&dir, "model save q.gsql -r first.csv -o saved");
    }
    for command in ["model save q.gsql -r first.csv -o first.csv", "run q.gsql -r rest.csv --models saved -o saved"] {
        assert_eq!(dir.start(command, &[]).finish().code, Some(2), "{command}");
    }
    assert_eq!(std::fs::read_to_string(dir.path("first.csv")).unwrap(), examples(0..2000));
}

#[test]
fn a_sweep_evicts_new_models_before_a_model_from_a_file() {
    let steady = |seconds: Range<i64>| seconds.map(|second| Packet::tcp(START + second * SECOND, host(1), host(2)));
    let sweep = (0..40_000).map(|n: u32| {
        Packet::tcp(START + (201 * SECOND + i64::from(n) * 500_000), host(1), host(10 + n / 2 % 2000 + n / 8000 * 2000))
    });
    let dir = TestDir::with_file("training", pcap(&Vec::from_iter(steady(0..200))));
    dir.write("in", pcap(&Vec::from_iter(steady(200..201).chain(sweep).chain(steady(230..231)))));
    dir.write("q.gsql", "SELECT destIP, amrules(count(*), max(ttl)) OVER (PARTITION BY destIP ORDER BY time) AS p FROM IP GROUP BY time, destIP");
    shell(&dir, "model save q.gsql -r training -o saved");
    let output = dir.run("run q.gsql -r in --models saved --memory 16MiB --threads 1", &[]);
    assert!(output.stderr.contains("those that have learned the least are being dropped"), "{}", output.stderr);
    assert_eq!(output.rows().pop().unwrap()["p"], 1.0);
}

#[test]
fn models_are_the_same_on_any_number_of_workers() {
    let dir = TestDir::with_file("in", pcap(&heavy_flow_traffic()));
    let query = "SELECT time, srcIP, hoeffding_tree(count(*) > 1, sum(len), max(ttl)) OVER all_hosts, clustream(3, 1m, sum(len)) OVER all_hosts,
            amrules(sum(len), count(*)) OVER (PARTITION BY srcIP ORDER BY time)
        FROM IP GROUP BY time, srcIP WINDOW all_hosts AS (ORDER BY time)";
    assert!(dir.query_csv(query).rows.len() > 3000);
}

#[test]
fn models_count_towards_the_memory_limit() {
    let packets = (0..12_000).map(|n: u32| Packet::tcp(START + i64::from(n) * 10_000_000, host(n % 3000), host(1)));
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter(packets)));
    let is_marked = |function: &str| {
        let query = format!("SELECT {function} OVER (PARTITION BY srcIP ORDER BY time) FROM IP GROUP BY time, srcIP");
        dir.run("query -r in --memory 8MiB", &[&query]).stdout.contains("lower_bound")
    };
    assert_eq!(["lag(sum(len))", "amrules(sum(len), count(*), max(ttl))"].map(is_marked), [false, true]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_model_survives_a_reload_and_a_restart_and_is_shown_from_the_checkpoint() {
    let Some(net) = Namespace::enter() else { return };
    let model = "QUERY learned: SELECT amrules(count(*), max(ttl)) OVER (ORDER BY t) AS p FROM TCP GROUP BY tumble(100ms) AS t;";
    let dir = TestDir::with_file("q.gsql", model);
    let flags = "run q.gsql -i tap --state state";
    let next_prediction = |wireql: &mut crate::support::command::RunningCommand| {
        net.send([Packet::tcp(0, host(1), host(2))]);
        serde_json::from_str::<serde_json::Value>(&wireql.stdout.next_line()).unwrap()["p"].as_f64()
    };

    // The first window of a run is incomplete, and is not learned.
    let mut wireql = net.listen(&dir, flags, &["--threads", "2"]);
    assert_eq!(next_prediction(&mut wireql), None);
    assert!((0..5).any(|_| next_prediction(&mut wireql).is_some()));
    dir.write("q.gsql", format!("{model} QUERY other: SELECT time FROM ICMP;"));
    wireql.process.signal("HUP");
    wireql.stderr.wait_for("reloaded");
    assert_eq!(next_prediction(&mut wireql), Some(1.0));
    wireql.stop("TERM");

    assert!(shell(&dir, "model show q.gsql --state state").contains("OTHERWISE 1 ("));
    assert_eq!(next_prediction(&mut net.listen(&dir, flags, &["--threads", "3"])), Some(1.0));
}
