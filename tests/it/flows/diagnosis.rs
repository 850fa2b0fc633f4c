//! Tests what `check` and `doctor` say about sources and exporters.

use super::exporter::*;
use crate::support::command::TestDir;

#[test]
fn check_names_the_queries_that_the_sources_cannot_feed() {
    let queries = "QUERY names: SELECT qname FROM DNS;
                   QUERY flows: SELECT bytes FROM FLOW;
                   QUERY both: SELECT bytes FROM TRAFFIC";
    let dir = TestDir::with_file("q.gsql", queries);
    for (sources, expected) in [("--flows 2055", Some("names")), ("-i lo", Some("flows")), ("-i lo --flows 2055", None)]
    {
        let stderr = dir.shell(&format!("{} check q.gsql {sources} 2>&1", crate::support::command::BINARY));
        let stderr = String::from_utf8(stderr).unwrap();
        let named = stderr.lines().find_map(|line| line.split_once("can never get a row: "));
        assert_eq!(named.map(|(_, names)| names), expected, "{sources}: {stderr}");
    }
}

#[test]
fn doctor_reports_an_exporters_format_rate_timeouts_and_oddities() {
    let mut exporter = Exporter::ipfix();
    exporter.rate(2000).options(number(EXPORTING_PROCESS, 0), &[number(36, 30), number(37, 15)]);
    let dir = capture(&[30, 60].map(|end| exporter.record(256, &flow(9, &times(0, end))).send(end + 2)));
    let report = dir.shell(&format!("{} doctor -r in || true", crate::support::command::BINARY));
    let report = String::from_utf8(report).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "exporter 127.0.0.100: ipfix, 2 records in 2 datagrams",
        "sampling: 1 in 2,000",
        "timeouts: active 30 s; idle 15 s; records cover up to 30.0 s, and arrive up to 2.0 s after",
        "repeats the start of the whole flow",
        "No record has TCP flags",
    ] {
        assert!(report.contains(expected), "{expected}: {report}");
    }
}
