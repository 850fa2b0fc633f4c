//! Gives a test a private network namespace with a veth pair. No packet sent there can leave the namespace.

use std::process::Command;

use wireql_traffic::packets::{Packet, host};

use super::command::{RunningCommand, TestDir, skip, wait_until};

/// Proof that the current thread is in a private network namespace.
///
/// The namespace has a veth pair: tests send on `wire`, and `wireql` captures on `tap`.
pub struct Namespace;

/// A tmpfs mount inside a test's directory, which is unmounted on drop.
pub struct MountGuard<'a> {
    dir: &'a TestDir,
    name: &'a str,
}

impl Drop for MountGuard<'_> {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.dir.path(self.name)).status();
    }
}

impl Namespace {
    /// Moves the current thread into a new network namespace, which the threads and processes that it starts inherit.
    /// The namespace is destroyed when they have all exited. Returns `None` if the test must be skipped.
    #[allow(unsafe_code)]
    pub fn enter() -> Option<Namespace> {
        // SAFETY: the call takes no pointer, and changes only this thread's namespace.
        if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
            skip("creating a network namespace needs root");
            return None;
        }
        if Command::new("ip").arg("-V").output().is_err() {
            skip("iproute2 is not installed");
            return None;
        }
        // With IPv6 enabled, the kernel would send its own frames and change the packet counts.
        let _ = std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
        Namespace.ip("link set lo up");
        Namespace.add_veth_pair();
        Some(Namespace)
    }

    /// Runs `ip` with these space-separated arguments, and asserts that it succeeded.
    pub fn ip(&self, arguments: &str) {
        assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success(), "ip {arguments}");
    }

    /// Creates the veth pair and brings it up. `tap` gets the same interface index every time.
    pub fn add_veth_pair(&self) {
        self.ip("link add tap index 70 type veth peer name wire");
        self.ip("link set wire up");
        self.ip("link set tap up");
        self.wait_for_link_up();
    }

    /// Creates the subdirectory `name` and mounts a tmpfs of `size` on it, so that a test can fill a disk.
    /// The thread first moves into a private mount namespace.
    #[allow(unsafe_code)]
    pub fn mount_tmpfs<'a>(&self, dir: &'a TestDir, name: &'a str, size: &str) -> MountGuard<'a> {
        // SAFETY: the call takes no pointer, and changes only this thread's namespace.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
        dir.shell(&format!("mount --make-rprivate /; mkdir {name}; mount -t tmpfs -o size={size} none {name}"));
        MountGuard { dir, name }
    }

    pub fn wait_for_link_up(&self) {
        wait_until("the veth pair to come up", || {
            let output = Command::new("ip").args(["link", "show", "wire"]).output().unwrap();
            String::from_utf8_lossy(&output.stdout).contains("state UP")
        });
    }

    /// Opens a libpcap handle for sending frames on an interface.
    pub fn open_sender(&self, interface: &str) -> pcap::Capture<pcap::Active> {
        pcap::Capture::from_device(interface).unwrap().open().unwrap()
    }

    /// Sends packets on `wire`, so that they arrive on `tap`.
    pub fn send(&self, packets: impl IntoIterator<Item = Packet>) {
        self.send_frames(packets.into_iter().map(|packet| packet.frame()));
    }

    /// Sends raw Ethernet frames on `wire`, so that they arrive on `tap`.
    pub fn send_frames(&self, frames: impl IntoIterator<Item = Vec<u8>>) {
        let mut sender = self.open_sender("wire");
        for frame in frames {
            sender.sendpacket(frame).unwrap();
        }
    }

    /// Sends frames that `tap` drops because they exceed its MTU. The caller must first raise the MTU of `wire`.
    pub fn send_oversized(&self, count: u64) {
        let mut sender = self.open_sender("wire");
        let packet = Packet { payload: vec![0; 3000], ..Packet::tcp(0, host(1), host(2)) };
        for _ in 0..count {
            // A veth pair reports the drop to the sender as an error.
            let _ = sender.sendpacket(packet.frame());
        }
    }

    /// Starts `wireql` and waits until it is capturing.
    ///
    /// Load shedding is off unless `flags` has `--shed`, because other tests keep the cores busy and would trigger it.
    pub fn listen(&self, dir: &TestDir, flags: &str, arguments: &[&str]) -> RunningCommand {
        let mut arguments = arguments.to_vec();
        if !flags.contains("--shed") {
            arguments.extend(["--shed", "false"]);
        }
        let mut running = dir.start(flags, &arguments);
        running.stderr.wait_for("listening on");
        running
    }
}
