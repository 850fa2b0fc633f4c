//! A network namespace of the test's own, with a veth pair in it. Nothing sent here can leave it.

use std::process::Command;

use crate::command::{Folder, Running, skip, wait_until};
use crate::traffic::{Packet, host};

pub struct Namespace;

pub struct Mounted<'a>(&'a Folder, &'a str);

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.0.path(self.1)).status();
    }
}

impl Namespace {
    /// Moves this thread, and so whatever it starts, into a new namespace that ends with them.
    #[allow(unsafe_code)]
    pub fn enter() -> Option<Namespace> {
        // SAFETY: the call takes no pointer, and changes only this thread's namespace.
        if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
            skip("making a network namespace needs root");
            return None;
        }
        if Command::new("ip").arg("-V").output().is_err() {
            skip("iproute2 is not installed");
            return None;
        }
        // With IPv6 on, the kernel would send frames of its own and spoil the counts.
        let _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        Namespace.ip("link set lo up");
        Namespace.add_pair();
        Some(Namespace)
    }

    pub fn ip(&self, words: &str) {
        assert!(Command::new("ip").args(words.split(' ')).status().unwrap().success(), "ip {words}");
    }

    /// What is sent on `wire` arrives on `tap`, which has the same index each time it is made.
    pub fn add_pair(&self) {
        self.ip("link add tap index 70 type veth peer name wire");
        self.ip("link set wire up");
        self.ip("link set tap up");
        self.await_link();
    }

    /// Makes a folder a file system of this size, in a mount namespace of this thread's own, until the result is dropped.
    #[allow(unsafe_code)]
    pub fn small_disk<'a>(&self, folder: &'a Folder, name: &'a str, size: &str) -> Mounted<'a> {
        // SAFETY: the call takes no pointer, and changes only this thread's namespace.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
        folder.shell(&format!("mount --make-rprivate /; mkdir {name}; mount -t tmpfs -o size={size} none {name}"));
        Mounted(folder, name)
    }

    pub fn await_link(&self) {
        let state = || Command::new("ip").args(["link", "show", "wire"]).output().unwrap().stdout;
        wait_until("the pair to come up", || String::from_utf8_lossy(&state()).contains("state UP"));
    }

    pub fn wire(&self, interface: &str) -> pcap::Capture<pcap::Active> {
        pcap::Capture::from_device(interface).unwrap().open().unwrap()
    }

    pub fn send(&self, packets: impl IntoIterator<Item = Packet>) {
        self.send_frames(packets.into_iter().map(|packet| packet.frame()));
    }

    pub fn send_frames(&self, frames: impl IntoIterator<Item = Vec<u8>>) {
        let mut wire = self.wire("wire");
        frames.into_iter().for_each(|frame| wire.sendpacket(frame).unwrap());
    }

    /// Sends frames that `tap` drops for being over its MTU. That of `wire` must have been raised.
    pub fn send_too_long(&self, frames: u64) {
        let (mut wire, packet) =
            (self.wire("wire"), Packet { payload: vec![0; 3000], ..Packet::tcp(0, host(1), host(2)) });
        // A veth pair tells the sender of the drop.
        (0..frames).for_each(|_| drop(wire.sendpacket(packet.frame())));
    }

    /// Starts `wireql`, and returns once it is capturing. It sheds only if asked to, as the other tests keep the cores busy.
    pub fn listen(&self, folder: &Folder, flags: &str, arguments: &[&str]) -> Running {
        let mut running = folder
            .start(flags, &[arguments, if flags.contains("--shed") { &[] } else { &["--shed", "false"] }].concat());
        running.stderr.wait_for("listening on");
        running
    }
}
