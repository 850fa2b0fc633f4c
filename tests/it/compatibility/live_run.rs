//! Starts live runs on the test's own interface, and follows their progress through `/metrics`.

use std::net::TcpStream;
use std::path::PathBuf;

use wireql_traffic::packets::Packet;

use super::fixtures::start;
use crate::support::command::{RunningCommand, TestDir, wait_until};
use crate::support::http::metric;
use crate::support::namespace::Namespace;

pub fn wait_for_console() {
    wait_until("the console", || TcpStream::connect("127.0.0.1:9477").is_ok());
}

/// Starts a run on `tap`, and returns once it is capturing.
pub fn start_live(_: &Namespace, directory: &TestDir, flags: &str, arguments: &[&str]) -> RunningCommand {
    let running = start(directory, &format!("{flags} -i tap --listen 9477 --shed false"), arguments);
    wait_for_console();
    wait_until("the capture to start", || {
        metric(r#"wireql_interface_up{interface="tap"}"#) == Some(1.0)
            && metric(r#"wireql_worker_packets_total{worker="0"}"#).is_some()
    });
    running
}

/// Sends packets, and returns once the run has counted all of them.
pub fn send_and_wait(namespace: &Namespace, packets: Vec<Packet>) {
    let counted = || -> f64 {
        let count = |fate| metric(&format!(r#"wireql_packets_total{{fate="{fate}"}}"#)).unwrap();
        ["processed", "shed", "late", "dropped"].map(count).iter().sum()
    };
    let target = counted() + packets.len() as f64;
    namespace.send(packets);
    wait_until("the packets to be counted", || counted() >= target);
}

/// Sets the clock of every run in `directory` to start at a time of day, in UTC, on 2023-11-14.
///
/// Only generators call this. A fixture from the past behaves the same whenever a test opens it, whereas wireql sets a
/// checkpoint from the future aside.
pub fn set_clock_in_2023(directory: &mut TestDir, time_of_day: &str) {
    let library = std::fs::read_dir("/usr/lib")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([PathBuf::from("/usr/lib64")])
        .map(|parent| parent.join("faketime/libfaketimeMT.so.1"))
        .find(|path| path.exists())
        .expect("writing fixtures needs libfaketime");
    directory.environment = vec![
        ("LD_PRELOAD", library),
        ("TZ", "UTC".into()),
        ("FAKETIME", format!("@2023-11-14 {time_of_day}").into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ];
}
