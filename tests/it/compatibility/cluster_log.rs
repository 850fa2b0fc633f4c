//! Reads cluster logs and a sensor's spool that the released binary wrote.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use wireql_traffic::packets::{Packet, SECOND, START, heavy_flow_traffic, pcap};

use super::alert_state::without_time;
use super::checkpoints::traffic_round;
use super::fixtures::{assert_same_as_released, fixture, released_lines, run, sorted, start, stored_text};
use super::live_run::{send_and_wait, set_clock_in_2023, start_live};
use super::names::Names;
use crate::cluster::nats::{LogEntries, Nats};
use crate::support::command::{RunningCommand, TestDir, wait_until};
use crate::support::namespace::Namespace;

const PCAP_HEADER_BYTES: usize = 24;
/// The sensors of both stored logs.
const SENSORS: &str = "east,north,west";
/// The log into which a generator writes, and the log into which a test loads a fixture.
const NEW_LOG: &str = "new";
const STORED_LOG: &str = "stored";

/// A generator's sensor, which reads its packets from standard input so that the generator can pause it.
struct PipedSensor {
    running: RunningCommand,
    unsent: Vec<Packet>,
}

impl PipedSensor {
    fn start(directory: &TestDir, name: &str, flags: &str, packets: Vec<Packet>) -> PipedSensor {
        let flags = format!("sensor q.gsql --cluster {NEW_LOG} --sensor {name} -r - --threads 1 --lateness 0 {flags}");
        let mut sensor = PipedSensor { running: start(directory, &flags, &[]), unsent: packets };
        sensor.write(&pcap(&[]));
        sensor
    }

    fn write(&mut self, bytes: &[u8]) {
        self.running.process.0.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    /// Feeds the packets of the capture's first `seconds`, and leaves time for the frames to reach the log.
    fn feed_until(&mut self, seconds: i64) {
        let count = self.unsent.partition_point(|packet| packet.time < START + seconds * SECOND);
        let packets: Vec<Packet> = self.unsent.drain(..count).collect();
        self.write(&pcap(&packets)[PCAP_HEADER_BYTES..]);
        sleep(Duration::from_secs(2));
    }

    fn finish(mut self) {
        self.feed_until(3600);
        assert_eq!(self.running.finish().code, Some(0));
    }
}

/// Starts a generator's aggregator, which commits only when it starts and when it stops, and lets it catch up.
fn start_aggregator(directory: &TestDir, flags: &str) -> RunningCommand {
    let flags = format!("aggregate q.gsql --cluster {NEW_LOG} --threads 2 --checkpoint 1h --events events {flags}");
    let running = start(directory, &flags, &[]);
    sleep(Duration::from_secs(4));
    running
}

/// Stores a log as a list of subjects and payloads. No entry may have been deleted, because a commit refers to other
/// entries by their sequence numbers.
fn store_log(nats: &Nats, path: &Path) {
    std::fs::write(path, postcard::to_stdvec(&nats.entries(NEW_LOG)).unwrap()).unwrap();
}

fn read_log(path: &Path) -> LogEntries {
    postcard::from_bytes(&std::fs::read(path).unwrap()).unwrap()
}

/// Aggregates the stored log to its end, and returns the rows and then the alert events.
fn aggregate(queries: &str, flags: &str) -> Vec<String> {
    let directory = TestDir::with_file("q.gsql", queries);
    let flags = format!("aggregate q.gsql --cluster {STORED_LOG} --threads 3 --grace 1h --events events {flags}");
    let mut lines = sorted(run(&directory, &flags, &[]).stdout.lines());
    for mut event in directory.json_lines("events") {
        // A system event has the present time, and a storm's message is a log message.
        if event["state"] == "storm" {
            event.as_object_mut().unwrap().remove("message");
        }
        if event["alert"] != "wireql_sensor" {
            lines.push(event.to_string());
        }
    }
    lines
}

fn operator_queries() -> String {
    stored_text("operators.gsql") + &stored_text("cluster/snapshot-only.gsql")
}

/// Writes a log whose last commit has state for every operator. At that commit, `north` and `east` have ended and
/// `west` has sent half of its packets. The rest of the frames of `west` follow the commit.
fn write_operators_log(nats: &Nats, path: &Path) {
    let directory = TestDir::with_file("q.gsql", operator_queries());
    let capture = |rounds: [u32; 3], offset_ns: i64| {
        let mut packets = Vec::new();
        for (second, round) in [0, 4, 8].into_iter().zip(rounds) {
            for (index, packet) in (0..).zip(traffic_round(round)) {
                packets.push(Packet { time: START + second * SECOND + index * 1000 + offset_ns, ..packet });
            }
        }
        packets
    };
    let flags = format!("--sensors {SENSORS} --grace 1h");

    // The replay starts from this first commit, which records that a sensor has ended.
    PipedSensor::start(&directory, "north", "", Vec::new()).finish();
    start_aggregator(&directory, &flags).stop("TERM");

    PipedSensor::start(&directory, "east", "", capture([0, 1, 2], 0)).finish();
    let mut west = PipedSensor::start(&directory, "west", "", capture([3, 4, 5], SECOND / 2));
    west.feed_until(6);
    start_aggregator(&directory, &flags).stop("TERM");
    west.finish();
    store_log(nats, path);
}

#[test]
fn every_operator_resumes_from_a_released_snapshot_and_reads_released_frames() {
    let Some(namespace) = Namespace::enter() else { return };
    let Some(nats) = Nats::start(&namespace, "") else { return };
    let log = fixture("cluster/operators.log", |path| write_operators_log(&nats, path));
    nats.append(STORED_LOG, read_log(&log));
    let rows = aggregate(&operator_queries(), &format!("--sensors {SENSORS}"));
    assert_same_as_released("cluster/operators.rows", &rows);
}

/// Writes the log of a cluster in which `west` restarts and falls behind, and `north` joins late and sheds load. The
/// directory `path` receives that log and the aggregator's `alerts.json`.
fn write_failures(nats: &Nats, path: &Path) {
    let directory = TestDir::with_file("q.gsql", stored_text("cluster/failures.gsql"));
    let share = |index| Vec::from_iter(heavy_flow_traffic().into_iter().skip(index).step_by(3));
    let mut east = PipedSensor::start(&directory, "east", "", share(0));
    let mut west = PipedSensor::start(&directory, "west", "", share(1));
    east.feed_until(105);
    west.feed_until(45);
    drop(west);
    let mut west = PipedSensor::start(&directory, "west", "", share(1));
    west.feed_until(25);

    // This aggregator seals windows without `west`, and raises keys in them.
    start_aggregator(&directory, "--sensors east,west --grace 500ms --state state").stop("TERM");
    std::fs::create_dir(path).unwrap();
    std::fs::copy(directory.path("state/alerts.json"), path.join("alerts.json")).unwrap();

    // This aggregator commits the new list of sensors and then seals without `north`. It is killed, so that the seal
    // comes after the last commit.
    east.feed_until(145);
    west.feed_until(145);
    drop(start_aggregator(&directory, &format!("--sensors {SENSORS} --grace 500ms")));

    PipedSensor::start(&directory, "north", "--budget 10", share(2)).finish();
    east.finish();
    west.finish();
    store_log(nats, &path.join("log"));
}

fn failures_fixture(nats: &Nats) -> PathBuf {
    fixture("cluster/failures", |path| write_failures(nats, path))
}

#[test]
fn a_released_log_with_seals_and_restarts_gives_the_same_rows_and_alerts() {
    let Some(namespace) = Namespace::enter() else { return };
    let Some(nats) = Nats::start(&namespace, "") else { return };
    nats.append(STORED_LOG, read_log(&failures_fixture(&nats).join("log")));
    let queries = stored_text("cluster/failures.gsql");
    let from_start = aggregate(&queries, &format!("--sensors {SENSORS} --from-start"));
    // Two keys compete for the alert's cap. The release raised the first key, whereas the worse key must go first.
    let released = released_lines("cluster/failures-from-start.rows", &from_start);
    let split_events = |lines: Vec<String>| lines.into_iter().partition::<Vec<_>, _>(|line| line.contains("\"state\""));
    let (events, rows) = split_events(from_start);
    assert_eq!(rows, split_events(released).1);
    assert!(events[0].contains("heavy raised: 127.0.0.77 sent 335 packets"), "{events:?}");
    let resumed = aggregate(&queries, &format!("--sensors {SENSORS}"));
    assert_same_as_released("cluster/failures-resumed.rows", &resumed);
}

/// Returns the JSON in the last snapshot of a log. The snapshot must fit in one part.
fn last_snapshot_json(entries: &LogEntries) -> Value {
    let (_, part) = entries.iter().rfind(|(subject, _)| subject == "part").unwrap();
    let snapshot = zstd::decode_all(&part[..]).unwrap();
    let (_version, json, _shards): (u8, Vec<u8>, Vec<Vec<u8>>) = postcard::from_bytes(&snapshot).unwrap();
    serde_json::from_slice(&json).unwrap()
}

/// A field that serde fills with a default would be lost silently if it were renamed.
#[test]
fn a_snapshot_is_committed_again_with_every_field() {
    let Some(namespace) = Namespace::enter() else { return };
    let Some(nats) = Nats::start(&namespace, "") else { return };
    let mut entries = read_log(&failures_fixture(&nats).join("log"));
    entries.truncate(entries.iter().rposition(|(subject, _)| subject == "commit").unwrap() + 1);
    let stored = last_snapshot_json(&entries);
    nats.append(STORED_LOG, entries);

    let stored_commits = nats.count(STORED_LOG, "commit");
    let directory = TestDir::with_file("q.gsql", stored_text("cluster/failures.gsql"));
    let flags = format!("aggregate q.gsql --cluster {STORED_LOG} --sensors {SENSORS} --grace 1h --events events");
    let running = start(&directory, &flags, &[]);
    wait_until("a commit", || nats.count(STORED_LOG, "commit") > stored_commits);
    running.stop("TERM");

    let committed = last_snapshot_json(&nats.entries(STORED_LOG));
    let field_paths = |snapshot| {
        let mut names = Names::default();
        names.add_json("snapshot", snapshot);
        names
    };
    field_paths(&committed).assert_contains_all(&field_paths(&stored).to_lines(), "the stored snapshot");
    assert_eq!(committed["alerts"], stored["alerts"]);
    assert_eq!(committed["allowances"], stored["allowances"]);
}

#[test]
fn an_aggregators_open_keys_keep_their_missing_sensors() {
    let Some(namespace) = Namespace::enter() else { return };
    let Some(nats) = Nats::start(&namespace, "") else { return };
    let directory = TestDir::with_file("q.gsql", "ALERT other (key = ()): SELECT count(*) FROM IP GROUP BY time");
    std::fs::create_dir(directory.path("state")).unwrap();
    directory.write("state/alerts.json", std::fs::read(failures_fixture(&nats).join("alerts.json")).unwrap());
    // The stored keys belong to no alert of this run, so the run clears them when it starts.
    let running = start_live(&namespace, &directory, "run q.gsql --state state --events events", &[]);
    directory.wait_for_json_lines("events", 1);
    running.stop("TERM");
    assert_same_as_released("cluster/removed.events", &without_time(directory.json_lines("events")));
}

const SPOOL_QUERY: &str = "QUERY sources: SELECT time, srcIP, max(payload) AS text FROM UDP GROUP BY time, srcIP";

fn live_sensor_flags() -> String {
    format!("sensor q.gsql --cluster {STORED_LOG} --sensor east --seed 7 --state state --threads 1 --lateness 200ms")
}

/// Writes the state directory of a live sensor that could not reach its broker.
fn write_sensor_spool(namespace: &Namespace, path: &Path) {
    let mut directory = TestDir::with_file("q.gsql", SPOOL_QUERY);
    set_clock_in_2023(&mut directory, "22:14:00");
    let running = start_live(namespace, &directory, &live_sensor_flags(), &[]);
    for round in 0..2 {
        sleep(Duration::from_secs(2));
        send_and_wait(namespace, traffic_round(round));
    }
    running.stop("TERM");
    directory.shell(&format!("mkdir '{0}'; cp state/*.spool '{0}'", path.display()));
}

#[test]
fn a_sensor_sends_the_frames_in_a_released_spool() {
    let Some(namespace) = Namespace::enter() else { return };
    let state = fixture("cluster/sensor-state", |path| write_sensor_spool(&namespace, path));
    let Some(_nats) = Nats::start(&namespace, "") else { return };
    let directory = TestDir::with_file("q.gsql", SPOOL_QUERY);
    directory.shell(&format!("cp -r '{}' state; chmod -R u+w state", state.display()));
    run(&directory, &live_sensor_flags(), &["-i", "tap", "--duration", "200ms"]);
    let rows = aggregate(SPOOL_QUERY, "--sensors east --seed 7 --from-start");
    assert_same_as_released("cluster/sensor-state.rows", &rows);
}
