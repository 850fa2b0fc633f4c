//! Tests the INCLUDE statement.

use wireql_traffic::packets::{Packet, START, host, pcap};

use crate::support::command::TestDir;

fn directory_with(files: &[(&str, &str)]) -> TestDir {
    let dir = TestDir::with_file("in", pcap(&[Packet::tcp(START, host(1), host(2))]));
    std::fs::create_dir_all(dir.path("site/shared")).unwrap();
    files.iter().for_each(|(name, text)| dir.write(name, text));
    dir
}

#[test]
fn a_shared_file_is_found_beside_its_includer_and_loaded_once() {
    let dir = directory_with(&[
        ("site/shared/units.gsql", "PARAM factor = 8; CREATE FUNCTION bits(bytes) AS bytes * $factor;"),
        ("site/shared/all.gsql", "INCLUDE 'units.gsql'; QUERY sizes: SELECT bits(len) AS size FROM IP;"),
        ("site/a.gsql", "INCLUDE 'shared/all.gsql'; SELECT size + bits(1) AS n FROM sizes;"),
        ("site/b.gsql", "INCLUDE '../site/shared/all.gsql'; INCLUDE 'shared/units.gsql'; SELECT size AS n FROM sizes;"),
    ]);
    let rows = dir.run("run site/a.gsql site/b.gsql -r in --param factor=10", &[]).rows();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row["n"].as_u64())), [Some(610), Some(600)]);
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let dir = directory_with(&[
        ("missing.gsql", "INCLUDE 'absent.gsql';"),
        ("first.gsql", "INCLUDE 'second.gsql';"),
        ("second.gsql", "INCLUDE 'first.gsql';"),
        ("outer.gsql", "INCLUDE 'site/inner.gsql';"),
        ("site/inner.gsql", "\nSELECT lenght FROM IP;"),
    ]);
    for (file, expected) in [("missing", "absent.gsql"), ("first", "second.gsql:1"), ("outer", "site/inner.gsql:2")] {
        let output = dir.start(&format!("run {file}.gsql -r in"), &[]).finish();
        assert!(output.code == Some(2) && output.stderr.contains(expected), "{file}: {}", output.stderr);
    }
}
