//! Tests that a table means the same however it was saved, and that published lists load as they are.

use wireql_traffic::packets::{Packet, SECOND, START, host, pcap};

use crate::support::command::{RunOutput, TestDir};

/// A directory with the file `table`, and a capture of one packet to each of the hosts 1 to 40.
fn with_table(content: impl AsRef<[u8]>) -> TestDir {
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter((1..=40).map(|n| Packet::tcp(START, host(99), host(n))))));
    dir.write("table", content);
    dir
}

fn query(dir: &TestDir, columns: &str, options: &str, select: &str) -> RunOutput {
    dir.start("query -r in --format csv", &[&format!("TABLE t {columns} FROM 'table' {options}; {select}")]).finish()
}

/// The lowest and highest host in a table of prefixes, and the number of hosts in it.
fn covered_hosts(dir: &TestDir, options: &str) -> RunOutput {
    query(dir, "(prefix)", options, "SELECT min(destIP), max(destIP), count(*) FROM IP WHERE destIP IN t")
}

fn rows(output: &RunOutput) -> Vec<&str> {
    output.stdout.lines().skip(1).collect()
}

#[test]
fn a_customers_table_gives_the_same_alerts_however_it_is_saved() {
    // Both hosts get 2000 packets a second. Only Café's limit is below that.
    let packet = |n: i64| Packet::tcp(START + n * SECOND / 4000, host(99), host(if n % 2 == 0 { 1 } else { 17 }));
    let dir = TestDir::with_file("in", pcap(&Vec::from_iter((0..24_000).map(packet))));
    let clean = "prefix,name,max_pps,max_mbps\n127.0.0.0/28,Café,1500,1000\n127.0.0.16/28,Shop,50000,1000\n";
    let utf16 = [0xfeff].into_iter().chain(clean.replace(',', "\t").encode_utf16().collect::<Vec<_>>());
    let mut files: Vec<Vec<u8>> = [
        clean,
        "127.0.0.0/28,Café,1500,1000\n127.0.0.16/28,Shop,50000,1000",
        "\u{feff}Name;Max Mbps;Prefix;Max PPS;Notes\r\nCafé;1000;127.0.0.0/28;1 500;call first\r\nShop;1000;127.0.0.16/28;50 000;7\r\n;;;;\r\n",
        "\"max_pps\",\"prefix\",\"name\",\"contract\"\n\"1,500\",\"127.0.0.0/28\",\"Café\",\"12\"\n\"50,000\",\"127.0.0.16/28\",\"Shop\",\"A-7\"\n",
        "# Customers\nprefix, name, max_pps, max_mbps\n127.0.0.0/28, Café, 1.5k, 1G\n\n127.0.0.16/28, Shop, 50k, 1 Gbit/s\n",
        "prefix          name   max_pps\n127.0.0.0/28    Café   1500\n127.0.0.16/28   Shop   5E+04\n",
        "network,netmask,name,max_pps\n127.0.0.0,255.255.255.240,Café,1500\n127.0.0.16,255.255.255.240,Shop,50000\n",
        r#"[{"name": "Café", "max_pps": 1500, "prefix": "127.0.0.0/28"}, {"name": "Shop", "prefix": "127.0.0.16/28"}]"#,
    ]
    .map(Vec::from)
    .into();
    files.push(utf16.flat_map(u16::to_le_bytes).collect());
    files.push(clean.chars().map(|c| c as u8).collect());
    for file in files {
        dir.write("customers", &file);
        let output = dir.run("run host_flood -r in --table customers=customers", &[]);
        let mut alerts: Vec<String> = (output.rows().iter())
            .map(|row| format!("{} {} {} {}", row["destIP"], row["customer"], row["max_pps"], row["max_mbps"]))
            .collect();
        alerts.dedup();
        assert_eq!(alerts, [r#""127.0.0.1" "Café" 1500 1000"#], "{}{}", String::from_utf8_lossy(&file), output.stderr);
    }
}

#[test]
fn declared_columns_bind_by_name_or_else_by_position() {
    let select = "SELECT a, b FROM IP JOIN t ON destIP IN t.prefix";
    let with = |text: &str, columns: &str| query(&with_table(text), columns, "", select);
    assert_eq!(rows(&with("b,extra,prefix,a\n2,x,127.0.0.5,1\n", "(prefix, a, b)")), ["1,2"]);
    assert_eq!(rows(&with("net,x,y\n127.0.0.5,1,2\n", "(prefix, a, b)")), ["1,2"]);
    assert_eq!(rows(&with("prefix,b\n127.0.0.5,2\n", "(prefix, a OPTIONAL, b)")), [",2"]);
    let stderr = with("prefix,b\n127.0.0.5,2\n", "(prefix, a, b)").stderr;
    assert!(stderr.contains("it has no column a; its columns are prefix, b"), "{stderr}");
}

#[test]
fn a_bad_value_fails_only_a_query_that_reads_it_and_the_error_names_its_line() {
    let dir = with_table("prefix,rank\n127.0.0.1,1\n127.0.0.2,2\n127.0.0.3,third\n");
    assert_eq!(rows(&query(&dir, "", "", "SELECT count(*) FROM IP WHERE destIP IN t")), ["3"]);
    let select = "SELECT rank FROM IP JOIN t ON destIP = t.prefix";
    let stderr = query(&dir, "", "", select).stderr;
    assert!(stderr.contains("line 4, column rank: `third`") && stderr.contains("`rank string`"), "{stderr}");
    assert_eq!(rows(&query(&dir, "(prefix, rank string)", "", select)), ["1", "2", "third"]);
}

#[test]
fn a_plain_list_keeps_its_first_line_unless_it_is_declared_to_be_a_header() {
    let dir = with_table("intranet\nb.example\nc.example\n");
    let select = "SELECT count(*) FROM IP WHERE CASE WHEN ttl > 0 THEN 'intranet' END IN t";
    assert_eq!(rows(&query(&dir, "(site)", "", select)), ["40"]);
    assert_eq!(rows(&query(&dir, "(site)", "WITH (header = true)", select)), ["0"]);
}

#[test]
fn published_layouts_load_as_they_are() {
    for text in [
        "; A list of networks\n; Expires: tomorrow\n127.0.0.8/29 ; SBL1\n127.0.0.16/29 ; SBL2\n",
        "{\"cidr\":\"127.0.0.8/29\",\"sblid\":\"SBL1\"}\n{\"cidr\":\"127.0.0.16/29\",\"sblid\":\"SBL2\"}\n{\"type\":\"metadata\",\"records\":2}\n",
        "127.0.0.8-127.0.0.10\n127.0.0.11 - 127.0.0.23\n",
        "ip_start,ip_end,country\n127.0.0.8,127.0.0.10,NL\n127.0.0.11,127.0.0.23,DE\n",
        "127.0.0.8 255.255.255.248\n127.0.0.16 255.255.255.248\n",
        "network,length\n127.0.0.8,29\n127.0.0.16,29\n",
        r#"{"token": "1", "prefixes": [{"ip_prefix": "127.0.0.8/29", "region": "a"}, {"ip_prefix": "127.0.0.16/29"}],
            "ipv6_prefixes": [{"ipv6_prefix": "2001:db8::/32", "region": "a"}]}"#,
        r#"{"values": [{"name": "Storage", "properties": {"addressPrefixes": ["127.0.0.8/29", "127.0.0.16/29"]}}]}"#,
        "127.0.0.0/27\n!127.0.0.0/29\n!127.0.0.24/29\n",
        "127.0.0.3-127.0.0.23\n!127.0.0.0/29\n",
        r#"{"sites": [{"gateway": "127.0.0.1", "prefixes": ["127.0.0.8/29", "127.0.0.16/29"]}]}"#,
    ] {
        let dir = with_table(text);
        for command in ["true", "gzip table && mv table.gz table"] {
            dir.shell(command);
            let output = covered_hosts(&dir, "");
            assert_eq!(rows(&output), ["127.0.0.8,127.0.0.23,16"], "{text}{}", output.stderr);
        }
    }
}

#[test]
fn an_ambiguous_layout_says_how_to_declare_it() {
    let dir = with_table("127.0.0.3,127.0.0.9\n127.0.0.20,127.0.0.22\n");
    let stderr = covered_hosts(&dir, "").stderr;
    assert!(stderr.contains("line 1") && stderr.contains("WITH (layout = 'range')"), "{stderr}");
    assert_eq!(rows(&covered_hosts(&dir, "WITH (layout = 'range')")), ["127.0.0.3,127.0.0.22,10"]);
    assert_eq!(rows(&covered_hosts(&dir, "WITH (layout = 'columns')")), ["127.0.0.3,127.0.0.20,2"]);
}

#[test]
fn a_repeated_prefix_keeps_the_row_that_is_asked_for() {
    let dir = with_table("prefix,region\n127.0.0.5/32,a\n127.0.0.5/32,b\n");
    for (kept, region) in [("first", "a"), ("last", "b")] {
        let options = format!("WITH (duplicates = '{kept}')");
        assert_eq!(rows(&query(&dir, "", &options, "SELECT region FROM IP JOIN t ON destIP IN t.prefix")), [region]);
    }
}

#[test]
fn a_doubtful_packet_rate_or_column_order_gets_a_message() {
    let select = "SELECT max_pps FROM IP JOIN t ON destIP IN t.prefix";
    for (text, message) in
        [("prefix,max_pps\n127.0.0.5,50.000\n", "line 2"), ("50000,127.0.0.5\n", "its addresses are in column 2")]
    {
        let output = query(&with_table(text), "(prefix, max_pps number)", "", select);
        assert!(output.code == Some(2) && output.stderr.contains(message), "{text}{}", output.stderr);
    }
}

#[test]
fn parameters_accept_suffixes_and_fractions() {
    let dir = with_table("");
    let query = "PARAM max_pps = 1; PARAM max_mbps = 1; PARAM ratio = 1;
                 SELECT $max_pps, $max_mbps, $ratio FROM IP WHERE destIP = 127.0.0.1";
    let flags = "query -r in --format csv --param max_pps=50k --param max_mbps=1G --param ratio=2.5";
    assert_eq!(rows(&dir.run(flags, &[query])), ["50000,1000,2.5"]);
}
