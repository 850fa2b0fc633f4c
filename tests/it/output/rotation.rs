//! Tests the rotation of output files by size and by time.

use wireql_traffic::packets::{heavy_flow_traffic, pcap};

use crate::support::command::TestDir;

#[test]
fn rotation_by_size_repeats_the_header_and_loses_no_row() {
    let dir = TestDir::with_file("in", pcap(&heavy_flow_traffic()));
    let query = ["SELECT time_ns, srcIP, len FROM PKT"];
    let flags = "query -r in --format csv --chunk-size 4000";
    let all_rows = dir.run(flags, &query).stdout;
    let shell = |script: &str| String::from_utf8(dir.shell(script)).unwrap();

    // A rotated file has a timestamp as its suffix, so `rows.2*` matches the rotated files only.
    dir.write("rows.old", "not ours");
    assert_eq!(dir.run(&format!("{flags} -o rows --rotate-size 100kB"), &query).stdout, "");
    assert_eq!(shell("head -qn1 rows.2* rows | uniq; tail -qn+2 rows.2* rows"), all_rows);
    assert!(shell("ls rows.2*").lines().count() >= 3);
    assert!(shell("find . -name 'rows*' -size +100000c").is_empty());

    // `--rotate-keep` deletes old rotated files, and no other file.
    dir.run(&format!("{flags} -o rows --rotate-size 100kB --rotate-keep 1"), &query);
    assert_eq!(shell("ls rows.2*").lines().count(), 1);
    assert_eq!(shell("cat rows.old"), "not ours");

    let output = dir.start("query -r in -o in", &query).finish();
    assert!(output.code == Some(2) && output.stderr.contains("would overwrite an input"));
}

#[cfg(target_os = "linux")]
#[test]
fn live_output_rotates_by_time_reopens_after_a_move_and_recovers_from_a_full_disk() {
    use wireql_traffic::packets::{Packet, host};
    let Some(net) = crate::support::namespace::Namespace::enter() else { return };
    let dir = TestDir::with_file("q.gsql", "SELECT destIP, payload FROM TCP");
    let _disk = net.mount_tmpfs(&dir, "disk", "64k");
    let send = |victim, payload_len| {
        net.send([Packet { payload: vec![0; payload_len], ..Packet::tcp(0, host(9), host(victim)) }])
    };

    // A file from an earlier interval is rotated before the first row is written.
    dir.write("disk/rows", "1\n");
    dir.shell("touch -d yesterday disk/rows");
    let mut wireql = net.listen(&dir, "run q.gsql -i tap -o disk/rows --rotate-every 1h", &[]);
    send(1, 0);
    crate::support::command::wait_until("a new file", || {
        dir.json_lines("disk/rows").first().is_some_and(|row| row.is_object())
    });

    // Move the output file away and fill the disk. Only the row that is written while the disk is full is lost.
    assert_eq!(dir.shell("cat disk/rows.2*; mv disk/rows moved; cat /dev/zero > disk/ballast || true"), b"1\n");
    send(2, 1400);
    wireql.stderr.wait_for("cannot write to disk/rows");
    dir.shell("rm disk/ballast");
    send(3, 0);
    wireql.stderr.wait_for("being written again");
    assert_eq!(wireql.stop("TERM").stats["rows"]["unprinted"], 1);
    assert_eq!(
        ["moved", "disk/rows"].map(|name| dir.json_lines(name)[0]["destIP"].clone()),
        ["127.0.0.1", "127.0.0.3"]
    );
}
