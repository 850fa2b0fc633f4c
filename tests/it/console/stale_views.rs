//! Tests in a real browser that the console shows nothing that is out of date or that belongs to something else.

use wireql_traffic::packets::{Packet, SECOND, START, host, pcap};

use super::page::{CONSOLE_URL, TOKEN, editor_text, run_ad_hoc_query};
use crate::alerts::detectors::at_rate;
use crate::support::browser::{Browser, ENTER, HOME};
use crate::support::command::{RunningCommand, TestDir};
use crate::support::namespace::Namespace;

const QUERIES: &str = "TABLE home (prefix) DEFAULT '0.0.0.0/0';
    ALERT flood (key = (destIP), clear = 60s, message = '{total_bytes} bytes'):
        SELECT t, destIP, sum(len) * 1000 AS total_bytes FROM IP GROUP BY tumble(1s) AS t, destIP;
    QUERY ports: SELECT destPort AS port, count(*) AS n, 0.00034 AS share FROM IP GROUP BY port;
    QUERY sources: SELECT srcIP, count(*) AS n FROM IP GROUP BY srcIP;";

/// Serves two floods of 10 s that are an hour apart. The first flood's first half is twice as strong as its second half.
fn serve(dir: &TestDir, queries: &str) -> RunningCommand {
    let flood = |seconds, victim| at_rate(seconds, 100, move |n| Packet::tcp(0, host(1000 + n), host(victim)));
    let mut packets = [flood(0..10, 1), flood(0..5, 1), flood(3600..3610, 2)].concat();
    packets.sort_by_key(|packet| packet.time);
    assert!(packets[0].time < START + SECOND);
    dir.write("in", pcap(&packets));
    dir.write("q.gsql", queries);
    dir.write("home", "127.0.0.2");
    dir.write("token", TOKEN);
    let mut wireql =
        dir.start("run q.gsql -r in --table home=home --listen 9477 --token-file token --require-token", &[]);
    wireql.stderr.wait_for("the console stays up");
    wireql
}

fn select_text(browser: &Browser, selector: &str) {
    browser.eval(&format!("getSelection().selectAllChildren(document.querySelector({selector:?}))"));
}

#[test]
fn views_follow_the_chosen_alert_the_chosen_query_and_the_run() {
    let Some(net) = Namespace::enter() else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let dir = TestDir::new();
    let wireql = serve(&dir, QUERIES);
    browser.open(CONSOLE_URL);
    browser.wait_for_text("#status", "Locked");
    browser.open(&format!("{CONSOLE_URL}#token={TOKEN}"));
    browser.wait_for_text("#status", "Finished");

    // There is no traffic halfway between the floods, and the keyboard reaches the first flood and zooms in on it.
    browser.drag_on_chart("mouse", 0.5, 0.5);
    browser.wait_for_text(".tooltip", "0 packets/s processed");
    assert!(browser.texts(".tooltip b").iter().all(|rate| rate == "0 packets/s"));
    browser.press(HOME);
    browser.wait_for_text(".tooltip", "22:14:00 UTC 200 packets/s");
    browser.press(ENTER);
    browser.wait_for_text("#toolbar .span", "22:06:28 to 22:21:32");
    browser.choose("Time range", "all");

    browser.click("nav a", "Alerts");
    browser.click(".alert-item", "127.0.0.1");
    for text in ["127.0.0.1", "6,000,000 (peak 12,000,000)", "9 s"] {
        browser.wait_for_text("dd", text);
    }
    browser.wait_for_text(".alert-item", "6000000 bytes");
    browser.wait_for_text(".legend", "total_bytes");
    select_text(&browser, "dd");
    browser.eval("document.querySelector('.alert-item').focus()");
    browser.click(".alert-item", "127.0.0.2");
    browser.wait_for_text("dd", "127.0.0.2");
    assert_eq!(browser.eval("document.activeElement.className"), "item alert-item");
    browser.open(&format!("{CONSOLE_URL}#alerts/7"));
    browser.wait_for_text("main", "No such alert");

    browser.open(&format!("{CONSOLE_URL}#queries/ports"));
    browser.wait_for_text("td", "0.00034");
    browser.wait_for_text(".bars tr", "443");
    assert_eq!(browser.eval("document.querySelector('.bars th:last-child').textContent"), "n");
    select_text(&browser, ".results > :last-child td");
    browser.open(&format!("{CONSOLE_URL}#queries/sources"));
    browser.wait_for_text(".results > :last-child th", "srcIP");
    browser.open(&format!("{CONSOLE_URL}#queries/sources?range=yesterday"));
    browser.wait_for_text("#toolbar", "time range is not valid");

    wireql.process.signal("STOP");
    browser.wait_for_text("#status", "Not responding");
    wireql.finish_with_signal("KILL");
    let wireql = serve(&dir, "TABLE home (prefix); QUERY other: SELECT max(ttl) AS hops FROM IP;");
    browser.wait_for_text("main", "does not have the query of this link");
    assert_eq!(browser.texts(".results"), [""; 0]);
    browser.click("nav a", "Queries");
    browser.wait_for_text("pre", "max(ttl)");
    assert_eq!(browser.logged_errors(), Vec::<serde_json::Value>::new());
    wireql.stop("INT");
}

#[test]
fn an_ad_hoc_query_has_the_tables_of_the_run_and_survives_an_example() {
    let Some(net) = Namespace::enter() else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let dir = TestDir::new();
    let wireql = serve(&dir, QUERIES);
    browser.open(&format!("{CONSOLE_URL}#token={TOKEN}"));
    browser.wait_for_text("#status", "Finished");
    for (offset, declaration) in
        ["", "TABLE home (prefix);", "TABLE home (prefix) DEFAULT '0.0.0.0/0';"].iter().enumerate()
    {
        run_ad_hoc_query(
            &browser,
            &format!("{declaration} SELECT count(*) + {offset} AS n FROM IP WHERE destIP IN home"),
        );
        browser.wait_for_text(".results > :last-child td", &format!("1,00{offset}"));
    }

    let choose = |option: &str| {
        browser.choose("Saved queries and examples", option);
        editor_text(&browser)
    };
    assert!(choose("Examples/DNS lookups").contains("qname"));
    assert!(choose("Unsaved/Your previous query").contains("IN home"));

    // An empty field does not replace the token.
    browser.eval("sessionStorage.setItem('token', 'wrong')");
    browser.type_into("input[type=password]", " \n");
    assert_eq!(browser.eval("sessionStorage.getItem('token')"), "wrong");
    browser.type_into("input[type=password]", &format!("{TOKEN}\n"));

    // A tap ends with the finger leaving the chart, and must still show the values. A swipe zooms in.
    browser.emulate_dark_phone();
    browser.click("nav a", "Overview");
    browser.drag_on_chart("touch", 0.5, 0.5);
    browser.wait_for_text(".tooltip", "packets/s");
    browser.drag_on_chart("touch", 0.2, 0.8);
    browser.wait_for_text("#toolbar select", "Fixed times");
    assert_eq!(browser.eval("getComputedStyle(document.body).backgroundColor"), "rgb(15, 18, 24)");
    wireql.stop("INT");
}

#[test]
fn an_estimated_point_of_an_alert_is_still_marked_after_a_restart() {
    let Some(net) = Namespace::enter() else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let alert = "ALERT flood (key = (destIP), clear = 1h): SELECT destIP, count(*) AS n FROM IP GROUP BY time, destIP";
    let dir = TestDir::with_file("q.gsql", alert);
    let flags = "run q.gsql -i tap --threads 1 --lateness 200ms --state state --events events --listen 9477";
    let wireql = net.listen(&dir, &format!("{flags} --mirror-sampling 10"), &[]);
    net.send([Packet::tcp(0, host(9), host(7))]);
    dir.wait_for_json_lines("events", 1);
    wireql.stop("TERM");

    // This run does not sample, so only the restored alert can tell that its point is an estimate.
    let wireql = net.listen(&dir, flags, &[]);
    browser.open(&format!("{CONSOLE_URL}#alerts"));
    browser.click(".alert-item", "127.0.0.7");
    browser.wait_for_text("dd", "estimated");
    browser.drag_on_chart("mouse", 0.5, 0.5);
    browser.wait_for_text(".tooltip .warn", "not exact");
    browser.wait_for_text(".tooltip b", "10");
    wireql.stop("TERM");
}
