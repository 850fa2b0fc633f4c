//! `--budget` on a file.

use crate::command::Folder;
use crate::traffic::{Packet, Random, SECOND, START, host, pcap};

const TOTALS: &str =
    "SELECT tb, count(*) AS n, sum(len) AS bytes, margin(count(*)) AS n_margin, margin(sum(len)) AS bytes_margin
                      FROM PKT GROUP BY time/5 AS tb";

/// Five seconds at each of these rates.
fn capture(rates: &[i64]) -> Folder {
    let random = &mut Random(5);
    let times = (0..)
        .zip(rates)
        .flat_map(|(at, &rate)| (0..5 * rate).map(move |n| START + at * 5 * SECOND + n * SECOND / rate));
    let packet = |time| Packet {
        payload: vec![0; random.pick(&[0, 100])],
        ..Packet::tcp(time, host(random.below(8) as u32), host(9))
    };
    Folder::with("in.pcap", pcap(&times.map(packet).collect::<Vec<_>>()))
}

#[test]
fn only_the_windows_over_budget_are_estimates() {
    let folder = capture(&[500, 20_000, 200, 500]);
    let (exact, shed) =
        (folder.run("query -r in.pcap", &[TOTALS]), folder.run("query -r in.pcap --budget 2000", &[TOTALS]));
    assert!(exact.packets("shed") == 0 && exact.total("n") == 106_000);
    let (truth, rows) = (exact.rows(), shed.rows());
    assert_eq!([&rows[0], &rows[3]], [&truth[0], &truth[3]]);
    assert_eq!(rows[1]["quality"], "estimated");
    assert!((16_000..19_000).contains(&shed.packets("processed")), "{}", shed.stats);

    let as_csv = folder.run("query -r in.pcap --budget 2000 --format csv", &[TOTALS]);
    assert!(as_csv.stderr.contains("estimated from a sample") && as_csv.stderr.contains("shed to keep within"));
}

#[test]
fn estimates_are_unbiased_and_their_margins_hold() {
    let folder = capture(&[3000, 12_000, 6000]);
    let truth = folder.run("query -r in.pcap", &[TOTALS]).rows();
    let mut errors = Vec::new();
    for seed in 0..40 {
        let rows = folder.run(&format!("query -r in.pcap --budget 800kbps --seed {seed}"), &[TOTALS]).rows();
        for (row, truth) in rows.iter().zip(&truth) {
            let in_margins = |name: &str| {
                (row[name].as_f64().unwrap() - truth[name].as_f64().unwrap())
                    / row[format!("{name}_margin")].as_f64().unwrap()
            };
            errors.extend(["n", "bytes"].map(in_margins));
        }
    }
    let (mean, covered) =
        (errors.iter().sum::<f64>() / 240.0, errors.iter().filter(|error| error.abs() <= 1.0).count());
    assert!(errors.len() == 240 && mean.abs() < 0.12, "the mean error is {mean} margins");
    assert!((216..240).contains(&covered), "{covered} of 240 intervals hold the truth");
}

#[test]
fn shedding_repeats_exactly_for_any_number_of_workers() {
    let folder = capture(&[500, 9000, 100, 4000]);
    let queries = "QUERY a: SELECT t, srcIP, count(*), avg(len) FROM IP GROUP BY time_ms/330 AS t, srcIP; QUERY b: SELECT time_ns FROM IP";
    let tunings = ["--threads 1", "--threads 2 --chunk-size 5000", "--threads 5 --batch-size 9 --table-size 2"];
    let runs = tunings.map(|tuning| folder.run(&format!("query -r in.pcap --budget 1000 {tuning}"), &[queries]));
    assert!(runs[0].packets("shed") > 40_000);
    assert!(runs.iter().all(|run| run.stdout == runs[0].stdout && run.stats["packets"] == runs[0].stats["packets"]));
}

#[test]
fn quality_reaches_every_window_that_a_join_makes_of_a_sampled_one() {
    let queries = "
        QUERY counts: SELECT tb, srcIP, count(*) AS n FROM IP GROUP BY time/5 AS tb, srcIP;
        QUERY pairs: SELECT a.tb, a.n FROM counts a JOIN counts b ON a.srcIP = b.srcIP AND a.tb = b.tb + 1;
        QUERY digest: SELECT tb, quality() AS how, sum(n) AS n FROM pairs GROUP BY tb;";
    let rows =
        capture(&[100, 100, 9000, 100, 100, 100]).run("query -r in.pcap --budget 1000 --threads 3", &[queries]).rows();
    // The third window is sampled, and so is the first instant of the fourth, before the rate is seen to fall.
    let qualities: Vec<_> = rows.iter().map(|row| row["how"].as_str().unwrap()).collect();
    assert_eq!(qualities, ["exact", "estimated", "estimated", "estimated", "exact"]);
}

#[test]
fn what_sampling_cannot_correct_is_not_passed_off_as_corrected() {
    let queries = "
        QUERY counts: SELECT tb, count(*) AS n FROM IP GROUP BY time/5 AS tb, srcIP;
        QUERY sums: SELECT margin(sum(n)) AS margin FROM counts GROUP BY tb;
        QUERY twins: SELECT count(*) AS n FROM IP a, IP b WHERE a.time_ns = b.time_ns;";
    let rows = capture(&[100, 5000]).run("query -r in.pcap --budget 1000", &[queries]).rows();
    assert_eq!([rows[0]["margin"].as_f64(), rows[1]["margin"].as_f64()], [Some(0.0), None]);
    assert_eq!([&rows[1]["quality"], &rows[2]["quality"]], ["estimated", "lower_bound"]);
}
