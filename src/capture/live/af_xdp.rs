//! AF_XDP: frames come from the interface's receive queues, which are dealt to the workers, and never reach the host.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::opener::{OpenError, SocketOpener};
use super::packet_socket::PacketSocket;
use super::socket::{CaptureSocket, FrameConsumer, SocketCounters};
use super::xdp_queue::{Drops, MAX_PART_BYTES, XdpQueue};
use crate::capture::netdev::{LinkMonitor, Netlink};
use crate::capture::privsep::PrivsepRequest;
use crate::packet::link::ethernet::{HEADER_BYTES, TAG_BYTES};
use crate::packet::{CaptureRecord, Frame, Interface, LinkType};
use crate::threads::Unpoisoned;
use crate::types::time::wall_clock;

const PARTS_PER_READ: u32 = 2048;
/// The kernel wakes a reader for each frame, so one that has just read only a few lets more gather first.
const FEW_PARTS: usize = 256;
const GATHERING: Duration = Duration::from_micros(200);
/// The kernel frees a queue a little after its last socket has closed.
const BUSY_FOR: Duration = Duration::from_secs(1);

/// What the workers on one interface share.
struct Attachment {
    link: Mutex<Option<OwnedFd>>,
    /// It takes no frame. It keeps the interface promiscuous, and knows when that has gone.
    anchor: PacketSocket,
    interface: Interface,
}

/// One worker's queues.
struct Queues {
    queues: Vec<XdpQueue>,
    drops: Vec<Drops>,
    attachment: Arc<Attachment>,
    /// How many parts the last read gave.
    last_parts: usize,
    parts: Vec<libc::xdp_desc>,
    frames: Vec<Frame>,
}

pub fn open(
    opener: &SocketOpener,
    name: &str,
    index: u32,
    monitor: Option<&mut (dyn LinkMonitor + 'static)>,
) -> Result<Vec<Box<dyn CaptureSocket>>, OpenError> {
    let anchor = opener.packet_socket(name)?;
    if index == 0 || anchor.address()?.sll_hatype != libc::ARPHRD_ETHER {
        return Err(OpenError::Unsupported("AF_XDP captures only on one Ethernet interface at a time".into()));
    }
    opener.check_filter(LinkType::Ethernet)?;
    let mut netlink = Netlink::new()?;
    let mtu = netlink.devices(index)?.first().map_or(0, |device| device.mtu);
    let has_fragments = mtu + (HEADER_BYTES + 2 * TAG_BYTES) as u32 > MAX_PART_BYTES;
    let started = Instant::now();
    let bind = |queue| loop {
        let socket = opener.obtain(PrivsepRequest::XdpSocket, name, &[]);
        match socket.and_then(|socket| XdpQueue::bind(socket.into(), index, queue, opener.buffer_bytes, has_fragments))
        {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && started.elapsed() < BUSY_FOR => {
                std::thread::sleep(BUSY_FOR / 50)
            }
            bound => return bound.map_err(explain),
        }
    };
    let queues = (0..netlink.receive_queues(name)).map(bind).collect::<Result<Vec<_>, _>>()?;
    let sockets: Vec<RawFd> = queues.iter().map(XdpQueue::descriptor).collect();
    let need = if has_fragments { PrivsepRequest::RedirectParts } else { PrivsepRequest::Redirect };
    let link = Mutex::new(Some(opener.obtain(need, name, &sockets).map_err(explain)?));
    if opener.is_promiscuous {
        anchor.make_promiscuous(index)?;
    }
    let interface = Interface { name: Some(name.into()), link_number: LinkType::Ethernet.number() };
    let attachment = Arc::new(Attachment { link, anchor, interface });
    let share = || Queues {
        queues: Vec::new(),
        drops: Vec::new(),
        attachment: attachment.clone(),
        last_parts: 0,
        parts: Vec::new(),
        frames: Vec::new(),
    };
    let mut shares: Vec<Queues> = std::iter::repeat_with(share).take(opener.workers.min(queues.len())).collect();
    if let Some(monitor) = monitor {
        let mut drops = queues.iter().map(XdpQueue::drops).collect::<Result<Vec<_>, _>>()?;
        monitor.discount(Box::new(move || drops.iter_mut().map(Drops::take).sum()));
    }
    for (at, queue) in queues.into_iter().enumerate() {
        shares[at % opener.workers].drops.push(queue.drops()?);
        shares[at % opener.workers].queues.push(queue);
    }
    Ok(shares.into_iter().map(|share| Box::new(share) as Box<dyn CaptureSocket>).collect())
}

fn explain(error: io::Error) -> OpenError {
    let words = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "AF_XDP needs root, or cap_net_raw, cap_net_admin, cap_bpf and cap_ipc_lock"
        }
        Some(libc::ENOBUFS) => "AF_XDP cannot lock its --buffer in memory; raise `ulimit -l`, or grant cap_ipc_lock",
        Some(libc::EBUSY | libc::EEXIST) => "another XDP program or socket has the interface; `ip link` shows it",
        Some(libc::EAFNOSUPPORT | libc::ENOSYS) => "this kernel has no AF_XDP",
        _ => "AF_XDP was refused; it needs Linux 5.9, and 6.6 for an MTU over 1770",
    };
    OpenError::Other(io::Error::new(error.kind(), format!("{words} ({error})")))
}

/// The kernel gives no times, so frames have that of their reading, a nanosecond apart to keep their order.
fn decode(memory: &[u8], parts: &[libc::xdp_desc], frames: &mut Vec<Frame>) {
    let now = wall_clock();
    frames.clear();
    let whole = parts.split_inclusive(|part| part.options & libc::XDP_PKT_CONTD == 0);
    for (parts, time) in whole.zip((now - parts.len() as i64).max(0)..) {
        let (start, caplen, len) = (parts[0].addr as u32, parts[0].len, parts.iter().map(|part| part.len).sum());
        Frame::decode(
            CaptureRecord { time, start, caplen, len, link: LinkType::Ethernet, interface: 0 },
            memory,
            frames,
        );
    }
}

impl CaptureSocket for Queues {
    fn descriptors(&self) -> Vec<RawFd> {
        self.queues.iter().map(XdpQueue::descriptor).collect()
    }

    fn read(&mut self, take: FrameConsumer) -> bool {
        if (1..FEW_PARTS).contains(&self.last_parts) {
            std::thread::sleep(GATHERING);
        }
        let (count, frames) = (&mut self.last_parts, &mut self.frames);
        *count = 0;
        for queue in &mut self.queues {
            queue.read(PARTS_PER_READ, &mut self.parts, |memory, parts| {
                *count += parts.len();
                decode(memory, parts, frames);
                take(frames, memory, std::slice::from_ref(&self.attachment.interface));
            });
        }
        *count > 0
    }

    fn take_counts(&mut self) -> SocketCounters {
        let dropped = self.drops.iter_mut().map(Drops::take).sum();
        SocketCounters { arrived: dropped + self.queues.iter_mut().map(XdpQueue::take_arrivals).sum::<u64>(), dropped }
    }

    fn fill(&self) -> f64 {
        self.queues.iter().map(XdpQueue::fill).fold(0.0, f64::max)
    }

    fn is_orphaned(&self) -> bool {
        self.attachment.anchor.is_orphaned()
    }

    fn close_intake(&mut self) {
        self.attachment.link.lock().unpoisoned().take();
    }
}
