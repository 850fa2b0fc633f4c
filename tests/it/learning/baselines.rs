//! Tests `seasonal_baseline`, and its use in `wireql tune`.

use std::collections::BTreeSet;

use wireql::{Row, Value};
use wireql_traffic::packets::{Packet, SECOND, START, SYN, host, pcap};

use super::run_events;
use crate::support::command::{BINARY, TestDir};
use crate::support::library::number;

const ROWS_PER_HOUR: i64 = 6;

/// The rate is 1,000 from 08:00 to 20:00, and otherwise 100.
fn daily_cycle(hour: i64) -> f64 {
    if (8..20).contains(&(hour % 24)) { 1000.0 } else { 100.0 }
}

/// Returns the rows for a series that `rate` defines by the hour. `call` can use the rate `x` and the hour `y`.
fn run(call: &str, days: i64, rate: impl Fn(f64) -> f64) -> Vec<Row> {
    let query = format!(
        "SELECT y AS hour, x, {call} OVER (ORDER BY time) AS usual, expected_low(usual) AS low, expected_high(usual) AS high FROM events"
    );
    let hours = (0..days * 24 * ROWS_PER_HOUR).map(|row| (row * 600, row as f64 / ROWS_PER_HOUR as f64));
    run_events(&query, hours.map(|(second, hour)| (second, [rate(hour), hour.floor(), 0.0])))
}

/// Returns the hours that have a value above the expected range.
fn high_hours(days: i64, rate: impl Fn(i64) -> f64) -> Vec<i64> {
    let rows = run("seasonal_baseline(x)", days, |hour| rate(hour as i64));
    let high =
        rows.iter().filter(|row| row.get("high") != Some(&Value::Null) && number(row, "x") > number(row, "high"));
    BTreeSet::from_iter(high.map(|row| number(row, "hour") as i64)).into_iter().collect()
}

#[test]
fn the_range_follows_the_time_of_day_after_the_first_day() {
    let rows = run("seasonal_baseline(x)", 3, |hour| daily_cycle(hour as i64));
    assert!(rows[..24 * 6].iter().all(|row| row.get("usual") == Some(&Value::Null)));
    for row in [&rows[(48 + 3) * 6], &rows[(48 + 14) * 6]] {
        let [usual, low, high] = ["usual", "low", "high"].map(|column| number(row, column) / number(row, "x"));
        assert!((0.99..1.01).contains(&usual) && (0.4..0.5).contains(&low) && (2.0..2.5).contains(&high), "{row:?}");
    }
    // The daytime rate is an anomaly at night.
    assert_eq!(high_hours(5, |hour| if hour == 75 { 1000.0 } else { daily_cycle(hour) }), [75]);
}

#[test]
fn a_long_attack_is_never_learned_and_is_found_again_on_the_next_day() {
    let is_attacked = |hour| (100..112).contains(&hour) || (124..126).contains(&hour);
    let expected = Vec::from_iter((0..200).filter(|&hour| is_attacked(hour)));
    assert_eq!(high_hours(8, |hour| if is_attacked(hour) { 10_000.0 } else { daily_cycle(hour) }), expected);
}

#[test]
fn an_attack_on_the_first_day_is_forgotten_on_the_second() {
    let is_attacked = |hour| [10, 58, 168 + 10].contains(&hour);
    assert_eq!(high_hours(8, |hour| if is_attacked(hour) { 50_000.0 } else { daily_cycle(hour) }), [58, 178]);
}

#[test]
fn a_slow_rise_does_not_carry_the_range_with_it() {
    let rate = |hour| 100.0 * if (96..108).contains(&hour) { 1.3f64.powi(hour as i32 - 95) } else { 1.0 };
    assert_eq!(high_hours(5, rate), Vec::from_iter(98..108));
}

#[test]
fn a_lasting_change_and_a_weekly_job_are_accepted_in_the_end() {
    let hours = high_hours(12, |hour| daily_cycle(hour) * if hour >= 96 { 20.0 } else { 1.0 });
    assert!(hours[0] == 96 && (96 + 48..=96 + 72).contains(hours.last().unwrap()), "{hours:?}");

    // The change follows a day with a smaller anomaly, and is accepted one day later.
    let hours = high_hours(12, |hour| {
        if hour >= 96 {
            50_000.0
        } else if hour >= 72 {
            500.0
        } else {
            100.0
        }
    });
    assert!(*hours.last().unwrap() < 96 + 72, "{hours:?}");

    // The job runs on the third night of each week. In the fourth week, it also runs a day later.
    let has_job = |hour: i64| hour % 168 == 50 || hour == 3 * 168 + 74;
    assert_eq!(
        high_hours(29, |hour| if has_job(hour) { 5000.0 } else { daily_cycle(hour) }),
        [50, 168 + 50, 3 * 168 + 74]
    );
}

#[test]
fn a_key_without_history_uses_its_peers_and_then_its_own_range() {
    let rows = run("seasonal_baseline(x, 5000)", 2, |_| 100.0);
    assert!((number(&rows[0], "high") - 5000.0).abs() < 1e-6 && number(&rows[30 * 6], "high") < 300.0);
}

#[test]
fn filter_keeps_rows_from_being_learned() {
    let rate = |hour| if hour < 24.0 { 9000.0 } else { 100.0 };
    let last_high = |call| number(run(call, 3, rate).last().unwrap(), "high");
    assert!(last_high("seasonal_baseline(x)") > 9000.0);
    assert!(last_high("seasonal_baseline(x) FILTER (WHERE y >= 24)") < 300.0);
}

#[test]
fn windows_that_were_sampled_are_not_learned() {
    // The first day has a flood of 40 minutes, which is sampled under the budget.
    let minute =
        |minute: i64| (0..if (600..640).contains(&minute) { 3000 } else { 1 }).map(move |n| minute * 60 * SECOND + n);
    let packets = (0..2100).flat_map(minute).map(|time| Packet::tcp(START + time, host(1), host(2)));
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter(packets)));
    let query =
        "SELECT expected_high(seasonal_baseline(count(*)) OVER (ORDER BY t)) AS high FROM IP GROUP BY tumble(1m) AS t";
    let [exact, sampled] = ["", "--budget 100"]
        .map(|flags| dir.run(&format!("query -r in {flags}"), &[query]).rows()[1440 + 620]["high"].as_f64().unwrap());
    assert!(exact > 3000.0 && sampled < 10.0, "{exact} and {sampled}");
}

#[cfg(target_os = "linux")]
#[test]
fn the_victim_of_another_detectors_incident_is_not_learned() {
    let Some(net) = crate::support::namespace::Namespace::enter() else { return };
    let queries = "ALERT probe (key = (destIP), victim = destIP, clear = 1h): SELECT time, destIP FROM TCP WHERE syn GROUP BY time, destIP;
        QUERY usual: SELECT destIP, max(ttl) AS ttl, seasonal_baseline(count(*)) OVER (PARTITION BY destIP ORDER BY t)
        FROM TCP GROUP BY tumble(100ms) AS t, destIP";
    let dir = TestDir::with_file("q.gsql", queries);
    let mut wireql = net.listen(&dir, "run q.gsql -i tap --incidents --state state --events events", &[]);
    net.send([Packet { flags: SYN, ..Packet::tcp(0, host(1), host(7)) }]);
    // The second event is that of the incident.
    dir.wait_for_json_lines("events", 2);
    for ttl in [98, 99] {
        net.send([7, 8].map(|destination| Packet { ttl, ..Packet::tcp(0, host(1), host(destination)) }));
        wireql.stdout.wait_for(&format!("\"ttl\":{ttl}"));
    }
    wireql.stop("TERM");
    let has_left_out_rows = |address| {
        let shown = dir.shell(&format!("'{BINARY}' model show q.gsql --state state --partition {address}"));
        String::from_utf8(shown).unwrap().contains("left out during incidents")
    };
    assert_eq!([host(7), host(8)].map(has_left_out_rows), [true, false]);
}

#[test]
fn tune_leaves_out_an_attack_once_it_has_a_day_of_traffic() {
    let limit_with_flood_at = |flood_minute: i64| {
        let minute =
            |minute: i64| (0..if minute == flood_minute { 30_000 } else { 1 }).map(move |n| minute * 60 * SECOND + n);
        let packets = (0..1600).flat_map(minute).map(|time| Packet::tcp(START + time, host(999), host(2)));
        let dir = TestDir::with_file("in", pcap(&Vec::from_iter(packets)));
        dir.write("home", "127.0.0.0/24");
        let script = format!(
            "'{BINARY}' tune -r in --table home=home 2>log | tail -n 1 | cut -d, -f3; grep -c 'left out' log || true"
        );
        String::from_utf8(dir.shell(&script)).unwrap()
    };
    assert_eq!([60, 1550].map(limit_with_flood_at), ["45000\n0\n", "20000\n1\n"]);
}
