//! Tests alert actions (webhooks and programs): routing, delivery order, retries and failures.

use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use wireql_traffic::packets::{Packet, START, host, pcap};

use crate::support::command::{BINARY, TIMEOUT, TestDir, has_program, wait_until};
use crate::support::http::read_request;
use crate::support::namespace::Namespace;
use crate::support::rsyslog::CERTIFICATES;

pub const FLAGS: &str = "run q.gsql -i tap --threads 2 --lateness 200ms --state state --events events";

/// Creates a directory with two alerts in `q.gsql` and an executable shell script, `act`.
///
/// The alert `flood` takes `alert_options`. The alert `bystander` names no action, so it must never reach one.
pub fn dir_with_action(alert_options: &str, script: &str) -> TestDir {
    let queries = format!(
        "ALERT flood (key = (destIP), {alert_options}):
             SELECT destIP, max(payload) AS text FROM TCP GROUP BY time, destIP;
         ALERT bystander: SELECT destIP FROM TCP"
    );
    let dir = TestDir::with_file("q.gsql", queries);
    dir.write("act", format!("#!/bin/sh\n{script}\n"));
    dir.shell("chmod +x act");
    dir
}

/// Builds one packet for each victim. The payload would create the file `pwned` if a shell ever expanded it.
pub fn packets_to(victims: impl IntoIterator<Item = u32>) -> Vec<Packet> {
    let packet = |victim| Packet { payload: "$(touch pwned)\"\n".into(), ..Packet::tcp(START, host(9), host(victim)) };
    victims.into_iter().map(packet).collect()
}

/// Returns the output of `wireql alerts`.
pub fn list_alerts(dir: &TestDir) -> String {
    String::from_utf8(dir.shell(&format!("'{BINARY}' alerts --state state"))).unwrap()
}

/// Formats each event as its state and address, such as `raised 127.0.0.7`.
pub fn summarise_events(events: &[Value]) -> Vec<String> {
    events.iter().map(|event| format!("{} {}", event["state"], event["destIP"]).replace('"', "")).collect()
}

#[test]
fn program_receives_only_its_own_alerts_and_no_protected_address() {
    let Some(net) = Namespace::enter() else { return };
    let dir = dir_with_action("clear = 1s, to = (blackhole)", "echo \"$1|$2\" > arguments; echo noise; cat >> got");
    dir.write("never", "127.0.0.16/28\n::1\n");
    let flags = format!("{FLAGS} --never-act-on never");
    let mut wireql = net.listen(&dir, &flags, &["--program", "Blackhole=./act 'a b' $HOME"]);
    net.send(packets_to([7, 20]));
    dir.wait_for_json_lines("got", 1);
    // A program that received the raise must also receive the clear, even if the address has become protected since.
    dir.write("never", "127.0.0.0/24\n");
    wireql.process.signal("HUP");
    wireql.stderr.wait_for("reloaded");
    let received = dir.wait_for_json_lines("got", 2);
    dir.wait_for_json_lines("events", 6);
    let output = wireql.stop("TERM");
    assert_eq!(summarise_events(&dir.json_lines("got")), ["raised 127.0.0.7", "cleared 127.0.0.7"]);
    assert_eq!(received[0]["text"], "$(touch pwned)\"\\x0a");
    assert_eq!(dir.shell("cat arguments; test ! -e pwned"), b"a b|$HOME\n");
    assert!(!output.stdout.contains("noise"), "the program's output is mixed with the rows");
    assert_eq!(output.stats["actions"][0]["sent"], 2, "{}", output.stats);
    let withheld: Vec<_> =
        dir.json_lines("events").into_iter().filter(|event| event["withheld"] == "blackhole").collect();
    assert_eq!(summarise_events(&withheld), ["raised 127.0.0.20", "cleared 127.0.0.20"]);
}

#[test]
fn text_that_looks_like_an_address_does_not_switch_off_the_protection() {
    let Some(net) = Namespace::enter() else { return };
    let dir = dir_with_action("", "cat >> got");
    dir.write(
        "q.gsql",
        "ALERT odd (key = (payload), to = (block)): SELECT payload, destIP FROM TCP GROUP BY time, payload, destIP",
    );
    dir.write("never", "127.0.0.20\n");
    let wireql = net.listen(&dir, &format!("{FLAGS} --never-act-on never --program block=./act"), &[]);
    let packet = |text: &str, victim| Packet { payload: text.into(), ..Packet::tcp(0, host(9), host(victim)) };
    net.send([packet("127.0.0.99", 20), packet("127.0.0.98", 7)]);
    dir.wait_for_json_lines("events", 2);
    wireql.stop("TERM");
    assert_eq!(summarise_events(&dir.json_lines("got")), ["raised 127.0.0.7"]);
}

#[test]
fn flows_that_can_trigger_an_action_need_a_list_of_exporters() {
    let Some(net) = Namespace::enter() else { return };
    let query = "ALERT a (to = (block)): SELECT destIP FROM TRAFFIC GROUP BY time, destIP";
    for (flags, is_warned) in [("", true), ("--flow-allow 127.0.0.100", false)] {
        let dir = TestDir::new();
        let wireql =
            net.listen(&dir, &format!("query --flows udp://127.0.0.1:2055 --program block=true {flags}"), &[query]);
        assert_eq!(wireql.stop("TERM").stderr.contains("list your exporters with --flow-allow"), is_warned);
    }
}

#[test]
fn replay_and_dry_run_skip_actions_and_live_run_requires_them() {
    let dir = dir_with_action("to = (syslog, blackhole)", "touch acted");
    dir.write("in", pcap(&packets_to([7, 7])));
    dir.run("run q.gsql -r in --events events --program blackhole=./act", &[]);
    assert!(dir.json_lines("events").iter().any(|event| event["state"] == "raised"));
    assert!(dir.run("run q.gsql -r in", &[]).stderr.contains("no --webhook or --program is named `blackhole`"));

    let Some(net) = Namespace::enter() else { return };
    let mut wireql = net.listen(&dir, FLAGS, &["--dry-run", "--program", "blackhole=./act"]);
    net.send(packets_to([7]));
    wireql.stderr.wait_for("dry run: blackhole would get: flood raised");
    wireql.stop("TERM");
    assert!(!dir.path("acted").exists());
    assert!(!dir.path("state").exists());

    // A live run does not start if the action is undefined or its program is not executable.
    for (flag, expected_error) in [("other=./act", "is named `blackhole`"), ("blackhole=./q.gsql", "no program that")] {
        let output = dir.start(FLAGS, &["--program", flag]).finish();
        assert!(output.code == Some(2) && output.stderr.contains(expected_error), "{}", output.stderr);
    }
}

#[test]
fn hung_program_is_killed_with_its_children_and_retried_within_the_concurrency_limit() {
    let Some(net) = Namespace::enter() else { return };
    // The script hangs for 127.0.0.7 while a child holds a lock, and creates `outlived` if a retry finds the lock held.
    // For other addresses it takes one of two locks, and creates `crowded` if both are held.
    let script = "read -r alert; case $alert in *0.0.7*) echo 1 >> tries; flock -n held sleep 600 || touch outlived; exit 1; esac
        for place in a b; do flock -n $place sleep 0.2 && printf '%s\\n' \"$alert\" >> got && exit; done; touch crowded";
    let dir = dir_with_action("clear = 1h, to = (blackhole)", script);
    let flags = format!("{FLAGS} --action-timeout 3s --action-retries 1 --action-limit 2 --program blackhole=./act");
    let mut wireql = net.listen(&dir, &flags, &[]);
    net.send(packets_to(7..15));
    wireql.stderr.wait_for("the action blackhole failed, as it was killed after 3s");
    dir.wait_for_json_lines("got", 7);
    let output = wireql.stop("TERM");
    assert_eq!(dir.json_lines("tries").len(), 2);
    assert!(!dir.path("crowded").exists(), "more than two programs ran at once");
    assert!(!dir.path("outlived").exists(), "a child survived the timeout");
    assert_eq!(["sent", "failed"].map(|counter| &output.stats["actions"][0][counter]), [7, 1]);
    let reports_failed_raise =
        |event: &Value| event["alert"] == "wireql_action_failed" && event["of_state"] == "raised";
    assert!(dir.json_lines("events").iter().any(reports_failed_raise));
}

#[test]
fn clear_is_delivered_after_its_raise_even_across_a_kill() {
    let Some(net) = Namespace::enter() else { return };
    let dir = dir_with_action("clear = 1s, to = (blackhole)", "test -e fixed || exit 1; cat >> got");
    let flags = format!("{FLAGS} --action-retries 1000 --program blackhole=./act");
    let wireql = net.listen(&dir, &flags, &[]);
    net.send(packets_to([7]));
    dir.wait_for_json_lines("events", 3);
    wait_until("the clear to be saved", || list_alerts(&dir).contains("clear pending"));
    wireql.process.signal("KILL");
    wireql.finish();
    dir.write("fixed", "");
    let wireql = net.listen(&dir, &flags, &[]);
    assert_eq!(summarise_events(&dir.wait_for_json_lines("got", 2)), ["raised 127.0.0.7", "cleared 127.0.0.7"]);
    wireql.stop("TERM");
}

#[test]
fn restart_repeats_no_delivered_action_and_sends_no_backdated_reminder() {
    let Some(net) = Namespace::enter() else { return };
    let script =
        "read -r alert; case $alert in *0.0.7*) test -e fixed || exit 1; esac; printf '%s\\n' \"$alert\" >> got";
    let dir = dir_with_action("clear = 1h, remind = 3s, to = (blackhole)", script);
    let flags = format!("{FLAGS} --action-retries 1000 --program blackhole=./act");
    let wireql = net.listen(&dir, &flags, &[]);
    net.send(packets_to([7, 8]));
    dir.wait_for_json_lines("got", 1);
    wireql.stop("TERM");
    let events_before_restart = dir.json_lines("events").len();
    dir.write("fixed", "");
    // Two reminder intervals pass while wireql is stopped.
    std::thread::sleep(Duration::from_secs(7));
    let restarted_at = jiff::Timestamp::now();
    let wireql = net.listen(&dir, &flags, &[]);
    let first_reminder = dir.wait_for_json_lines("events", events_before_restart + 2).remove(events_before_restart);
    wireql.stop("TERM");
    assert!(first_reminder["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() >= restarted_at);
    assert_eq!(
        summarise_events(&dir.json_lines("got")).iter().filter(|summary| summary.starts_with("raised")).count(),
        2
    );
}

/// Starts an HTTPS server on port 8443 that answers successive requests with `statuses`.
///
/// The returned channel carries the head and the body of each request.
fn start_https_server(dir: &TestDir, statuses: &'static [&'static str]) -> Receiver<(String, String)> {
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let chain = vec![CertificateDer::from_pem_file(dir.path("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(dir.path("server.key")).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:8443").unwrap();
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        let mut statuses = statuses.iter();
        while statuses.len() > 0 {
            let session = rustls::ServerConnection::new(config.clone()).unwrap();
            let mut stream = rustls::StreamOwned::new(session, listener.accept().unwrap().0);
            // A client that rejects the certificate sends no request.
            let Some(request) = read_request(&mut stream) else { continue };
            let status = statuses.next().unwrap();
            let _ = write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
            sender.send(request).unwrap();
        }
    });
    receiver
}

#[test]
fn webhook_accepts_a_listed_self_signed_certificate_bypasses_the_proxy_and_obeys_retry_after() {
    let Some(net) = Namespace::enter().filter(|_| has_program("openssl")) else { return };
    let mut dir = dir_with_action("clear = 1h, to = (chat)", "");
    // Nothing listens at this proxy.
    dir.environment.extend(["HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, "http://127.0.0.1:3128".into())));
    dir.environment.extend(["NO_PROXY", "no_proxy"].map(|name| (name, "".into())));
    dir.shell("openssl req -x509 -newkey rsa -nodes -subj /CN=chat -keyout server.key -out server.pem 2>/dev/null");
    let requests = start_https_server(&dir, &["429 Slow\r\nRetry-After: 3", "200 OK"]);
    let flags = format!("{FLAGS} --webhook chat=https://127.0.0.1:8443/ --webhook-ca server.pem --webhook-header");
    let wireql = net.listen(&dir, &flags, &["chat=Content-Type: text/plain"]);

    let sent_at = Instant::now();
    net.send(packets_to([7]));
    for _ in 0..2 {
        let (head, _) = requests.recv_timeout(TIMEOUT).unwrap();
        assert!(head.contains("content-type: text/plain") && !head.contains("application/json"), "{head}");
    }
    assert!(sent_at.elapsed() > Duration::from_secs(3), "the retry ignored Retry-After");
    wireql.stop("TERM");
}

#[test]
fn webhook_verifies_the_certificate_retries_and_follows_no_redirect() {
    let Some(net) = Namespace::enter().filter(|_| has_program("openssl")) else { return };
    let mut dir = dir_with_action("clear = 1h, to = (chat)", "");
    dir.environment.push(("NO_PROXY", "*".into()));
    dir.shell(CERTIFICATES);
    let requests =
        start_https_server(&dir, &["503 Busy", "200 OK", "307 Go\r\nLocation: https://127.0.0.1:8443/elsewhere"]);
    let flags = format!("{FLAGS} --webhook chat=https://127.0.0.1:8443/secret --action-retries 1 --webhook-ca");
    let mut wireql = net.listen(&dir, &flags, &["other.pem"]);
    net.send(packets_to([6]));
    // The raise must have been given up, or else the next run would deliver it.
    for _ in 0..2 {
        wireql.stderr.wait_for("invalid peer certificate");
    }
    assert!(!wireql.stop("TERM").stderr.contains("secret"), "the log contains the path of the URL");
    assert!(requests.try_recv().is_err());

    let mut wireql = net.listen(&dir, &flags, &["ca.pem", "--webhook-header", "chat=Authorization: Bearer x=y"]);
    net.send(packets_to([7]));
    // The first attempt gets a 503, and the retry gets a 200.
    for _ in 0..2 {
        let (head, body) = requests.recv_timeout(TIMEOUT).unwrap();
        assert!(head.starts_with("POST /secret "), "{head}");
        assert!(head.contains("authorization: Bearer x=y"), "{head}");
        assert!(head.contains("application/json"), "{head}");
        assert_eq!(summarise_events(&[serde_json::from_str(&body).unwrap()]), ["raised 127.0.0.7"]);
    }
    net.send(packets_to([8]));
    wireql.stderr.wait_for("it answered 307");
    let output = wireql.stop("TERM");
    assert_eq!(["sent", "failed"].map(|counter| &output.stats["actions"][0][counter]), [1, 1]);
}
