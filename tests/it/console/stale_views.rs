//! Tests in a real browser that the console shows nothing that is out of date or that belongs to something else.

use wireql_traffic::packets::{Packet, SECOND, START, host, pcap};

use super::web_ui::{CONSOLE_URL, run_ad_hoc_query};
use crate::alerts::detectors::at_rate;
use crate::support::browser::Browser;
use crate::support::command::{RunningCommand, TestDir, wait_until};
use crate::support::namespace::Namespace;

const TOKEN: &str = "0123456789abcdef";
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

    // Halfway between the floods, the area of the traffic is empty.
    let is_filled = "((area, box) => area.isPointInFill(new DOMPoint(box.x + box.width / 2, box.y + box.height - 5)))\
        (document.querySelector('.chart .fill'), document.querySelector('.chart .fill').getBBox())";
    browser.wait_for_text(".chart .fill", "");
    assert_eq!(browser.eval(is_filled), false);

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
    assert_eq!(browser.eval("document.activeElement.className"), "alert-item");
    browser.open(&format!("{CONSOLE_URL}#alerts/7"));
    browser.wait_for_text("main", "No such alert");

    browser.open(&format!("{CONSOLE_URL}#queries/ports"));
    browser.wait_for_text("td", "0.00034");
    browser.wait_for_text(".bars tr", "443");
    assert_eq!(browser.eval("document.querySelector('.bars th:last-child').textContent"), "n");
    select_text(&browser, ".results > :last-child td");
    browser.open(&format!("{CONSOLE_URL}#queries/sources"));
    browser.wait_for_text(".results > :last-child th", "srcIP");
    browser.wait_for_text("main", "they are not the heaviest");

    wireql.process.signal("STOP");
    browser.wait_for_text("#status", "Not responding");
    wireql.finish_with_signal("KILL");
    let wireql = serve(&dir, "TABLE home (prefix); QUERY other: SELECT max(ttl) AS hops FROM IP;");
    browser.wait_for_text("pre", "max(ttl)");
    browser.wait_for_text("main", "does not have the query of this link");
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
        browser.eval(&format!(
            "((list) => (list.value = {option:?}, list.dispatchEvent(new Event('change')), \
            document.querySelector('textarea').value))(document.querySelector('select'))"
        ))
    };
    assert!(choose("DNS lookups").as_str().unwrap().contains("qname"));
    assert!(choose("Your previous query").as_str().unwrap().contains("IN home"));

    // A tap ends with the finger leaving the chart, and must still show the values.
    browser.click("nav a", "Overview");
    browser.wait_for_text(".chart .fill", "");
    browser.eval(
        "['pointerdown', 'pointerleave'].map((type) => document.querySelector('.chart > div')\
        .dispatchEvent(new PointerEvent(type, {pointerType: 'touch', clientX: 100})))",
    );
    wait_until("the tooltip", || browser.eval("document.querySelector('.tooltip').hidden") == false);
    wireql.stop("INT");
}
