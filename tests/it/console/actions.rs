//! Tests the operator's actions: in a real browser over TLS against a real GoBGP, and through the API.

use serde_json::{Value, json};
use wireql_traffic::packets::{Packet, START, host, pcap};

use super::page::{TOKEN, editor_text, go_to, serve_file, type_query};
use crate::incidents::attacks::describe;
use crate::incidents::bgp::{routes, start_router, wait_for_routes, with_state};
use crate::support::browser::Browser;
use crate::support::command::{BINARY, TestDir, has_program, wait_until};
use crate::support::http::{get, send_request};
use crate::support::namespace::Namespace;
use crate::support::rsyslog::CERTIFICATES;

const TLS_URL: &str = "https://127.0.0.1:9477/";

#[test]
fn actions_need_the_token_and_a_confirmation_and_reach_the_router_and_the_audit_log() {
    let has_programs = || has_program("gobgpd") && has_program("openssl");
    let Some(net) = Namespace::enter().filter(|_| has_programs()) else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let dir = with_state("approval = true");
    let config = std::fs::read_to_string(dir.path("c.toml")).unwrap();
    // The alert must stay open until an operator clears it.
    dir.write("c.toml", config.replace("'2s'\n[bgp]", "'1h'\n[bgp]").replace("'flowspec', ", ""));
    dir.write("home", "203.0.113.0/24");
    dir.write("token", TOKEN);
    dir.shell(CERTIFICATES);
    let _router = start_router(&dir);
    let flags =
        "run -c c.toml -i tap --threads 1 --listen 9477 --token-file token --tls-cert server.pem --tls-key server.key";
    let wireql = net.listen(&dir, flags, &[]);
    browser.open(&format!("{TLS_URL}#incidents"));
    wait_until("a proposal", || {
        net.send((0..1000).map(|_| Packet::tcp(0, host(9), [203, 0, 113, 7].into())));
        std::thread::sleep(std::time::Duration::from_millis(200));
        browser.texts(".incident-item").iter().any(|text| text.contains("awaits approval"))
    });
    browser.click(".incident-item", "203.0.113.7");

    // Neither a cancelled dialog nor a request without the token has any effect.
    browser.click("main button", "Approve");
    browser.wait_for_text("dialog", "The routes drop all of the normal traffic");
    browser.click("dialog button", "Cancel");
    browser.wait_for("!document.querySelector('dialog')");
    browser.click("main button", "Approve");
    browser.type_into("dialog [name=user]", "night shift\n");
    browser.wait_for_text("dialog .error", "needs the token");
    assert!(routes(&dir).is_empty());
    // A colleague withdraws the proposal while the dialog is open, so the approval must be given again.
    dir.shell(&format!("'{BINARY}' mitigate -c c.toml withdraw 203.0.113.7"));
    browser.type_into("dialog [name=token]", &format!("{TOKEN}\n"));
    browser.wait_for_text("dialog .error", "has become `withdrawn` in the meantime");
    assert!(routes(&dir).is_empty());
    browser.click("dialog button", "Cancel");
    browser.wait_for("!document.querySelector('dialog')");
    browser.wait_for_text(".mitigation .badge", "withdrawn");
    browser.click("main button", "Approve");
    browser.click("dialog button", "Approve");
    assert!(wait_for_routes(&dir, 1)[0].contains("203.0.113.7/32"));

    let act = |label: &str, outcome: &str| {
        browser.wait_for("!document.querySelector('dialog')");
        browser.click("main button", label);
        browser.type_into("dialog [name=comment]", "<b>ticket</b> 7\n");
        browser.wait_for_text("#toast", outcome);
    };
    act("Acknowledge", "acknowledged");
    browser.wait_for_text(".page-title", "acknowledged by night shift");
    act("Silence", "silenced host_flood for \"203.0.113.7\"");
    browser.wait_for_text(".page-title", "silenced");
    browser.wait_for_text(".timeline li", "silenced host_flood");
    browser.wait_for_text(".timeline li", "Comment: <b>ticket</b> 7");
    go_to(&browser, "#ask");
    type_query(&browser, "SELECT len FROM IP");
    browser.click("main button", "Save");
    browser.type_into("dialog input", "lengths\n");
    browser.wait_for_text("#toast", "Saved");

    // The acknowledgement, the silence and the saved query outlast a restart. The page needs no reload.
    wireql.stop("TERM");
    assert!(
        String::from_utf8(dir.shell(&format!("'{BINARY}' alerts -c c.toml")))
            .unwrap()
            .contains("silenced          host_flood")
    );
    assert!(std::fs::read_to_string(dir.path("state/saved-queries.json")).unwrap().contains("SELECT len FROM IP"));
    browser.wait_for_text("#status", "Disconnected");
    let wireql = net.listen(&dir, flags, &[]);
    browser.wait_for_text("#status", "Live");
    type_query(&browser, "other");
    browser.choose("Saved queries and examples", "Saved/lengths");
    assert_eq!(editor_text(&browser), "SELECT len FROM IP");
    go_to(&browser, "#incidents");
    browser.click(".incident-item", "acknowledged by night shift");
    browser.wait_for_text("h1", "203.0.113.7");
    act("Withdraw", "withdrew blackhole 203.0.113.7/32");
    wait_for_routes(&dir, 0);
    browser.click(".alert-item", "host_flood");
    browser.wait_for_text(".details", "host_flood");
    act("Clear", "cleared host_flood");
    browser.wait_for_text(".details dl div", "Reason for clearing operator");
    act("End silence", "ended the silence");
    browser.wait_for("document.getElementById('incident-count').hidden");
    assert_eq!(browser.logged_errors(), Vec::<Value>::new());
    wireql.stop("TERM");

    let audit_log = dir.json_lines("state/audit.jsonl");
    let actions = ["approve", "acknowledge", "silence", "withdraw", "clear", "unsilence"];
    let expected = actions.map(|action| format!("{action} / night shift / 127.0.0.1"));
    assert_eq!(describe(&audit_log, "wireql_operator", &["action", "user", "client"]), expected);
    assert!(describe(&audit_log, "wireql_mitigation", &["change", "user"]).contains(&"announced / night shift".into()));
    assert!(!std::fs::read_to_string(dir.path("state/alerts.json")).unwrap().contains("night shift"));
}

fn post(path: &str, body: &Value) -> (u16, String) {
    let response =
        send_request(&format!("POST {path}"), &[&format!("Authorization: Bearer {TOKEN}")], &body.to_string());
    (response.status, response.body)
}

#[test]
fn invalid_requests_are_refused_with_their_cause_and_change_nothing() {
    let Some(net) = Namespace::enter() else { return };
    let dir = TestDir::with_file("token", TOKEN);
    let wireql = net.listen(&dir, "run host_flood -i tap --state state --listen 9477 --token-file token", &[]);
    for path in ["/api/actions", "/api/saved-queries"] {
        assert_eq!(send_request(&format!("POST {path}"), &[], "{}").status, 401);
    }
    for (path, body, expected_status, cause) in [
        ("/api/actions", json!({"action": "clear", "id": "1"}), 400, "missing field `user`"),
        ("/api/actions", json!({"action": "clear", "id": "1", "user": "a\nb"}), 400, "one line"),
        ("/api/actions", json!({"action": "reboot", "user": "a"}), 400, "unknown variant"),
        ("/api/actions", json!({"action": "clear", "id": "1", "user": "a"}), 409, "no open alert"),
        ("/api/actions", json!({"action": "acknowledge", "id": "1", "user": "a"}), 409, "no open alert or incident"),
        ("/api/actions", json!({"action": "approve", "id": "1", "user": "a"}), 409, "no mitigation"),
        (
            "/api/actions",
            json!({"action": "silence", "alert": "x", "seconds": 5, "user": "a"}),
            409,
            "no alert with a key",
        ),
        (
            "/api/actions",
            json!({"action": "silence", "alert": "host_flood", "value": ["x"], "seconds": 5, "user": "a"}),
            400,
            "unknown field `value`",
        ),
        ("/api/actions", json!({"action": "unsilence", "alert": "host_flood", "user": "a"}), 409, "no such silence"),
        ("/api/saved-queries", json!({"name": "a"}), 400, "missing field `text`"),
        ("/api/saved-queries", json!({"name": " ", "text": "x"}), 400, "one line"),
        ("/api/ask?source=history", json!(1), 409, "nothing has been stored"),
        ("/api/ask?since=today", json!(1), 400, "since"),
    ] {
        let (status, message) = post(path, &body);
        assert!(status == expected_status && message.contains(cause), "{body}: {status} {message}");
    }
    assert!(!dir.path("state/audit.jsonl").exists());

    // Version 1 of the file opens, and a damaged file is not overwritten.
    dir.write("state/saved-queries.json", r#"{"version":1,"queries":{"old":"SELECT 1"}}"#);
    assert!(post("/api/saved-queries", &json!({"name": "new", "text": "SELECT 2"})).1.contains("SELECT 1"));
    post("/api/saved-queries", &json!({"name": "old", "text": null}));
    assert_eq!(get("/api/saved-queries").1, r#"{"version":1,"queries":{"new":"SELECT 2"}}"#);
    dir.write("state/saved-queries.json", "{");
    assert_eq!(post("/api/saved-queries", &json!({"name": "new", "text": "SELECT 3"})).0, 409);
    wireql.stop("TERM");

    dir.write("in", pcap(&[Packet::tcp(START, host(1), host(2))]));
    let wireql = serve_file(&dir, "run host_flood -r in");
    assert!(post("/api/actions", &json!({"action": "clear", "id": "1", "user": "a"})).1.contains("accepts no actions"));
    wireql.stop("TERM");
}
