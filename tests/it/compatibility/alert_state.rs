//! Opens a state directory that the released binary wrote: open alerts, silences, operators' requests and spools.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;
use wireql_traffic::packets::{ICMP, Packet, UDP, host, host6};

use super::fixtures::{assert_same_as_released, fixture, sorted, stored_text, wireql};
use super::live_run::{send_and_wait, set_clock_in_2023, start_live};
use crate::support::command::{RunningCommand, TIMEOUT, TestDir, wait_until};
use crate::support::namespace::Namespace;

const SYSLOG_ADDRESS: &str = "127.0.0.1:514";
/// A value for the queries' `quiet` parameter with which no key clears.
const NEVER: &str = "1000000h";
/// A program action that records its messages.
const RECORDING_ACTION: &str = "hook=tee -a hook.jsonl";
/// The number of open keys in the stored `alerts.json`.
const OPEN_KEYS: usize = 6;

fn new_directory() -> TestDir {
    TestDir::with_file("q.gsql", stored_text("alerts/alerts.gsql"))
}

/// Starts the service. Its keys clear after the time `quiet`.
fn start_service(namespace: &Namespace, directory: &TestDir, quiet: &str, arguments: &[&str]) -> RunningCommand {
    let flags = format!(
        "run q.gsql --param quiet={quiet} --state state --events events --lateness 200ms --threads 1 \
         --syslog tcp://{SYSLOG_ADDRESS} --action-limit 1"
    );
    start_live(namespace, directory, &flags, arguments)
}

/// Runs `wireql alerts` with the words of `command`, and returns its standard output.
fn alerts_command(directory: &TestDir, command: &str) -> String {
    let output = wireql()
        .args(["alerts", "--state", "state"])
        .args(command.split_whitespace())
        .current_dir(directory.path(""))
        .envs(directory.environment.clone())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn ping(destination: u32) -> Packet {
    Packet { protocol: ICMP, ..Packet::tcp(0, host(1), host(destination)) }
}

/// Writes the state of a service whose action always failed and whose syslog receiver left after one message.
fn write_state(namespace: &Namespace, path: &Path) {
    let mut directory = new_directory();
    directory.write("protected", "127.0.0.9\n");
    set_clock_in_2023(&mut directory, "22:14:52");
    let listener = TcpListener::bind(SYSLOG_ADDRESS).unwrap();
    let arguments = "--program hook=false --action-retries 1000 --never-act-on protected --mirror-sampling 2";
    let running = start_service(namespace, &directory, NEVER, &Vec::from_iter(arguments.split(' ')));
    for destination in [4, 6] {
        alerts_command(&directory, &format!("silence pinged {} --for {NEVER}", host(destination)));
    }

    // The cap of `limited` lets one of these two keys be raised in this minute.
    let datagrams = Vec::from_iter([1, 2].map(|port| Packet {
        protocol: UDP,
        ports: (40_000, port),
        payload: b"a \"quoted\" text".into(),
        ..Packet::tcp(0, host(1), host(2))
    }));
    send_and_wait(namespace, datagrams.clone());
    let (connection, _) = listener.accept().unwrap();
    BufReader::new(connection).read_line(&mut String::new()).unwrap();
    drop(listener);

    // The rate-limited key is raised in the next minute.
    sleep(Duration::from_secs(9));
    send_and_wait(namespace, datagrams);
    let segments = [(host(1), host(7)), (host6(1), host6(8)), (host(1), host(9))]
        .map(|(source, destination)| Packet { payload: b"text".into(), ..Packet::tcp(0, source, destination) });
    send_and_wait(namespace, segments.into());
    let is_raise = |event: &&Value| event["state"] == "raised";
    wait_until("the raises", || directory.json_lines("events").iter().filter(is_raise).count() == OPEN_KEYS);
    // A clean stop would compact the syslog spool. After a kill, the spool still holds the message that was sent.
    sleep(Duration::from_secs(1));
    running.finish_with_signal("KILL");

    // The service has stopped, so these requests stay pending.
    set_clock_in_2023(&mut directory, "22:16:00");
    let first_id = directory.json_lines("events")[0]["id"].as_str().unwrap().to_owned();
    alerts_command(&directory, &format!("clear {first_id}"));
    alerts_command(&directory, &format!("silence pinged {} --for {NEVER}", host(5)));
    alerts_command(&directory, &format!("unsilence pinged {}", host(4)));
    directory.shell(&format!("rm -rf state/lock state/captures; cp -r state '{}'", path.display()));
}

/// Returns a directory with the queries and a copy of the stored state.
fn directory_with_stored_state(namespace: &Namespace) -> TestDir {
    let state = fixture("alerts/state", |path| write_state(namespace, path));
    let directory = new_directory();
    directory.shell(&format!("cp -r '{}' state; chmod -R u+w state", state.display()));
    directory
}

/// Returns events as sorted lines, without `time`, which is the present.
pub fn without_time(mut events: Vec<Value>) -> Vec<String> {
    for event in &mut events {
        event.as_object_mut().unwrap().remove("time");
    }
    sorted(events)
}

/// Returns all messages that the service sent over its one connection. The service must have ended.
fn received_messages(listener: &TcpListener) -> Vec<String> {
    listener.set_nonblocking(true).unwrap();
    let (mut connection, _) = listener.accept().unwrap();
    connection.set_read_timeout(Some(TIMEOUT)).unwrap();
    let mut text = String::new();
    connection.read_to_string(&mut text).unwrap();
    text.lines().map(String::from).collect()
}

/// A field that serde fills with a default would be lost silently if it were renamed.
#[test]
fn the_alerts_file_is_written_back_with_every_field() {
    let Some(namespace) = Namespace::enter() else { return };
    let directory = directory_with_stored_state(&namespace);
    directory.shell("rm state/requests/* state/*.spool; ln state/alerts.json stored.json");
    let _listener = TcpListener::bind(SYSLOG_ADDRESS).unwrap();
    start_service(&namespace, &directory, NEVER, &["--program", RECORDING_ACTION]).stop("TERM");

    // The service replaces the file, so the two names are no longer links to the same file.
    directory.shell("test ! state/alerts.json -ef stored.json");
    let read = |name| serde_json::from_slice::<Value>(&std::fs::read(directory.path(name)).unwrap()).unwrap();
    assert_eq!(read("state/alerts.json"), read("stored.json"));
}

#[test]
fn open_keys_clear_with_their_stored_values_and_receivers() {
    let Some(namespace) = Namespace::enter() else { return };
    let directory = directory_with_stored_state(&namespace);
    directory.shell("rm state/requests/* state/*.spool");
    let listing = alerts_command(&directory, "list");
    let listener = TcpListener::bind(SYSLOG_ADDRESS).unwrap();
    let running = start_service(&namespace, &directory, "1s", &["--program", RECORDING_ACTION]);
    let events = directory.wait_for_json_lines("events", OPEN_KEYS);
    running.stop("TERM");

    let messages = received_messages(&listener);
    let mut ids_sent_to_syslog = Vec::new();
    for event in &events {
        let id = event["id"].as_str().unwrap();
        assert!(listing.contains(id), "{id} is not in:\n{listing}");
        if messages.iter().any(|message| message.contains(id)) {
            ids_sent_to_syslog.push(id);
        }
    }
    assert_same_as_released("alerts/clears.syslog-ids", &sorted(ids_sent_to_syslog));
    assert_same_as_released("alerts/clears.action", &without_time(directory.json_lines("hook.jsonl")));
    assert_same_as_released("alerts/clears.events", &without_time(events));
}

#[test]
fn pending_requests_are_applied_and_stored_silences_hold() {
    let Some(namespace) = Namespace::enter() else { return };
    let directory = directory_with_stored_state(&namespace);
    let _listener = TcpListener::bind(SYSLOG_ADDRESS).unwrap();
    let running = start_service(&namespace, &directory, NEVER, &["--program", RECORDING_ACTION]);
    assert_same_as_released("alerts/requests.events", &without_time(directory.wait_for_json_lines("events", 1)));

    // Host 6 has a stored silence. The requests silence host 5, and end the stored silence of host 4.
    send_and_wait(&namespace, vec![ping(6), ping(5), ping(4)]);
    directory.wait_for_json_lines("events", 2);
    running.stop("TERM");
    let raised: Vec<Value> = directory.json_lines("events")[1..].iter().map(|event| event["destIP"].clone()).collect();
    assert_eq!(raised, ["127.0.0.4"]);
}

#[test]
fn spooled_messages_are_delivered_and_the_sequence_continues() {
    let Some(namespace) = Namespace::enter() else { return };
    let directory = directory_with_stored_state(&namespace);
    directory.shell("rm state/requests/*");
    let listener = TcpListener::bind(SYSLOG_ADDRESS).unwrap();
    let running = start_service(&namespace, &directory, NEVER, &["--program", RECORDING_ACTION]);
    send_and_wait(&namespace, vec![ping(3)]);
    directory.wait_for_json_lines("events", 1);
    running.stop("TERM");

    // The last message is the new raise. Only its sequence number is the same in every run.
    let mut messages = received_messages(&listener);
    let raise = messages.pop().unwrap();
    messages.extend(raise.split(['[', ']']).find(|element| element.starts_with("meta ")).map(String::from));
    assert_same_as_released("alerts/spooled.syslog", &messages);
    let action_input = std::fs::read_to_string(directory.path("hook.jsonl")).unwrap_or_default();
    assert_same_as_released("alerts/spooled.action", &Vec::from_iter(action_input.lines().map(String::from)));
}
