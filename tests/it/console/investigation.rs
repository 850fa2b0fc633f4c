//! Investigates an attack in a real browser, behind a real nginx, and compares the figures with those of the command line.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::Value;
use wireql_traffic::packets::{Packet, SECOND, START, UDP, host, pcap};

use super::page::{CONSOLE_URL, editor_text, go_to, serve_file, sign_in, traffic_table};
use crate::history::setup::csv;
use crate::incidents::attacks::{reflection, web_traffic, with_config};
use crate::incidents::policy::bgp_config;
use crate::support::browser::Browser;
use crate::support::command::{ChildGuard, TestDir, has_program, wait_until};
use crate::support::namespace::Namespace;
use crate::support::rsyslog::CERTIFICATES;

/// The browser resolves every name under `localhost` to loopback, but wireql does not take this name for its own.
const PROXY_URL: &str = "https://noc.localhost:8443/wireql/";

/// Starts a proxy with the configuration of docs/console.md.
fn start_nginx(dir: &TestDir) -> ChildGuard {
    dir.shell(CERTIFICATES);
    let temporary_paths =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temporary;"));
    let config = format!(
        "daemon off; master_process off; user root; pid nginx.pid; events {{}}
        http {{ access_log off; {}
            server {{ listen 127.0.0.1:8443 ssl; ssl_certificate server.pem; ssl_certificate_key server.key;
                location /wireql/ {{ proxy_pass http://127.0.0.1:9477/; proxy_set_header Host $http_host; }} }} }}",
        temporary_paths.concat()
    );
    dir.write("nginx.conf", config);
    let mut command = Command::new("nginx");
    command.args(["-e", "nginx.log", "-c", "nginx.conf", "-p"]).arg(dir.path("")).stdout(Stdio::null());
    let nginx = ChildGuard(command.spawn().unwrap());
    wait_until("nginx to listen", || TcpStream::connect("127.0.0.1:8443").is_ok());
    nginx
}

/// A response that resolves `shop.example` to 127.0.0.7.
fn dns_response() -> Packet {
    let payload = b"\0\x01\x81\x80\0\x01\0\x01\0\0\0\0\x04shop\x07example\0\0\x01\0\x01\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\x7f\0\0\x07";
    Packet {
        protocol: UDP,
        ports: (53, 5353),
        payload: payload.into(),
        ..Packet::tcp(START + SECOND, host(9001), host(20))
    }
}

#[test]
fn a_spike_leads_to_its_cause_and_its_incident_and_both_outlast_the_run() {
    let Some(net) = Namespace::enter().filter(|_| has_program("nginx") && has_program("openssl")) else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let dir =
        with_config(&bgp_config("hold = '5s'\ntrial = '5s'").replace("clear = '2s'", "clear = '2s'\ncapture = 100"));
    let traffic = [web_traffic(0..180, 7), web_traffic(0..60, 300), reflection(70..90, 7, 123), vec![dns_response()]];
    let mut packets = traffic.concat();
    packets.sort_by_key(|packet| packet.time);
    dir.write("in", pcap(&packets));
    let wireql = serve_file(&dir, "run ddos archive -c c.toml -r in --history h --captures captures --require-token");
    let _nginx = start_nginx(&dir);
    // Returns the command line's figures, computed from the packets and not from the history.
    let expected = |key: &str, condition: &str| {
        let query = format!(
            "SELECT {key} AS k, sum(bytes) AS b, sum(packets) FROM TRAFFIC WHERE {condition} GROUP BY k ORDER BY b DESC LIMIT 10"
        );
        csv(&dir, "query -r in", &[&query])
    };

    // Dragging across the spike sets the range, which the next view keeps.
    sign_in(&browser, PROXY_URL, "#overview");
    browser.drag_on_chart("mouse", 0.37, 0.53);
    browser.wait_for("/from=2023-11-14T22:15:0.Z&to=2023-11-14T22:15:3.Z/.test(location.hash)");
    browser.click("nav a", "Explore");
    browser.wait_for_text(".origin", "from flow_log, 2023-11-14 22:15:00 to 22:16:00");
    let minute = "minute(timestamp) = 15";
    assert_eq!(traffic_table(&browser, "main"), expected("destIP", minute));
    browser.click(".top-table a", "127.0.0.7");
    browser.wait_for_text(".top-table th", "Source port");
    assert_eq!(traffic_table(&browser, "main"), expected("srcPort", &format!("{minute} AND destIP = 127.0.0.7")));
    // 20,000 packets of 468 bytes in one minute.
    browser.drag_on_chart("mouse", 0.5, 0.5);
    browser.wait_for_text(".tooltip", "1.25 Mbit/s 123");

    // A new page with the same link shows the same view.
    browser.type_into("input[name=where]", "bytes > 0 AND protocol = 17\n");
    browser.wait_for("location.hash.includes('where=')");
    let link = browser.eval("location.href");
    browser.open("about:blank");
    browser.open(link.as_str().unwrap());
    browser.wait_for_text(".chip", "Destination address = 127.0.0.7");
    assert_eq!(traffic_table(&browser, "main"), ["123,9360000,20000"]);
    browser.click(".gsql > a", "Open in Ask");
    browser.wait_for_text(".results tr", "1,248,000");
    assert!(editor_text(&browser).contains("destIP = 127.0.0.7"));

    go_to(&browser, "#ask?q=SELECT max(destPort) AS highest FROM flow_log");
    browser.wait_for_text(".results th", "highest");
    browser.eval("history.back()");
    browser.wait_for_text(".results tr", "1,248,000");

    // The last stored minute is drawn, although nothing is stored after it.
    go_to(&browser, "#explore?by=protocol&from=2023-11-14T22:16Z&to=2023-11-14T22:18Z");
    browser.wait_for_text(".origin", "22:16:00 to 22:16:59. Any later traffic is not stored");
    let pixel = "((it) => it.getContext('2d').getImageData(0.3 * it.width, 0.6 * it.height, 1, 1).data.join())(document.querySelector('canvas'))";
    browser.wait_for(&format!("{pixel} === '47,111,237,255'"));

    go_to(&browser, "#explore?by=dest_customer");
    browser.wait_for_text(".origin", "from customer_traffic");
    assert_eq!(traffic_table(&browser, "main")[..1], expected("'Shop'", "destIP IN 127.0.0.0/28"));
    go_to(&browser, "#explore?by=dest_prefix&source=capture&f=-protocol:udp");
    browser.wait_for_text(".origin", "from the capture");
    assert_eq!(traffic_table(&browser, "main"), expected("prefix(destIP, 24)", "protocol <> 17"));
    go_to(&browser, "#explore?f=dest_customer:O'Brien' OR true --");
    browser.wait_for_text("main", "No traffic matches");
    go_to(&browser, "#explore?where=nonsense > 1");
    browser.wait_for_text(".error", "nonsense");

    browser.type_into("#toolbar input", "sho\n");
    browser.click(".page-title .warn a", "Shop");
    assert_eq!(traffic_table(&browser, ".dest-dest_address"), expected("destIP", "destIP IN 127.0.0.0/28"));
    browser.wait_for_text(".incident-item", "NTP reflection");
    browser.click(".dest-dest_address a", "127.0.0.7");
    browser.wait_for_text("h1", "Address 127.0.0.7");
    assert_eq!(traffic_table(&browser, ".dest-src_address"), expected("srcIP", "destIP = 127.0.0.7"));
    browser.wait_for_text(".names-server tr", "shop.example DNS 1");

    let events = dir.json_lines("events");
    let closing = events.iter().rfind(|event| event["alert"] == "wireql_incident").unwrap();
    let reflection_alert = events.iter().find(|event| event["alert"] == "reflection").unwrap();
    let capture_name = reflection_alert["capture"].as_str().unwrap();
    let check_incident = || {
        browser.wait_for_text("h1", "NTP reflection against 127.0.0.7");
        browser.wait_for_text(".tiles .card", &format!("Peak throughput {} Mbit/s", closing["peak_mbps"]));
        browser.wait_for_text(".mitigation", "source-port=123");
        browser.wait_for_text(".mitigation", "Collateral 0% of the normal traffic");
        browser.wait_for_text("dl div", &format!("Source ports {}", closing["source_ports"].as_str().unwrap()));
        for entry in ["Alert raised", "Incident opened", "Mitigation announced", "Alert cleared", "Incident closed"] {
            browser.wait_for_text(".timeline li", entry);
        }
        browser.click(&format!(".captures button[data-name='{capture_name}']"), "Download capture");
        assert_eq!(
            browser.take_download(capture_name),
            std::fs::read(dir.path("captures").join(capture_name)).unwrap()
        );
    };
    browser.click(".incident-item", "NTP reflection");
    check_incident();
    browser.wait_for_text(".legend", "estimated from a sample");
    let incident_link = browser.eval("location.hash");
    wireql.stop("INT");

    // A console with only the history has none of that in memory.
    let wireql = serve_file(&dir, "run --history h --captures captures --require-token");
    browser.wait_for_text("#status", "Finished h");
    check_incident();
    assert_eq!(browser.eval("location.hash"), incident_link);
    browser.click(".alert-item", "reflection");
    browser.wait_for_text(".details", "This alert is from the history");
    go_to(&browser, "#incident/0000000000000000");
    browser.wait_for_text("h2", "No such incident");

    browser.emulate_dark_phone();
    for (fragment, text) in [
        ("#overview", "from interface_traffic"),
        ("#explore", "from flow_log"),
        ("#incidents", "NTP reflection"),
        (incident_link.as_str().unwrap(), "Incident closed"),
        ("#address/127.0.0.0/24", "shop.example"),
        ("#alerts", "reflection"),
        ("#queries", "top_talkers"),
        ("#health", "Workers"),
        ("#ask", "Fields"),
    ] {
        go_to(&browser, fragment);
        browser.wait_for_text("main", text);
        browser.wait_for("document.documentElement.scrollWidth === 390");
    }
    assert_eq!(browser.logged_errors(), Vec::<Value>::new());
    wireql.stop("INT");
}

#[test]
fn an_address_is_charted_against_the_range_that_its_history_predicts() {
    let Some(net) = Namespace::enter() else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let packets = (0..30 * 60).map(|minute| Packet::tcp(START + minute * 60 * SECOND, host(999), host(7)));
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter(packets)));
    let wireql = serve_file(&dir, "run archive -r in --history h --require-token");
    sign_in(&browser, CONSOLE_URL, "#address/127.0.0.7");
    browser.wait_for_text(".baseline .legend", "expected maximum");

    // Each minute has 40 bytes, which is 5.3 bit/s. The range of a steady rate is about half to twice that.
    browser.eval(
        "document.querySelector('.baseline .plot').dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowLeft'}))",
    );
    browser.eval("document.querySelector('.baseline .plot').dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowLeft', shiftKey: true}))");
    for text in ["5.33 bit/s traffic", "11.7 bit/s expected maximum", "2.17 bit/s expected minimum"] {
        browser.wait_for_text(".baseline .tooltip", text);
    }
    assert_eq!(browser.logged_errors(), Vec::<Value>::new());
    wireql.stop("INT");
}
