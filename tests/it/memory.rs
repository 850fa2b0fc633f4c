//! `--memory`: a flood of new keys costs the light ones, and not the heavy ones or the limit.

use serde_json::Value;

use crate::command::{BINARY, Done, Folder, skip};
use crate::traffic::{Packet, SECOND, START, host, pcap};

const PACKETS: u32 = 300_000;
const LIMIT: u64 = 2 << 20;

/// In 20 s, nine packets in ten come from new sources to one victim. The tenth is from one of ten heavy sources, of which
/// the last starts only when the flood is well under way.
fn flood() -> Folder {
    let packet = |n: u32| {
        let heavy =
            Some(n / 10 % 10).filter(|&source| n.is_multiple_of(10) && (source < 9 || n % (PACKETS / 2) > PACKETS / 4));
        let (source, destination) = heavy.map_or((1000 + n, 66), |source| (source, 200));
        Packet {
            ports: (n as u16, 80),
            ..Packet::tcp(START + i64::from(n) * 20 * SECOND / i64::from(PACKETS), host(source), host(destination))
        }
    };
    Folder::with("in", pcap(&(0..PACKETS).map(packet).collect::<Vec<_>>()))
}

/// How far the peak passes the limit depends on how the workers interleave.
fn within_limit(folder: &Folder, flags: &str, queries: &str) -> Done {
    let done = folder.run(&format!("query -r in --threads 2 --memory {LIMIT} {flags}"), &[queries]);
    assert!(
        done.stats["memory_bytes"]["peak"].as_u64().unwrap() < 2 * LIMIT,
        "{queries}\n{}",
        done.stats["memory_bytes"]
    );
    let told = |words| done.stderr.matches(words).count();
    assert_eq!([told("summarising started"), told("summarising stopped")], [1, 1], "{queries}");
    done
}

#[test]
fn heavy_keys_survive_every_stage_within_their_margins() {
    let queries = "
        QUERY flows: SELECT tb, srcIP, destIP, count(*) AS n, margin(count(*)) AS margin FROM TCP GROUP BY time/10 AS tb, srcIP, destIP;
        QUERY heavy: SELECT * FROM flows WHERE n > 100;
        QUERY most: SELECT tb, srcIP, max(n) AS n FROM flows GROUP BY tb, srcIP;
        QUERY pairs: SELECT a.srcIP, a.n FROM most a JOIN most b ON a.srcIP = b.srcIP AND a.tb = b.tb + 1 WHERE b.n > 100;
        QUERY victims: SELECT tb, destIP, count(*) AS n FROM TCP GROUP BY time/10 AS tb, destIP;";
    let folder = flood();
    let (whole, done) = (folder.run("query -r in", &[queries]).rows(), within_limit(&folder, "", queries));
    assert!(whole.len() == 34 && done.rows().len() == 34 && done.stats["rows"]["given_up"].as_u64() > Some(100_000));
    for (row, truth) in done.rows().iter().zip(whole) {
        let [n, true_n] = [row, &truth].map(|row| row["n"].as_f64().unwrap());
        assert!(row["srcIP"] == truth["srcIP"] && n <= true_n && n >= 0.95 * true_n, "{row} for {truth}");
        match row["query"].as_str().unwrap() {
            "victims" => assert_eq!(*row, truth),
            "heavy" => assert!(row["quality"] == "estimated" && true_n <= n + row["margin"].as_f64().unwrap(), "{row}"),
            _ => assert!(row["quality"].is_string()),
        }
    }
}

#[test]
fn one_groups_exact_counts_become_estimates() {
    let query = "SELECT count(DISTINCT srcIP) AS sources, median(time_ms % 100000) AS middle, entropy(srcIP) AS bits, mode(srcIP) AS top
                 FROM TCP GROUP BY protocol";
    let folder = flood();
    let [truth, row] =
        [folder.run("query -r in", &[query]), within_limit(&folder, "", query)].map(|done| done.rows().remove(0));
    for name in ["sources", "middle", "bits"] {
        assert!((row[name].as_f64().unwrap() / truth[name].as_f64().unwrap() - 1.0).abs() < 0.05, "{row} for {truth}");
    }
    assert!(row["quality"] == "estimated" && row["top"].as_str().unwrap().starts_with("127.0.0."), "{row}");
}

#[test]
fn every_kind_of_state_keeps_to_the_limit_and_to_its_heavy_keys() {
    let (folder, counts) = (flood(), "QUERY c: SELECT t, srcIP, count(*) AS n FROM TCP GROUP BY time/5 AS t, srcIP;");
    for query in [
        "SELECT srcIP, count(*) AS n FROM TCP GROUP BY session(30s), srcIP HAVING n > 100".to_owned(),
        "SELECT srcIP, count(*) AS n FROM TCP GROUP BY hop(10s, 2s), srcIP HAVING n > 100".into(),
        "QUERY q (early = 1s): SELECT srcIP, count(*) AS n FROM TCP GROUP BY time/20, srcIP HAVING n > 500".into(),
        "SELECT srcIP, running(count(*)) AS n FROM TCP GROUP BY time/2, srcIP HAVING n > 500".into(),
        "SELECT srcIP, count(*) AS n FROM TCP GROUP BY time/20, srcIP, concat(srcIP, 'x') HAVING n > 100".into(),
        format!(
            "{counts} SELECT srcIP, lag(n) OVER (PARTITION BY srcIP ORDER BY t) AS before FROM c QUALIFY before > 100"
        ),
        format!(
            "{counts} SELECT a.srcIP, a.n, b.n FROM c a JOIN c b ON a.srcIP = b.srcIP AND a.t BETWEEN b.t + 1 AND b.t + 2"
        ),
    ] {
        let rows = within_limit(&folder, "", &query).rows();
        let sources: std::collections::BTreeSet<_> =
            rows.iter().map(|row| row["srcIP"].as_str().unwrap().to_owned()).collect();
        assert_eq!(sources, (0..10).map(|source| host(source).to_string()).collect(), "{query}");
        assert!(rows.iter().any(|row| row["quality"].is_string()), "{query}");
    }
    for query in [
        "SELECT count(*) AS n FROM TCP a JOIN TCP b ON a.srcIP = b.srcIP AND a.time_ns = b.time_ns AND a.time/20 = b.time/20 GROUP BY a.time/20",
        "SELECT srcIP FROM TCP ORDER BY srcPort, srcIP",
    ] {
        let done = folder.run(&format!("query -r in --threads 2 --lateness all --memory {LIMIT}"), &[query]);
        assert!(
            done.stats["memory_bytes"]["peak"].as_u64().unwrap() < 3 * LIMIT,
            "{query}\n{}",
            done.stats["memory_bytes"]
        );
        assert!(done.rows().iter().any(|row: &Value| row["quality"] == "lower_bound"), "{query}");
    }
}

#[test]
fn keys_that_fit_a_window_at_a_time_stay_exact() {
    let windowed =
        "QUERY a: SELECT t, count(*) AS n FROM IP GROUP BY time_ms/100 AS t, srcIP; SELECT sum(n) AS n FROM a";
    let done = flood().run(&format!("query -r in --threads 2 --lateness 100ms --memory {}", 2 * LIMIT), &[windowed]);
    assert_eq!(done.rows(), [serde_json::json!({"query": "query", "n": PACKETS})]);
}

#[test]
fn a_file_is_not_summarised_unasked_but_fails_and_names_the_flag() {
    let folder = flood();
    if folder.shell("unshare --mount true 2>/dev/null && echo may || true").is_empty() {
        return skip("making a mount namespace needs root");
    }
    folder.write("meminfo", "MemTotal: 4096 kB\n");
    let run = format!(
        "mount --bind meminfo /proc/meminfo; {BINARY} query -r in 'SELECT srcIP, count(*) FROM IP GROUP BY srcIP'"
    );
    let said =
        String::from_utf8(folder.shell(&format!("unshare --mount sh -ec \"{run}\" 2>&1 || echo code $?"))).unwrap();
    assert!(
        said.contains("default limit of 2.0 MiB; give --memory") && said.ends_with("code 1\n") && !said.contains('{'),
        "{said}"
    );
}

#[test]
fn a_flood_with_no_heavy_key_and_one_of_windows_keep_to_the_limit() {
    let folder = flood();
    for query in [
        "SELECT srcIP FROM TCP WHERE destIP = 127.0.0.66 GROUP BY session(5s), srcIP HAVING count(*) > 1",
        "SELECT count(*) AS n FROM TCP GROUP BY time_ns/100000 HAVING n > 9",
        "SELECT a.len FROM TCP a JOIN TCP b ON a.time_ns = b.time_ns AND a.ttl = b.ttl WHERE a.len <> b.len",
    ] {
        assert!(within_limit(&folder, "--count 100000", query).stats["rows"]["given_up"].as_u64() > Some(0));
    }
}

#[test]
fn a_sort_that_does_not_fit_gives_its_first_rows_and_a_sum_of_what_is_left_is_a_lower_bound() {
    let (folder, query) = (flood(), "SELECT srcPort, srcIP FROM TCP ORDER BY srcPort, srcIP LIMIT 200000");
    let (rows, truth) = (within_limit(&folder, "", query).rows(), folder.run("query -r in", &[query]).rows());
    assert!(rows.len() > 1000 && rows.iter().zip(&truth).all(|(row, truth)| row["srcIP"] == truth["srcIP"]));
    let total = "QUERY f: SELECT srcIP, count(*) AS n FROM TCP GROUP BY srcIP; SELECT sum(n) FROM f";
    assert_eq!(within_limit(&folder, "", total).rows()[0]["quality"], "lower_bound");
}
