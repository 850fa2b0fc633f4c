//! Tests that a clear is retried until an action accepts it or an operator discards it.

use super::actions::{FLAGS, dir_with_action, list_alerts, packets_to, summarise_events};
use crate::support::command::{BINARY, wait_until};
use crate::support::http::{get, metric};
use crate::support::namespace::Namespace;

const PENDING_CLEARS: &str = r#"wireql_pending_clears{receiver="blackhole"}"#;

#[test]
fn failing_clears_are_visible_survive_a_kill_and_end_by_delivery_or_discard() {
    let Some(net) = Namespace::enter() else { return };
    let script =
        "read -r alert; case $alert in *cleared*) test -e fixed || exit 1; esac; printf '%s\\n' \"$alert\" >> got";
    let dir = dir_with_action("clear = 1s, to = (blackhole)", script);
    let flags = format!("{FLAGS} --action-retries 0 --listen 9477 --program blackhole=./act");
    let mut wireql = net.listen(&dir, &flags, &[]);
    net.send(packets_to([7, 8]));
    wireql.stderr.wait_for("the clear is retried until it succeeds");
    wait_until("two pending clears", || metric(PENDING_CLEARS) == Some(2.0));
    assert!(get("/healthz").1.contains("the action blackhole has 2 pending clears"));
    wait_until("the health check to fail", || matches!(get("/healthz"), (503, text) if text.contains("for blackhole")));
    wireql.process.signal("KILL");
    wireql.finish();

    let listing = list_alerts(&dir);
    assert_eq!(listing.matches("clear pending for the action blackhole").count(), 2, "{listing}");
    let id = listing.lines().find(|line| line.contains("127.0.0.8")).unwrap().split(' ').next().unwrap();
    let mut wireql = net.listen(&dir, &flags, &[]);
    dir.shell(&format!("'{BINARY}' alerts --state state discard {id}"));
    wireql.stderr.wait_for("an operator has discarded the clear");

    dir.write("fixed", "");
    wait_until("the last clear", || metric(PENDING_CLEARS) == Some(0.0));
    assert_eq!(get("/healthz"), (200, "ok\n".into()));
    wireql.stop("TERM");
    assert_eq!(summarise_events(&dir.json_lines("got"))[2..], ["cleared 127.0.0.7"]);
    assert_eq!(list_alerts(&dir), "no alert is open\n");
}

#[test]
fn a_pending_clear_outlives_its_spool_and_the_removal_of_its_action() {
    let Some(net) = Namespace::enter() else { return };
    let script =
        "read -r alert; case $alert in *cleared*) test -e fixed || exit 1; esac; printf '%s\\n' \"$alert\" >> got";
    let dir = dir_with_action("clear = 1s, to = (blackhole)", script);
    let flags = format!("{FLAGS} --action-retries 0 --program blackhole=./act");
    let wireql = net.listen(&dir, &flags, &[]);
    net.send(packets_to([7]));
    wait_until("the pending clear", || list_alerts(&dir).contains("clear pending"));
    wireql.finish_with_signal("KILL");
    dir.shell("rm state/*.spool; touch fixed; sed 's/, to = (blackhole)//' q.gsql > without.gsql");

    let output = net.listen(&dir, &FLAGS.replace("q.gsql", "without.gsql"), &[]).stop("TERM");
    assert!(output.stderr.contains("a clear is waiting for it"), "{}", output.stderr);
    assert!(list_alerts(&dir).contains("clear pending"));

    let wireql = net.listen(&dir, &flags, &[]);
    assert_eq!(summarise_events(&dir.wait_for_json_lines("got", 2)), ["raised 127.0.0.7", "cleared 127.0.0.7"]);
    wireql.stop("TERM");
}

#[test]
fn clears_that_hang_leave_room_for_a_raise() {
    let Some(net) = Namespace::enter() else { return };
    let script = "read -r alert
        case $alert in *cleared*) touch hanging; while [ -e hanging ]; do sleep 0.1; done; exit; esac
        printf '%s\\n' \"$alert\" >> got";
    let dir = dir_with_action("clear = 1s, to = (blackhole)", script);
    let flags = format!("{FLAGS} --action-limit 2 --action-timeout 5m --program blackhole=./act");
    let wireql = net.listen(&dir, &flags, &[]);
    net.send(packets_to(1..=4));
    wait_until("four pending clears", || list_alerts(&dir).matches("clear pending").count() == 4);
    net.send(packets_to([20]));
    assert_eq!(summarise_events(&dir.wait_for_json_lines("got", 5))[4], "raised 127.0.0.20");
    dir.write("act", "#!/bin/sh\n");
    dir.shell("rm hanging");
    wireql.finish_with_signal("KILL");
}

#[test]
fn a_clear_does_not_overtake_a_raise_whose_program_has_outlived_a_kill() {
    let Some(net) = Namespace::enter() else { return };
    let script =
        "read -r alert; if [ ! -e started ]; then touch started; sleep 5; fi; printf '%s\\n' \"$alert\" >> got";
    let dir = dir_with_action("clear = 1s, to = (blackhole)", script);
    let flags = format!("{FLAGS} --action-timeout 1m --program blackhole=./act");
    let wireql = net.listen(&dir, &flags, &[]);
    net.send(packets_to([7]));
    wait_until("the program", || dir.path("started").exists());
    wireql.finish_with_signal("KILL");
    let next = net.listen(&dir, &flags, &[]);
    let states = summarise_events(&dir.wait_for_json_lines("got", 3));
    assert_eq!(states, ["raised 127.0.0.7", "raised 127.0.0.7", "cleared 127.0.0.7"]);
    next.stop("TERM");
}
