//! Each of our parsers behind one function of bytes, for the fuzzer and for the test that replays its inputs.

use std::sync::LazyLock;

use crate::alert::{AlertStore, AlertTracker};
use crate::capture::{Preprocessor, read_both_ways};
use crate::exec::Checkpoint;
use crate::packet::{CaptureRecord, Frame, LinkType};
use crate::runtime::{compile, dissect};
use crate::sql::lookup::LookupTable;
use crate::sql::physical::Plan;
use crate::storage::Spool;

/// Passes the bytes to the parser of this name.
pub fn fuzz(target: &str, bytes: &[u8]) {
    static PLANS: LazyLock<[Plan; 5]> = LazyLock::new(|| {
        ["PKT", "DNS", "TLS", "HTTP", "FLOW"].map(|stream| compile(&format!("SELECT * FROM {stream}")).unwrap())
    });
    match target {
        "captures" => capture(bytes),
        "frames" => frame(bytes, &PLANS[0]),
        "dns" => segments(bytes, 53, &PLANS[1]),
        "tls" => segments(bytes, 443, &PLANS[2]),
        "http" => segments(bytes, 80, &PLANS[3]),
        "flows" => segments(bytes, 2055, &PLANS[4]),
        "gsql" => drop(compile(&String::from_utf8_lossy(bytes)).map(|plan| plan.to_string())),
        "tables" => drop(LookupTable::parse(&String::from_utf8_lossy(bytes), &[])),
        "state" => state(bytes),
        #[cfg(feature = "cluster")]
        "cluster" => {
            static PLAN: LazyLock<Plan> =
                LazyLock::new(|| compile(include_str!("../tests/stored/log-1.gsql")).unwrap());
            crate::cluster::read_anything(bytes, &PLAN);
        }
        _ => {}
    }
}

fn capture(bytes: &[u8]) {
    let [chunked, by_record] = read_both_ways(&[bytes.into()]);
    // How much a damaged compressed file gives depends on the size of the reads.
    assert!(by_record.iter().zip(&chunked).all(|(a, b)| a == b));
}

/// The first byte chooses the link, and whether tunnels are opened.
fn frame(bytes: &[u8], plan: &Plan) {
    let Some((&choice, bytes)) = bytes.split_first() else { return };
    let (link, mut frames) =
        (LinkType::known().nth(usize::from(choice / 2) % LinkType::known().count()).unwrap(), Vec::new());
    let caplen = bytes.len() as u32;
    Frame::decode(CaptureRecord { time: 0, start: 0, caplen, len: caplen + 9, link, interface: 0 }, bytes, &mut frames);
    Preprocessor { filter: None, opens_tunnels: choice % 2 == 0 }.apply(&mut frames, 0, bytes);
    dissect(plan, &frames, bytes);
}

/// Each has a byte of choices, two of length, and its payload. The choices are UDP, SYN, cut short, and a step in the sequence.
fn segments(mut bytes: &[u8], port: u16, plan: &Plan) {
    let (mut buffer, mut frames, mut sequence) = (Vec::new(), Vec::new(), 0u32);
    while let Some((&[choices, high, low], rest)) = bytes.split_first_chunk() {
        let (payload, [is_udp, is_syn, is_cut]) = (
            &rest[..rest.len().min(usize::from(u16::from_be_bytes([high & 15, low])))],
            [1, 2, 4].map(|bit| choices & bit != 0),
        );
        sequence = sequence.wrapping_add_signed(i32::from(choices as i8 >> 3) * 8);
        let (start, length) =
            (buffer.len(), |head: usize| ((head + payload.len() + usize::from(is_cut)) as u16).to_be_bytes());
        let (head, protocol) = if is_udp { (8, 17) } else { (20, 6) };
        buffer.extend(
            [
                &[0x45, 0][..],
                &length(20 + head),
                &[0, 0, 0, 0, 64, protocol, 0, 0, 127, 0, 0, 1, 127, 0, 0, 2, 15, 160],
                &port.to_be_bytes(),
            ]
            .concat(),
        );
        let tcp =
            [&sequence.to_be_bytes()[..], &[0, 0, 0, 0, 0x50, if is_syn { 2 } else { 16 }, 0, 0, 0, 0, 0, 0]].concat();
        buffer.extend(if is_udp { [length(8), [0, 0]].concat() } else { tcp });
        buffer.extend(payload);
        let (caplen, time) =
            ((buffer.len() - start) as u32, 1_700_000_040_000_000_000 + 1_000_000_000 * frames.len() as i64);
        let record = CaptureRecord {
            time,
            start: start as u32,
            caplen,
            len: caplen + u32::from(is_cut),
            link: LinkType::from_number(101),
            interface: 0,
        };
        Frame::decode(record, &buffer, &mut frames);
        (sequence, bytes) = (sequence.wrapping_add(payload.len() as u32 + u32::from(is_syn)), &rest[payload.len()..]);
    }
    dissect(plan, &frames, &buffer);
}

/// A checkpoint, a spool or the open alerts, by how it begins.
fn state(bytes: &[u8]) {
    static PLAN: LazyLock<Plan> =
        LazyLock::new(|| compile("ALERT a (key = (srcIP)): SELECT srcIP FROM IP GROUP BY time, srcIP").unwrap());
    if let Some((head, body)) = bytes.split_at_checked(12).filter(|_| bytes.starts_with(b"wireqlcp")) {
        // With a wrong checksum, nothing would be read.
        let mut checksum = flate2::Crc::new();
        checksum.update(body);
        return drop(
            Checkpoint::read(&[&head[..8], &checksum.sum().to_le_bytes(), body].concat()).map(|own| own.resumed(0)),
        );
    }
    let folder = tempfile::tempdir().unwrap();
    if bytes.starts_with(b"wireqlsp") {
        drop(Spool::of("a", Some(folder.path()), 1000));
        std::fs::write(folder.path().read_dir().unwrap().next().unwrap().unwrap().path(), bytes).unwrap();
        return Spool::of("a", Some(folder.path()), 1000)
            .iter_mut()
            .for_each(|spool| (0..=spool.len()).for_each(|_| spool.pop()));
    }
    std::fs::write(folder.path().join("alerts.json"), bytes).unwrap();
    if let Ok(mut desk) = AlertStore::own(folder.path()).and_then(AlertTracker::with_store) {
        desk.begin(&PLAN, 1 << 60);
        desk.run_timers(1 << 61);
        desk.send(|event| drop(event.json()));
    }
}

#[test]
fn the_inputs_kept_for_the_fuzzer_pass() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzzed");
    let paths = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert!(!paths.is_empty());
    for path in paths {
        fuzz(path.file_name().unwrap().to_str().unwrap().split('-').next().unwrap(), &std::fs::read(&path).unwrap());
    }
}
