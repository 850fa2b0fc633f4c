//! Tests what STORE writes: repeated runs, gaps, changed queries, folding, retention and compaction.

use wireql_traffic::packets::{Packet, SECOND, START, host, pcap};

use super::setup::{COUNTS, csv, describe, duckdb, parquet_files, query, steady, store};
use crate::support::command::TestDir;

const DAY: i64 = 86_400;
const TOTAL: &str = "SELECT sum(n) FROM counts";

#[test]
fn a_capture_that_is_run_again_is_stored_once() {
    let dir = TestDir::with_file("q.gsql", COUNTS);
    store(&dir, &steady(0..180), "");
    let stderr = store(&dir, &steady(0..180), "--threads 1");
    assert!(stderr.contains("9 rows not stored"), "{stderr}");
    assert_eq!(query(&dir, TOTAL), ["180"]);
}

#[test]
fn a_window_that_two_captures_share_is_complete() {
    for second_capture in [90..180, 0..180] {
        let dir = TestDir::with_file("q.gsql", COUNTS);
        store(&dir, &steady(0..90), "");
        store(&dir, &steady(second_capture), "");
        assert_eq!(query(&dir, "SELECT sum(n) FROM counts GROUP BY tumble(1m)"), ["60", "60", "60"]);
        assert!(!describe(&dir).contains("gap"), "{}", describe(&dir));
    }
}

#[test]
fn an_answer_that_spans_a_gap_is_a_lower_bound() {
    let dir = TestDir::with_file("q.gsql", COUNTS);
    store(&dir, &steady(0..120), "");
    store(&dir, &steady(300..420), "");
    assert!(describe(&dir).contains("gap          2023-11-14T22:15:59Z to 2023-11-14T22:19:00Z"), "{}", describe(&dir));
    let across = dir.run("query --history h", &[TOTAL]);
    assert_eq!((across.column_sum("sum(n)"), across.rows()[0]["quality"].as_str()), (240, Some("lower_bound")));
    let after = dir.run("query --history h --since 2023-11-14T22:19Z", &[TOTAL]);
    assert_eq!((after.column_sum("sum(n)"), after.rows()[0]["quality"].as_str()), (120, None));
}

#[test]
fn sampled_rows_stay_estimates() {
    let dir = TestDir::with_file("q.gsql", COUNTS);
    store(&dir, &steady(0..60), "");
    store(&dir, &steady(60..120), "--mirror-sampling 10");
    let rows = dir.run("query --history h", &["SELECT sum(n) AS n FROM counts GROUP BY tumble(1m)"]).rows();
    let rows: Vec<_> = rows.iter().map(|row| (row["n"].as_u64().unwrap(), row["quality"].as_str())).collect();
    assert_eq!(rows, [(60, None), (600, Some("estimated"))]);
    let Some(rows) = duckdb(&dir, "SELECT quality, sum(n) FROM 'h/counts/*/*.parquet' GROUP BY 1 ORDER BY 2") else {
        return;
    };
    assert_eq!(rows, ["exact,60", "estimated,600"]);
}

#[test]
fn a_changed_query_keeps_the_old_columns() {
    let dir = TestDir::with_file("q.gsql", COUNTS);
    store(&dir, &steady(0..60), "");
    dir.write(
        "q.gsql",
        "STORE counts: SELECT minute, count(*) AS n, max(ttl) AS top FROM IP GROUP BY tumble(1m) AS minute;",
    );
    store(&dir, &steady(60..120), "");
    let by_columns = "SELECT srcIP, top, sum(n) AS n FROM counts GROUP BY srcIP, top ORDER BY n DESC, srcIP LIMIT 2";
    assert_eq!(query(&dir, by_columns), [",64,60", "127.0.0.0,,20"]);

    dir.write("q.gsql", "STORE counts: SELECT minute, max(srcIP) AS n FROM IP GROUP BY tumble(1m) AS minute;");
    let refused = dir.start("run q.gsql -r in --history h", &[]).finish();
    assert!(
        refused.code == Some(2) && refused.stderr.contains("cannot continue the store counts"),
        "{}",
        refused.stderr
    );
}

#[test]
fn a_spoofed_flood_is_folded_and_keeps_its_totals() {
    let dir = TestDir::new();
    let at = |n: u32| START + i64::from(n) * SECOND / 1000;
    let flood = (0..50_000).map(|n| match n % 10 {
        0 => Packet::tcp(at(n), host(7), host(8)),
        _ => Packet { ports: (n as u16, 443), ..Packet::tcp(at(n), host(1000 + n * 131), host(9)) },
    });
    dir.write("in", pcap(&flood.collect::<Vec<_>>()));
    dir.run("run archive -r in --history h --param flows_per_minute=2000 --threads 2", &[]);
    let stored: u64 = query(&dir, "SELECT count(*) FROM flow_log")[0].split(',').next().unwrap().parse().unwrap();
    assert!(stored <= 2000, "{stored}");
    let by_victim =
        dir.run("query --history h", &["SELECT sum(packets) AS n FROM flow_log GROUP BY destIP ORDER BY n"]);
    assert_eq!(by_victim.stdout, "{\"query\":\"query\",\"n\":5000}\n{\"query\":\"query\",\"n\":45000}\n");
    // Some of a source's packets may be in a remainder row, so an answer about sources is a lower bound.
    let heavy = dir.run("query --history h", &["SELECT sum(packets) AS n FROM flow_log WHERE srcIP = 127.0.0.7"]);
    assert_eq!((heavy.column_sum("n"), heavy.rows()[0]["quality"].as_str()), (5000, Some("lower_bound")));
    assert_eq!(dir.run("query --history h", &["SELECT max(packets) FROM flow_log"]).rows()[0]["quality"], "estimated");
}

#[test]
fn a_folded_flood_against_a_subnet_keeps_its_victims() {
    let packet = |n: u32| Packet {
        ports: (n as u16, (n * 7) as u16),
        ..Packet::tcp(START + i64::from(n) * SECOND / 2000, host(1000 + n * 131), host(256 + n % 64))
    };
    let dir = TestDir::with_file("in", pcap(&(0..64_000).map(packet).collect::<Vec<_>>()));
    dir.run("run archive -r in --history h --param flows_per_minute=8000 --threads 2", &[]);
    assert!(describe(&dir).contains("  folded  "));
    assert_eq!(query(&dir, "SELECT sum(packets) FROM flow_log GROUP BY destIP"), ["1000"; 64]);
}

#[test]
fn missing_rows_are_noticed() {
    let dir = TestDir::with_file("q.gsql", COUNTS);
    for minute in 0..3 {
        store(&dir, &steady(minute * 60..minute * 60 + 60), "");
    }
    let stderr = |flags: &str| dir.run(&format!("query --history h {flags}"), &[TOTAL]).stderr;
    assert!(!stderr("--until 2023-11-14T22:17Z").contains("warning"));
    assert!(stderr("--until 2023-11-15").contains("counts ends already at 2023-11-14T22:16:59Z"));
    std::fs::remove_file(dir.path(&parquet_files(&dir)[1])).unwrap();
    assert!(stderr("").contains("its file has been removed") && stderr("").contains("lower bound"), "{}", stderr(""));
}

#[test]
fn a_newer_file_does_not_expire_the_other_stores() {
    let dir = TestDir::with_file("q.gsql", COUNTS);
    store(&dir, &steady(0..60), "");
    dir.write("q.gsql", COUNTS.replace("counts", "later"));
    store(&dir, &steady(400 * DAY..400 * DAY + 60), "");
    assert_eq!(query(&dir, TOTAL), ["60"]);
}

#[test]
fn files_are_deleted_by_age() {
    let dir = TestDir::with_file("q.gsql", COUNTS.replace("counts:", "counts (keep = 2d):"));
    for day in 0..4 {
        store(&dir, &steady(day * DAY..day * DAY + 60), "");
    }
    let files = parquet_files(&dir);
    let days: Vec<_> = files.iter().map(|file| file.split('/').nth(2).unwrap()).collect();
    assert_eq!(days, ["date=2023-11-15", "date=2023-11-16", "date=2023-11-17"]);
}

#[test]
fn the_largest_store_loses_its_oldest_files_at_the_size_limit() {
    let large = "STORE large: SELECT timestamp, srcIP, sequence_number FROM TCP;";
    let dir = TestDir::with_file("q.gsql", format!("{COUNTS} {large}"));
    let mut random = wireql_traffic::packets::Random(1);
    for minute in 0..8i64 {
        let packet = |n: u32| Packet {
            sequence: random.below(1 << 32) as u32,
            ..Packet::tcp(START + minute * 60 * SECOND + i64::from(n) * 3_000_000, host(1), host(2))
        };
        store(&dir, &(0..20_000).map(packet).collect::<Vec<_>>(), "--history-size 512KiB");
    }
    let bytes: u64 = parquet_files(&dir).iter().map(|file| dir.path(file).metadata().unwrap().len()).sum();
    assert!((256 << 10..=512 << 10).contains(&bytes), "{bytes}");
    assert_eq!(query(&dir, TOTAL), ["160000"]);
    assert_eq!(query(&dir, "SELECT max(timestamp) >= '2023-11-14 22:21:59' FROM large"), ["true"]);
}

#[test]
fn small_files_are_merged_without_changing_an_answer() {
    let dir = TestDir::with_file("q.gsql", COUNTS);
    for minute in 0..18 {
        store(&dir, &steady(minute * 60..minute * 60 + 60), "");
    }
    assert_eq!(parquet_files(&dir).len(), 3, "{:?}", parquet_files(&dir));
    assert_eq!(query(&dir, "SELECT sum(n) FROM counts GROUP BY tumble(1m)"), ["60"; 18]);
    assert_eq!(csv(&dir, "query --history h --since 2023-11-14T22:16Z --until 2023-11-14T22:19Z", &[TOTAL]), ["180"]);
}

#[test]
fn a_search_for_an_address_skips_the_files_that_lack_it() {
    let dir = TestDir::new();
    for minute in 0..8i64 {
        // The files have the same range of addresses, so only their Bloom filters tell them apart.
        let packet = |n: u32| {
            Packet::tcp(START + minute * 60 * SECOND + i64::from(n) * 12_000_000, host(n * 8 + minute as u32), host(1))
        };
        dir.write("in", pcap(&(0..5000).map(packet).collect::<Vec<_>>()));
        dir.run("run archive -r in --history h", &[]);
    }
    let found = dir.run("query --history h", &["SELECT minute FROM flow_log WHERE srcIP = 127.0.20.3"]);
    assert_eq!(found.stdout, "{\"query\":\"query\",\"minute\":\"2023-11-14T22:17:00Z\"}\n");
    assert_eq!(found.stats["scan"]["rows_read"], 5000);
}

#[test]
fn a_history_of_version_1_is_read_and_continued() {
    let dir = TestDir::with_file("q.gsql", include_str!("../../stored/history-1.gsql"));
    dir.shell(concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "/tests/stored/history-1' h; chmod -R u+w h"));
    let summary = "SELECT sum(n), approx_count_distinct(sources), round(approx_percentile(sizes, 0.5)), max(network), \
        max(longest), max(mean), max(name), max(last), bool_and(is_tcp) FROM kinds";
    let expected = |packets: u32| [format!("{packets},3,60.0,127.0.0.0/24,1500ms,60.0,tcp,127.0.0.2,true")];
    assert_eq!(query(&dir, summary), expected(90));
    store(&dir, &steady(0..180), "");
    assert_eq!(query(&dir, summary), expected(180));

    dir.shell("sed -i.old 's/\"version\": *1/\"version\":2/' h/kinds/_store.json");
    let refused = dir.start("query --history h", &[summary]).finish();
    assert!(refused.code == Some(2) && refused.stderr.contains("version"), "{}", refused.stderr);
}
