//! Tests the formats of webhooks, `wireql alerts test`, and receivers that only notify.

use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

use crate::alerts::actions::{FLAGS, dir_with_action, packets_to};
use crate::support::command::{BINARY, TestDir};
use crate::support::http::read_request;
use crate::support::namespace::Namespace;

/// Runs `wireql alerts test` against a server that gives each of `replies` once. Returns the bodies and the command's output.
fn send_sample(config: &str, replies: &'static [&'static str]) -> (Vec<Value>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dir =
        TestDir::with_file("c.toml", format!("webhook.hook = 'http://{}/'\n{config}", listener.local_addr().unwrap()));
    dir.write("body.json", r#"{"who": {{ customer }}, "text": {{ state ~ ": " ~ target }}}"#);
    let server = std::thread::spawn(move || {
        let answer = |reply: &&str| {
            let (mut stream, _) = listener.accept().unwrap();
            let (_, body) = read_request(&stream).unwrap();
            let (status, text) = reply.split_once(' ').unwrap();
            write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{text}", text.len())
                .unwrap();
            serde_json::from_str(&body).unwrap()
        };
        replies.iter().map(answer).collect()
    });
    let output = Command::new(BINARY).args(["alerts", "test", "hook", "-c"]).arg(dir.path("c.toml")).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(text.contains("accept"), "{text}");
    (server.join().unwrap(), text)
}

fn bodies(config: &str) -> [Value; 2] {
    send_sample(config, &["200 ok", "200 ok"]).0.try_into().unwrap()
}

#[test]
fn a_clear_resolves_its_raise_in_alertmanager_and_pagerduty() {
    let [raise, clear] = bodies("webhook-format.hook = 'alertmanager'");
    assert_eq!(raise[0]["labels"]["severity"], "warning");
    assert_eq!(raise[0]["labels"], clear[0]["labels"]);
    assert!(clear[0]["endsAt"].as_str() < raise[0]["endsAt"].as_str());

    let [raise, clear] = bodies("webhook-format.hook = 'pagerduty'\nwebhook-key.hook = 'abc'");
    assert_eq!([&raise["event_action"], &clear["event_action"], &clear["routing_key"]], ["trigger", "resolve", "abc"]);
    assert!(raise["dedup_key"].is_string() && raise["dedup_key"] == clear["dedup_key"]);
}

#[test]
fn chat_formats_and_templates_keep_values_as_text() {
    let [slack, _] = bodies("webhook-format.hook = 'slack'");
    assert_eq!(slack["blocks"][1]["text"]["type"], "plain_text");
    assert!(slack["blocks"][1]["text"]["text"].as_str().unwrap().contains("customer: Example \"customer\""));

    let [teams, _] = bodies("webhook-format.hook = 'teams'");
    let lines = teams["attachments"][0]["content"]["body"].as_array().unwrap();
    assert!(lines.iter().any(|line| line["inlines"][1]["text"] == "Example \"customer\""), "{teams}");

    let [_, clear] = bodies("webhook-template.hook = 'body.json'");
    assert_eq!([&clear["who"], &clear["text"]], ["Example \"customer\"", "cleared: 192.0.2.1"]);
}

#[test]
fn a_refusal_shows_the_reply_of_the_service() {
    let (_, output) = send_sample("", &["400 invalid_payload"]);
    assert!(output.contains("400") && output.contains("invalid_payload"), "{output}");
}

#[test]
fn a_receiver_that_only_notifies_gets_the_alerts_on_protected_addresses() {
    let Some(net) = Namespace::enter() else { return };
    let dir = dir_with_action("clear = 1s", "cat >> $1");
    dir.write("never", "127.0.0.20");
    dir.write("c.toml", "program = { block = './act blocked', page = './act paged' }\n[[alert-route]]\nname = 'flood'\nto = ['block', 'page']");
    let wireql = net.listen(&dir, &format!("{FLAGS} -c c.toml --never-act-on never --notify-only page"), &[]);
    net.send(packets_to([7, 20]));
    dir.wait_for_json_lines("paged", 4);
    dir.wait_for_json_lines("blocked", 2);
    wireql.stop("TERM");
    assert!(dir.json_lines("blocked").iter().all(|event| event["destIP"] == "127.0.0.7"));
}

#[test]
fn check_warns_of_an_unused_receiver_and_of_a_placeholder_in_a_command() {
    let output = TestDir::new().start("check host_flood -i lo --program", &["block=true {destIP}"]).finish();
    let warnings = Vec::from_iter(output.stderr.lines().filter(|line| line.contains("block")));
    assert!(warnings.len() == 2 && output.stderr.contains("{destIP}"), "{}", output.stderr);
}
