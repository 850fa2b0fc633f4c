//! The simulation's model of everything outside wireql: the traffic, the kernel, the clock, the scheduler and a syslog
//! receiver.
//!
//! Every random choice comes from one seeded sequence. The regression seeds in the tests depend on the order of the
//! choices, so changing that order changes what those seeds test.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::os::fd::RawFd;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::capture::{CaptureSocket, FrameConsumer, SocketCounters};
use crate::packet::{CaptureRecord, Frame, LinkType};
use crate::runtime::live::{VIRTUAL_TIME, VirtualTime};
use crate::types::hash;
use crate::types::time::{MILLISECOND, SECOND};

pub const WORKERS: usize = 3;
/// The number of ticks that have traffic, which is 50 seconds.
pub const TRAFFIC_TICKS: u64 = 2500;
const TICK_NS: i64 = 20 * MILLISECOND;
const START_TIME: i64 = 1_700_000_040 * SECOND;

/// A *source* is the last byte of a source address. Normal packets come from the sources below this number.
const NORMAL_SOURCES: u64 = 60;
pub const FLOOD_SOURCE: u8 = 200;
const NORMAL_PACKETS_PER_TICK: i64 = 8;
/// During a flood, the packets beyond the normal number come from [`FLOOD_SOURCE`].
const FLOOD_PACKETS_PER_TICK: i64 = 20;
pub const NORMAL_PACKETS_PER_SECOND: u64 = (NORMAL_PACKETS_PER_TICK * SECOND / TICK_NS) as u64;

const KERNEL_RING_FRAMES: usize = 400;
const FRAMES_PER_BLOCK: usize = 64;
const LINKTYPE_RAW_IP: u16 = 101;

/// A kind of fault that a simulation can inject. The value is the bit of the seed that turns the fault on.
#[derive(Clone, Copy)]
pub enum InjectedFault {
    /// A thread does not run for up to 10 seconds.
    Stalls = 1,
    /// The wall clock jumps forward or back.
    ClockSteps = 2,
    /// The plan is replaced.
    Reloads = 4,
    /// The run has a `--budget` that a flood exceeds.
    Budget = 8,
    /// The syslog receiver disappears and returns.
    ReceiverOutages = 16,
}

/// The number of combinations of faults. Any range of this many consecutive seeds covers each combination once.
pub const FAULT_COMBINATIONS: u64 = 32;

/// A thread of a live run that the simulated scheduler can stall.
#[derive(Clone, Copy)]
pub enum SimulatedThread {
    Worker(usize),
    Shard(usize),
    Output,
}

const THREADS: usize = 2 * WORKERS + 1;

impl SimulatedThread {
    fn index(self) -> usize {
        match self {
            SimulatedThread::Worker(index) => index,
            SimulatedThread::Shard(index) => WORKERS + index,
            SimulatedThread::Output => 2 * WORKERS,
        }
    }
}

struct SimulatedPacket {
    time: i64,
    source: u8,
}

/// One worker's capture ring in the simulated kernel.
#[derive(Default)]
struct SimulatedRing {
    packets: VecDeque<SimulatedPacket>,
    /// The packets that found the ring full, since the worker last read the count.
    dropped: u64,
}

/// A handle on a [`SimulatedRing`]. The world writes through one clone, and the worker reads through another.
#[derive(Clone, Default)]
pub struct SimulatedSocket {
    ring: Arc<Mutex<SimulatedRing>>,
}

impl SimulatedSocket {
    fn deliver(&self, packet: SimulatedPacket) {
        let mut ring = self.ring.lock().unwrap();
        if ring.packets.len() < KERNEL_RING_FRAMES {
            ring.packets.push_back(packet);
        } else {
            ring.dropped += 1;
        }
    }
}

impl CaptureSocket for SimulatedSocket {
    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn read(&mut self, consume: FrameConsumer) -> bool {
        let mut ring = self.ring.lock().unwrap();
        let count = ring.packets.len().min(FRAMES_PER_BLOCK);
        if count == 0 {
            return false;
        }
        let mut buffer = Vec::new();
        let mut frames = Vec::new();
        for SimulatedPacket { time, source } in ring.packets.drain(..count) {
            let start = buffer.len() as u32;
            // The packet is a bare IPv4 header, from 127.0.0.<source> to 127.0.0.1.
            buffer.extend([0x45, 0, 0, 20, 0, 0, 0, 0, 64, 253, 0, 0, 127, 0, 0, source, 127, 0, 0, 1]);
            let link = LinkType::from_number(LINKTYPE_RAW_IP);
            Frame::decode(CaptureRecord { time, start, caplen: 20, len: 20, link, interface: 0 }, &buffer, &mut frames);
        }
        consume(&mut frames, &buffer, &[]);
        true
    }

    fn take_counters(&mut self) -> SocketCounters {
        SocketCounters { arrived: 0, dropped: std::mem::take(&mut self.ring.lock().unwrap().dropped) }
    }

    fn fill_ratio(&self) -> f64 {
        self.ring.lock().unwrap().packets.len() as f64 / KERNEL_RING_FRAMES as f64
    }

    fn is_interface_gone(&self) -> bool {
        false
    }

    fn stop_receiving(&mut self) {}
}

/// The state of the simulated environment.
pub struct World {
    /// The position in the sequence of random numbers.
    random_counter: u64,
    /// One bit for each [`InjectedFault`] that is on.
    fault_bits: u64,
    pub tick: u64,
    /// The time on the wall clock.
    pub now: i64,
    /// The longest time for which the window of any alert has been overdue.
    pub max_alert_delay_ns: i64,
    pub sockets: [SimulatedSocket; WORKERS],
    /// The tick at which each thread may run again.
    stalled_until: [u64; THREADS],
    flood_end_tick: u64,
    /// The true number of packets for each second and source.
    pub true_counts: BTreeMap<(i64, u8), u64>,
    receiver_path: PathBuf,
    /// `None` during an outage of the receiver.
    receiver: Option<UnixDatagram>,
    /// The JSON bodies of the syslog messages that the receiver has read.
    pub received: Vec<Value>,
}

impl World {
    /// Creates the world for `seed`, starts the receiver, and switches the calling thread to virtual time.
    pub fn new(seed: u64, receiver_path: PathBuf) -> World {
        let mut world = World {
            random_counter: seed << 32,
            fault_bits: seed % FAULT_COMBINATIONS,
            tick: 0,
            now: START_TIME,
            max_alert_delay_ns: 0,
            sockets: Default::default(),
            stalled_until: [0; THREADS],
            flood_end_tick: 0,
            true_counts: BTreeMap::new(),
            receiver_path,
            receiver: None,
            received: Vec::new(),
        };
        world.start_receiver();
        world.publish_time();
        world
    }

    pub fn has_fault(&self, fault: InjectedFault) -> bool {
        self.fault_bits & fault as u64 != 0
    }

    pub fn has_any_fault(&self, faults: &[InjectedFault]) -> bool {
        faults.iter().any(|&fault| self.has_fault(fault))
    }

    /// Returns true with a probability of 1 in `one_in`, if this kind of fault is on.
    pub fn should_inject(&mut self, fault: InjectedFault, one_in: u64) -> bool {
        self.has_fault(fault) && self.random_below(one_in) == 0
    }

    pub fn is_stalled(&self, thread: SimulatedThread) -> bool {
        self.stalled_until[thread.index()] > self.tick
    }

    /// Returns whether the traffic has ended, the workers have read all of it, and no thread has stalled recently.
    pub fn is_finished(&self) -> bool {
        self.tick > TRAFFIC_TICKS
            && self.sockets.iter().all(|socket| socket.fill_ratio() == 0.0)
            && self.stalled_until.iter().all(|&until| until + 2 < self.tick)
    }

    /// Returns the true number of packets from `sources` in one second.
    pub fn true_count(&self, second: i64, sources: RangeInclusive<u8>) -> u64 {
        self.true_counts.range((second, *sources.start())..=(second, *sources.end())).map(|(_, count)| count).sum()
    }

    /// Advances the world by one tick: generates the traffic, moves the clock, and injects faults.
    pub fn advance(&mut self) {
        self.tick += 1;
        if self.should_inject(InjectedFault::ClockSteps, 700) {
            self.step_clock();
        }
        if self.random_below(400) == 0 {
            self.flood_end_tick = self.tick + self.random_below(400);
        }
        self.generate_packets();
        self.now += TICK_NS;
        self.publish_time();

        if self.should_inject(InjectedFault::Stalls, 200) {
            let stall_ticks = self.random_below(500);
            let thread = self.random_below(THREADS as u64) as usize;
            self.stalled_until[thread] = self.tick + stall_ticks;
        }
        self.read_syslog();
        if self.should_inject(InjectedFault::ReceiverOutages, 300) {
            self.toggle_receiver();
        }
    }

    /// Starts the syslog receiver, unless it is running.
    pub fn start_receiver(&mut self) {
        if self.receiver.is_none() {
            let socket = UnixDatagram::bind(&self.receiver_path).unwrap();
            socket.set_nonblocking(true).unwrap();
            self.receiver = Some(socket);
        }
    }

    /// Reads the messages that are waiting at the syslog receiver.
    pub fn read_syslog(&mut self) {
        let Some(receiver) = &self.receiver else { return };
        let mut buffer = [0; 4096];
        while let Ok(length) = receiver.recv(&mut buffer) {
            let body_start = buffer.iter().position(|&byte| byte == b'{').unwrap();
            self.received.push(serde_json::from_slice(&buffer[body_start..length]).unwrap());
        }
    }

    fn toggle_receiver(&mut self) {
        if self.receiver.is_some() {
            std::fs::remove_file(&self.receiver_path).unwrap();
            self.receiver = None;
        } else {
            self.start_receiver();
        }
    }

    fn random_below(&mut self, bound: u64) -> u64 {
        self.random_counter += 1;
        hash::bucket(hash::mix(hash::initial_state(self.random_counter), 1), bound as usize) as u64
    }

    fn publish_time(&self) {
        VIRTUAL_TIME.set(Some(VirtualTime { real_ns: self.now, monotonic_ns: self.tick as i64 * TICK_NS }));
    }

    fn step_clock(&mut self) {
        let is_forward = self.random_below(2) == 0;
        if is_forward {
            self.now += (1 + self.random_below(20) as i64) * SECOND;
        } else {
            // A backward step goes far before all earlier traffic, so that each second has only one true count.
            let first_traffic = self.true_counts.keys().next().map_or(self.now, |(second, _)| second * SECOND);
            self.now = first_traffic.min(self.now) - 1000 * SECOND;
        }
    }

    fn generate_packets(&mut self) {
        if self.tick > TRAFFIC_TICKS {
            return;
        }
        let count = if self.tick < self.flood_end_tick { FLOOD_PACKETS_PER_TICK } else { NORMAL_PACKETS_PER_TICK };
        for index in 0..count {
            let time = self.now + index * TICK_NS / FLOOD_PACKETS_PER_TICK;
            let source =
                if index < NORMAL_PACKETS_PER_TICK { self.random_below(NORMAL_SOURCES) as u8 } else { FLOOD_SOURCE };
            *self.true_counts.entry((time / SECOND, source)).or_default() += 1;
            // The results must not depend on steering, so each packet goes to a random worker.
            let worker = self.random_below(WORKERS as u64) as usize;
            self.sockets[worker].deliver(SimulatedPacket { time, source });
        }
    }
}
