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
