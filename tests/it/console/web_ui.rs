//! Tests the web console in a real browser.

use wireql_traffic::packets::{Packet, heavy_flow_traffic, host, pcap};

use super::page::{CONSOLE_URL, EDITOR, TOKEN, editor_text, run_ad_hoc_query, type_query};
use crate::support::browser::{Browser, TAB};
use crate::support::command::{TestDir, wait_until};
use crate::support::namespace::Namespace;

/// Sets `window.ran` if the page ever interprets it as HTML.
const XSS_PAYLOAD: &str = "<img src=x onerror=\"window.ran=1\"><script>window.ran=1</script>";

fn http_request(user_agent: &str) -> Packet {
    let payload = format!("GET / HTTP/1.1\r\nUser-Agent: {user_agent}\r\n\r\n").into_bytes();
    Packet { payload, ..Packet::tcp(0, host(3), host(4)) }
}

#[test]
fn console_shows_a_live_flood_and_runs_ad_hoc_queries() {
    let Some(net) = Namespace::enter() else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let user_agent_alert = "ALERT odd_agent (key = (user_agent), message = 'It says {user_agent}'):
        SELECT user_agent, count(*) AS n FROM HTTP GROUP BY time, user_agent";
    let dir = TestDir::with_file("q.gsql", user_agent_alert);
    let wireql = net.listen(&dir, "run host_flood q.gsql -i tap --param host_pps=200 --listen 9477", &[]);
    browser.open(&format!("{CONSOLE_URL}#token={}", wireql.console_token()));
    browser.wait_for_text("main", "No alert in this time range");
    assert_eq!(browser.eval("location.href"), format!("{CONSOLE_URL}#overview"));

    wait_until("the flood's alert", || {
        net.send((0..500).map(|_| Packet::tcp(0, host(66), host(80))));
        std::thread::sleep(std::time::Duration::from_millis(200));
        browser.eval("document.querySelector('.alert-item')?.innerText.includes('127.0.0.80')") == true
    });
    browser.wait_for_text("tbody tr", "127.0.0.66");
    browser.click(".alert-item", "host_flood");
    browser.wait_for_text("pre", "WHERE pps > max_pps");
    browser.wait_for_text(".legend", "max_pps");

    // The editor selects the misspelt name. The `é` before it checks that the offsets are not counted in bytes.
    run_ad_hoc_query(&browser, "SELECT 'é', cuont(*) FROM IP GROUP BY time");
    browser.wait_for_text(".error", "count");
    browser.wait_for(&format!("{EDITOR}.getSelection().toString() === 'cuont'"));

    // The query joins a window that began long ago, and that ends in a moment.
    let window_seconds = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 6;
    let first_window = format!("SELECT count(*) AS n, quality() AS q FROM IP GROUP BY time / {window_seconds}");
    run_ad_hoc_query(&browser, &first_window);
    wait_until("the first window", || {
        net.send([Packet::tcp(0, host(66), host(80))]);
        !browser.texts(".results td").is_empty()
    });
    browser.wait_for_text(".results tr", "partial window");
    browser.wait_for_text(".results td", "lower_bound");

    // Text from packets must not run as HTML in the page, or as a formula in a spreadsheet.
    run_ad_hoc_query(&browser, "SELECT user_agent FROM HTTP");
    browser.wait_for_text("[role=status]", "Running");
    wait_until("the rows of the ad hoc query", || {
        // Each attempt has a new sequence number, so that its packets are not discarded as retransmissions.
        let sequence = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as u32;
        net.send([XSS_PAYLOAD, "=1+1"].map(|user_agent| Packet { sequence, ..http_request(user_agent) }));
        browser.eval("document.querySelector('main').innerText.includes('=1+1')") == true
    });
    browser.wait_for_text("td", XSS_PAYLOAD);
    browser.click("button", "Download CSV");
    let csv = String::from_utf8(browser.take_download("answer.csv")).unwrap();
    assert!(csv.contains("\n'=1+1\n"), "{csv}");

    browser.click("nav a", "Alerts");
    browser.click(".alert-item", XSS_PAYLOAD);
    browser.wait_for_text("dd", XSS_PAYLOAD);
    assert_eq!(
        browser.eval("[window.ran, document.querySelector('main img, main script')]"),
        serde_json::json!([null, null])
    );
    browser.click("nav a", "Queries");
    browser.wait_for_text(".plan .title", "host_rates");
    browser.choose("Query", "odd_agent");
    browser.wait_for_text(".results td", XSS_PAYLOAD);
    assert_eq!(browser.texts(".results .badge"), [""; 0], "only a query's first window is partial");
    browser.click("nav a", "Health");
    browser.wait_for_text("th", "Capture ring");
    assert_eq!(browser.logged_errors(), Vec::<serde_json::Value>::new());

    // An ad hoc query runs on a thread named `question`, which must exit when the page is closed.
    let thread_names = || dir.shell(&format!("cat /proc/{}/task/*/comm || true", wireql.process.0.id()));
    assert!(String::from_utf8(thread_names()).unwrap().contains("question"));
    browser.open("about:blank");
    wait_until("the ad hoc query to end", || !String::from_utf8(thread_names()).unwrap().contains("question"));
    wireql.stop("TERM");
}

#[test]
fn finished_file_can_be_queried_with_the_token_and_results_can_be_sorted() {
    let Some(net) = Namespace::enter() else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let packets = heavy_flow_traffic();
    let dir = TestDir::with_file("token", TOKEN);
    dir.write("in", pcap(&packets));
    let mut wireql = dir.start("run heavy_flows -r in --listen 9477 --token-file token", &[]);
    wireql.stderr.wait_for("the console stays up");
    browser.open(CONSOLE_URL);
    browser.wait_for_text("#status", "Finished in");
    run_ad_hoc_query(&browser, "SELECT srcIP, count(*) AS n FROM IP GROUP BY srcIP");
    browser.wait_for_text(".error", "Enter the token to run a query");
    browser.type_into("input[type=password]", &format!("{TOKEN}\n"));
    browser.wait_for_text("[role=status]", "Done");

    // Sorting by `n` puts the busiest source first. That source is sure to be among every 50th packet.
    browser.click("th button", "n");
    browser.wait_for_text("th[aria-sort=descending]", "n");
    let source = |packet: &Packet| packet.addresses.map(|(source, _)| source);
    let count_from_same_source =
        |packet: &Packet| packets.iter().filter(|other| source(other) == source(packet)).count();
    let top_count = browser.eval("document.querySelector('.results > :last-child tbody td:last-child').title");
    assert_eq!(top_count, packets.iter().step_by(50).map(count_from_same_source).max().unwrap().to_string());

    // The link has the query and the order, so a new page shows the same.
    let link = browser.eval("location.href");
    browser.open("about:blank");
    browser.open(link.as_str().unwrap());
    browser.wait_for_text("th[aria-sort=descending]", "n");

    // Completion offers the streams after FROM, and elsewhere the fields of the stream.
    let complete = |expected: &str| {
        browser.wait_for(&format!(
            "{EDITOR}.querySelector('li[aria-selected] .cm-completionLabel')?.textContent === {expected:?}"
        ));
        // The list ignores keys in its first moments.
        wait_until("the completion", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            browser.press(TAB);
            editor_text(&browser).ends_with(expected)
        });
    };
    type_query(&browser, "SELECT 1 FROM DN");
    complete("DNS");
    browser.press(" WHERE qna");
    complete("qname");
    browser.type_into("main input[type=search]", "answer_ip");
    browser.click(".fields button", "answer_ip");
    assert_eq!(editor_text(&browser), "SELECT 1 FROM DNS WHERE qnameanswer_ip");

    // Without --state, the browser keeps the saved queries.
    browser.click("main button", "Save");
    browser.type_into("dialog input", "mine\n");
    browser.wait_for_text("#toast", "Saved");
    browser.open("about:blank");
    browser.open(&format!("{CONSOLE_URL}#ask"));
    type_query(&browser, "typed");
    browser.choose("Saved queries and examples", "Saved/mine");
    assert!(editor_text(&browser).contains("answer_ip"));
    assert_eq!(browser.logged_errors(), Vec::<serde_json::Value>::new());
    wireql.stop("INT");
}
