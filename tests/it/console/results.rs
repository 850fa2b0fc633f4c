//! Tests in a real browser that the console's rows and rates are those of the command line, and that it admits what it lacks.

use serde_json::Value;
use wireql_traffic::packets::{Packet, SECOND, START, host, host6, pcap};

use super::page::{CONSOLE_URL, go_to, run_ad_hoc_query, serve_file, sign_in};
use crate::alerts::detectors::at_rate;
use crate::support::browser::Browser;
use crate::support::command::TestDir;
use crate::support::namespace::Namespace;

const AWKWARD_VALUES: &str = "SELECT t, count(*) / 7.0 AS part, sqrt(sum(len) * 1e-7) AS root, 'a,\"b' AS \"x,y\", '' AS empty, \
    '=1' AS formula, max(vlan) AS none, 9007199254740993 AS large FROM IP GROUP BY tumble(1m) AS t";

#[test]
fn rows_and_peaks_of_a_long_file_match_the_command_line() {
    let Some(net) = Namespace::enter() else { return };
    let Some(browser) = Browser::start(&net) else { return };
    // Two hours of one packet a second, a flood of 5 s, and a window in which the highest of 600 sources sends the most.
    let long_address =
        |n: u16| std::net::Ipv6Addr::new(0x2001, 0xdb8, 0xaaaa, 0xbbbb, 0xcccc, 0xdddd, 0xeeee, 0xf000 + n).into();
    let flood = |n: u32| Packet::tcp(0, long_address(n as u16 % 2), long_address(9));
    let sources = (0..600).chain([599; 5]).map(|n| Packet::tcp(START + 7000 * SECOND, host6(n), host6(1))).collect();
    let mut packets =
        [at_rate(0..7200, 1, |_| Packet::tcp(0, host(1), host(2))), at_rate(3001..3006, 5000, flood), sources].concat();
    packets.sort_by_key(|packet| packet.time);
    let dir = TestDir::with_file("in", pcap(&packets));
    dir.write(
        "q.gsql",
        format!(
            "QUERY awkward: {AWKWARD_VALUES};
            QUERY seconds: SELECT time, count(*) AS n FROM IP GROUP BY time;
            QUERY sources: SELECT srcIP, count(*) AS n FROM IPV6 WHERE destIP = {} GROUP BY srcIP;
            ALERT notice: SELECT t, count(*) AS n FROM IP GROUP BY tumble(30s) AS t;",
            host6(1)
        ),
    );
    let wireql = serve_file(&dir, "run q.gsql -r in -o rows");
    sign_in(&browser, CONSOLE_URL, "#overview");
    browser.wait_for_text(".tiles .card", "Packets per second 5 k in the busiest second");
    browser.wait_for_text(".legend", "mean over 8 s");
    browser.wait_for_text(".talkers tr", "2001:db8:aaaa:bbbb:cccc:dddd:eeee:f009");
    assert_eq!(browser.eval("((it) => it.scrollWidth - it.clientWidth)(document.querySelector('.talkers'))"), 0);

    // Zooming in reads the capture again, at the resolution of a second.
    go_to(&browser, "#overview?from=2023-11-14T23:04:00Z&to=2023-11-14T23:04:10Z");
    browser.wait_for_text(".origin", "25 k packets in all, from the capture");
    browser.drag_on_chart("mouse", 0.35, 0.35);
    browser.wait_for_text(".tooltip", "23:04:03 UTC, mean over 1 s 5 k packets/s");

    let expected_csv = dir.run("query -r in --format csv", &[AWKWARD_VALUES]).stdout;
    go_to(&browser, "#queries/awkward");
    browser.click("button:enabled", "Download CSV");
    assert_eq!(String::from_utf8(browser.take_download("awkward.csv")).unwrap(), expected_csv);
    go_to(&browser, &format!("#ask?q={}", AWKWARD_VALUES.replace('=', "%3D")));
    browser.wait_for_text("[role=status]", "Done");
    browser.click("button", "Download CSV");
    assert_eq!(String::from_utf8(browser.take_download("answer.csv")).unwrap(), expected_csv);

    go_to(&browser, "#queries/seconds");
    browser.wait_for_text(".results .head", "2,000 kept of 7,200 rows");
    browser.wait_for_text(".results tbody tr:first-child", &(START / SECOND + 7199).to_string());
    go_to(&browser, "#queries/sources");
    browser.wait_for_text(".results .notes", "500 rows that rank highest by n");
    browser.wait_for_text(".bars tbody tr:first-child", &format!("{} 6", host6(599)));
    go_to(&browser, "#alerts");
    browser.wait_for_text("main", "Only 200 of this run's 240 alerts");
    assert_eq!(browser.logged_errors(), Vec::<Value>::new());
    wireql.stop("INT");
}

#[test]
fn a_query_that_loses_its_rows_to_the_memory_limit_says_so() {
    let Some(net) = Namespace::enter() else { return };
    let Some(browser) = Browser::start(&net) else { return };
    let packets = Vec::from_iter((0..400_000).map(|n| Packet::tcp(START, host(n % 399_999), host(1))));
    let dir = TestDir::with_file("in", pcap(&packets));
    // The only source that sends twice is evicted between its two packets.
    let twice = "SELECT srcIP, count(*) AS n FROM IP GROUP BY srcIP HAVING n > 1";
    dir.write("q.gsql", format!("QUERY twice: {twice}; QUERY total: SELECT count(*) AS n FROM IP;"));
    assert_eq!(dir.run("query -r in", &[twice]).rows().len(), 1);
    let wireql = serve_file(&dir, "run q.gsql -r in --threads 1 --memory 8MiB --ask-memory 8MiB");
    sign_in(&browser, CONSOLE_URL, "#queries/twice");
    browser.wait_for_text(".results", "Rows may be missing");
    go_to(&browser, "#health");
    browser.wait_for_text(".incomplete td", "twice");
    assert_eq!(browser.texts(".incomplete a"), ["twice"]);
    run_ad_hoc_query(&browser, twice);
    browser.wait_for_text("[role=status]", "Done");
    browser.wait_for_text("[role=status]", "were lost; see --ask-memory");
    browser.wait_for_text(".results", "Rows may be missing");
    wireql.stop("INT");
}
