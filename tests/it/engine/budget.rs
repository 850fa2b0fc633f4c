//! Tests load shedding with `--budget` on capture files.

use wireql_traffic::packets::{Packet, Random, SECOND, START, host, pcap};

use crate::support::command::TestDir;

const TOTALS: &str =
    "SELECT tb, count(*) AS n, sum(len) AS bytes, margin(count(*)) AS n_margin, margin(sum(len)) AS bytes_margin
                      FROM PKT GROUP BY time/5 AS tb";

/// A capture with five seconds of traffic at each of these rates, in packets per second.
fn capture_at_rates(rates: &[i64]) -> TestDir {
    let random = &mut Random(5);
    let mut packets = Vec::new();
    for (window, &rate) in (0..).zip(rates) {
        for n in 0..5 * rate {
            let time = START + window * 5 * SECOND + n * SECOND / rate;
            let payload = vec![0; random.pick(&[0, 100])];
            let source = host(random.below(8) as u32);
            packets.push(Packet { payload, ..Packet::tcp(time, source, host(9)) });
        }
    }
    TestDir::with_file("in.pcap", pcap(&packets))
}

#[test]
fn only_windows_over_the_budget_are_estimated() {
    let dir = capture_at_rates(&[500, 20_000, 200, 500]);
    let exact = dir.run("query -r in.pcap", &[TOTALS]);
    let shed = dir.run("query -r in.pcap --budget 2000", &[TOTALS]);
    assert!(exact.packets("shed") == 0 && exact.column_sum("n") == 106_000);
    let exact_rows = exact.rows();
    let rows = shed.rows();
    assert_eq!(rows[0], exact_rows[0]);
    assert_eq!(rows[3], exact_rows[3]);
    assert_eq!(rows[1]["quality"], "estimated");
    assert!((16_000..19_000).contains(&shed.packets("processed")), "{}", shed.stats);

    let as_csv = dir.run("query -r in.pcap --budget 2000 --format csv", &[TOTALS]);
    assert!(as_csv.stderr.contains("estimated from a sample") && as_csv.stderr.contains("shed to keep within"));
}

#[test]
fn estimates_are_unbiased_and_about_95_percent_are_within_their_margins() {
    let dir = capture_at_rates(&[3000, 12_000, 6000]);
    let exact_rows = dir.run("query -r in.pcap", &[TOTALS]).rows();
    // Each error is divided by its margin, so a value from -1 to 1 is within the margin.
    let mut errors = Vec::new();
    for seed in 0..40 {
        let rows = dir.run(&format!("query -r in.pcap --budget 800kbps --seed {seed}"), &[TOTALS]).rows();
        for (row, exact) in rows.iter().zip(&exact_rows) {
            for column in ["n", "bytes"] {
                let error = row[column].as_f64().unwrap() - exact[column].as_f64().unwrap();
                let margin = row[format!("{column}_margin")].as_f64().unwrap();
                errors.push(error / margin);
            }
        }
    }
    assert_eq!(errors.len(), 240);
    let mean = errors.iter().sum::<f64>() / 240.0;
    assert!(mean.abs() < 0.12, "the mean error is {mean} margins");
    let within_margin = errors.iter().filter(|error| error.abs() <= 1.0).count();
    assert!((216..240).contains(&within_margin), "{within_margin} of 240 estimates are within their margins");
}

#[test]
fn shedding_is_identical_for_any_worker_count() {
    let dir = capture_at_rates(&[500, 9000, 100, 4000]);
    let queries = "QUERY a: SELECT t, srcIP, count(*), avg(len) FROM IP GROUP BY time_ms/330 AS t, srcIP;
                   QUERY b: SELECT time_ns FROM IP";
    let tunings = ["--threads 1", "--threads 2 --chunk-size 5000", "--threads 5 --batch-size 9 --table-size 2"];
    let runs = tunings.map(|tuning| dir.run(&format!("query -r in.pcap --budget 1000 {tuning}"), &[queries]));
    assert!(runs[0].packets("shed") > 40_000);
    assert!(runs.iter().all(|run| run.stdout == runs[0].stdout && run.stats["packets"] == runs[0].stats["packets"]));
}

#[test]
fn quality_propagates_to_every_join_window_that_reads_a_sampled_window() {
    let queries = "
        QUERY counts: SELECT tb, srcIP, count(*) AS n FROM IP GROUP BY time/5 AS tb, srcIP;
        QUERY pairs: SELECT a.tb, a.n FROM counts a JOIN counts b ON a.srcIP = b.srcIP AND a.tb = b.tb + 1;
        QUERY digest: SELECT tb, quality() AS how, sum(n) AS n FROM pairs GROUP BY tb;";
    let rows = capture_at_rates(&[100, 100, 9000, 100, 100, 100])
        .run("query -r in.pcap --budget 1000 --threads 3", &[queries])
        .rows();
    // The third window is sampled. So is the start of the fourth, until the engine measures the lower rate.
    let qualities: Vec<_> = rows.iter().map(|row| row["how"].as_str().unwrap()).collect();
    assert_eq!(qualities, ["exact", "estimated", "estimated", "estimated", "exact"]);
}

#[test]
fn results_that_cannot_be_scaled_have_no_margin_or_are_lower_bounds() {
    let queries = "
        QUERY counts: SELECT tb, count(*) AS n FROM IP GROUP BY time/5 AS tb, srcIP;
        QUERY sums: SELECT margin(sum(n)) AS margin FROM counts GROUP BY tb;
        QUERY twins: SELECT count(*) AS n FROM IP a, IP b WHERE a.time_ns = b.time_ns;";
    let rows = capture_at_rates(&[100, 5000]).run("query -r in.pcap --budget 1000", &[queries]).rows();
    assert_eq!(rows[0]["margin"].as_f64(), Some(0.0));
    assert_eq!(rows[1]["margin"].as_f64(), None);
    assert_eq!(rows[1]["quality"], "estimated");
    assert_eq!(rows[2]["quality"], "lower_bound");
}
