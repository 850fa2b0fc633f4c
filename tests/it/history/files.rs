//! Tests Parquet, CSV and JSON-lines files as inputs, Parquet as an output, and the functions for reports.

use wireql_traffic::packets::{Packet, Random, SECOND, START, pcap};

use super::setup::{csv, duckdb, steady};
use crate::support::command::TestDir;

#[test]
fn printed_rows_are_read_back_in_every_format() {
    let mut random = Random(3);
    let packets: Vec<_> = (0..3000).map(|n| Packet::random(&mut random, START + n * SECOND / 20, 50)).collect();
    let dir = TestDir::with_file("in", pcap(&packets));
    let columns =
        "SELECT timestamp, srcIP, destPort, len, len / 7.0 AS part, syn, protocol_name(protocol) AS name FROM IP";
    let summary = "SELECT t, prefix(srcIP, 28, 124) AS net, name, count(destPort), sum(len), max(part), count_if(syn) \
        FROM {} GROUP BY tumble(1m) AS t, net, name";
    let expected = csv(&dir, "query -r in", &[&summary.replace("{}", &format!("({columns})"))]);
    assert!(expected.len() > 50);
    for output in ["rows.parquet", "rows.csv --format csv", "rows.jsonl"] {
        dir.run(&format!("query -r in -o {output}"), &[columns]);
    }
    dir.shell("gzip -k rows.csv");
    for file in ["rows.parquet", "rows.csv", "rows.csv.gz", "rows.jsonl"] {
        assert_eq!(csv(&dir, &format!("query -r {file}"), &[&summary.replace("{}", "input")]), expected, "{file}");
    }
    let totals = "SELECT count(*), count(destPort), sum(len), count(DISTINCT srcIP) FROM {}";
    let Some(theirs) = duckdb(&dir, &totals.replace("{}", "'rows.parquet'")) else { return };
    assert_eq!(theirs, csv(&dir, "query -r in", &[&totals.replace("{}", "IP")]));
}

#[test]
fn a_parquet_file_from_duckdb_is_read_whatever_its_order() {
    let dir = TestDir::new();
    let rows = "SELECT TIMESTAMP '2024-01-01' + INTERVAL (i * 7 % 10000) SECOND AS ts, '10.0.0.' || i % 4 AS client, \
        i::INTEGER AS n, (i / 4)::DECIMAL(12, 2) AS price FROM range(10000) r(i)";
    if duckdb(&dir, &format!("COPY ({rows}) TO 'log.parquet' (ROW_GROUP_SIZE 2048)")).is_none() {
        return;
    }
    let theirs = duckdb(
        &dir,
        "SELECT count(*), sum(n), max(price)::DOUBLE FROM 'log.parquet' WHERE client = '10.0.0.1' GROUP BY hour(ts) ORDER BY hour(ts)",
    );
    let ours = "SELECT count(*), sum(n), max(price) FROM log WHERE client = '10.0.0.1' GROUP BY tumble(1h)";
    assert_eq!(csv(&dir, "query -r log.parquet", &[ours]), theirs.unwrap());
}

#[test]
fn estimates_stay_estimates_in_a_file_that_has_its_own_column_named_quality() {
    let dir = TestDir::with_file("in", pcap(&steady(0..10)));
    let rows = "SELECT t, 'good' AS quality, count(*) AS n FROM IP GROUP BY tumble(1m) AS t";
    dir.run("query -r in --mirror-sampling 10 -o a.parquet", &[rows]);
    assert_eq!(csv(&dir, "query -r a.parquet", &["SELECT sum(n), quality() FROM input"]), ["100,estimated"]);
    assert_eq!(dir.run("query -r a.parquet", &["SELECT n FROM input"]).rows()[0]["quality"], "estimated");
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for (name, content, cause) in [
        ("a.csv", "name,n\nx,1\n", "--time-column"),
        ("b.csv", "time,n\n2024-01-01 00:00:00,1\nsoon,2\n", "time"),
        ("c.jsonl", "{\"time\":\"2024-01-01T00:00:00Z\"}\n{\"time\n", "line 2"),
        ("d.parquet", "PAR1 is all that this file has of Parquet", "Parquet"),
    ] {
        let output = TestDir::with_file(name, content)
            .start(&format!("query -r {name}"), &["SELECT count(*) FROM input"])
            .finish();
        assert!(
            output.code == Some(2) && output.stderr.contains(name) && output.stderr.contains(cause),
            "{}",
            output.stderr
        );
    }
}

#[test]
fn a_doubtful_column_gets_a_warning() {
    let dir = TestDir::with_file("a.csv", "time,n\n45365.41,#REF!\n45365.42,2\n45365.43,3\n");
    let stderr = dir.run("query -r a.csv", &["SELECT count(*) FROM a"]).stderr;
    assert!(stderr.contains("`n` is read as text and not as numbers, because it has '#REF!'"), "{stderr}");
    assert_eq!(stderr.matches("`time` starts at 45365.41, which is read as seconds since 1970").count(), 1, "{stderr}");
}

#[test]
fn calendar_windows_and_report_functions() {
    let dir = TestDir::with_file(
        "calls.csv",
        "time,name,ms\n2024-01-31T22:30:00Z,a,100\n2024-01-31T23:30:00Z,b,200\n2024-02-29T12:00:00Z,a,400\n2024-03-31T22:30:00Z,c,1\n",
    );
    let rows = |text: &str| csv(&dir, "query -r calls.csv", &[text]);
    assert_eq!(
        rows(
            "SELECT month, string_agg(name, '+') FROM calls GROUP BY date_trunc('month', timestamp, 'Europe/Berlin') AS month"
        ),
        ["2023-12-31T23:00:00Z,a", "2024-01-31T23:00:00Z,a+b", "2024-03-31T22:00:00Z,c"]
    );
    assert_eq!(
        rows(
            "SELECT timestamp + INTERVAL '1 month', strftime(timestamp AT TIME ZONE 'Asia/Kolkata', '%d %H:%M'), \
            ms::string || '!', now() > timestamp + 365d FROM calls WHERE ms = 100"
        ),
        ["2024-02-29T22:30:00Z,01 04:00,100!,true"]
    );
    assert_eq!(
        rows(
            "SELECT stddev(ms * 1ms) BETWEEN 141ms AND 142ms, approx_percentile(ms * 1ms, 1) BETWEEN 396ms AND 404ms \
            FROM calls WHERE ms > 100"
        ),
        ["true,true"]
    );
}
