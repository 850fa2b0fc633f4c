//! The AF_XDP backend, which takes frames directly from an interface's receive queues.
//!
//! Each receive queue has its own [`XdpQueue`], and the queues are distributed among the workers. An XDP program
//! redirects every frame to the socket of its queue, so the host's network stack receives none of the frames.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use libc::xdp_desc;
use tracing::{info, warn};

use super::error::OpenError;
use super::request::{BackendSockets, OpenRequest};
use super::socket::{CaptureSocket, FrameConsumer, SocketCounters};
use super::xdp_queue::{MAX_SEGMENT_BYTES, XdpDropCounter, XdpQueue, is_last_segment};
use crate::capture::netdev::{LinkMonitor, Netlink};
use crate::capture::privsep::PrivsepRequest;
use crate::capture::sys::{ALL_INTERFACES, PacketSocket};
use crate::packet::link::ethernet::{HEADER_BYTES, TAG_BYTES};
use crate::packet::{CaptureRecord, Frame, Interface, LinkType};
use crate::threads::Unpoisoned;
use crate::types::time::wall_clock;

/// The maximum number of segments that one read takes from each queue.
const MAX_SEGMENTS_PER_READ: u32 = 2048;

/// The kernel wakes the reader for every frame. To get larger batches, a worker whose previous read returned fewer
/// than this many segments sleeps for [`BATCHING_DELAY`] before it reads again.
const SMALL_READ_SEGMENTS: usize = 256;
const BATCHING_DELAY: Duration = Duration::from_micros(200);

/// The kernel releases a queue shortly after its previous socket is closed, so binding is retried for this long.
const BIND_TIMEOUT: Duration = Duration::from_secs(1);
const BIND_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The state that all the workers on one interface share.
struct XdpAttachment {
    /// The BPF link of the XDP program. Closing the link detaches the program.
    bpf_link: Mutex<Option<OwnedFd>>,
    /// An AF_PACKET socket that receives no frames. It keeps the interface promiscuous, and detects its deletion.
    control_socket: PacketSocket,
    interface: Interface,
}

/// The receive queues that one worker reads.
struct WorkerQueues {
    queues: Vec<XdpQueue>,
    /// One counter for each queue.
    drop_counters: Vec<XdpDropCounter>,
    attachment: Arc<XdpAttachment>,
    /// The number of segments that the previous read returned, from all the queues together.
    last_read_segments: usize,
    // These two lists are kept between reads to reuse their allocations.
    segments: Vec<xdp_desc>,
    frames: Vec<Frame>,
}

/// Opens a socket on every receive queue of an interface, attaches the XDP program, and distributes the queues.
pub fn open(
    request: &OpenRequest,
    interface_index: u32,
    monitor: Option<&mut (dyn LinkMonitor + 'static)>,
) -> Result<BackendSockets, OpenError> {
    let control_socket = request.open_packet_socket()?;
    if interface_index == ALL_INTERFACES || control_socket.hardware_type()? != libc::ARPHRD_ETHER {
        return Err(OpenError::Unsupported("AF_XDP captures only on one Ethernet interface at a time".into()));
    }
    request.check_filter(LinkType::Ethernet)?;

    let mut netlink = Netlink::new()?;
    let mtu = netlink.devices(interface_index)?.first().map_or(0, |device| device.mtu);
    let max_frame_bytes = mtu + (HEADER_BYTES + 2 * TAG_BYTES) as u32;
    let is_multi_buffer = max_frame_bytes > MAX_SEGMENT_BYTES;

    let name = request.interface_name;
    if netlink.has_address_or_route(interface_index)? {
        warn!(
            "{name} has an address or a route, but this host will receive nothing on it while AF_XDP captures; \
             use --capture af_packet unless the interface is dedicated to a mirror port"
        );
    }

    let bind_deadline = Instant::now() + BIND_TIMEOUT;
    let mut queues = Vec::new();
    for queue_index in 0..netlink.receive_queue_count(request.interface_name) {
        let queue = bind_queue(request, interface_index, queue_index, is_multi_buffer, bind_deadline);
        queues.push(queue.map_err(explain_error)?);
    }

    let xdp_sockets: Vec<RawFd> = queues.iter().map(XdpQueue::descriptor).collect();
    let attach = if is_multi_buffer { PrivsepRequest::AttachXdpMultiBuffer } else { PrivsepRequest::AttachXdp };
    let bpf_link = request.execute_privileged(attach, &xdp_sockets).map_err(explain_error)?;
    let is_generic = netlink.devices(interface_index)?.first().is_some_and(|device| device.has_generic_xdp);
    let mode = if is_generic {
        "generic mode, because the driver has no native XDP; this is no faster than --capture af_packet"
    } else if queues.iter().all(XdpQueue::is_zero_copy) {
        "native mode, with zero copy"
    } else {
        "native mode, with one copy of each frame"
    };
    info!("AF_XDP on {name} is in {mode}");
    if request.is_promiscuous {
        control_socket.make_promiscuous(interface_index)?;
    }
    let attachment = Arc::new(XdpAttachment {
        bpf_link: Mutex::new(Some(bpf_link)),
        control_socket,
        interface: Interface { name: Some(request.interface_name.into()), link_number: LinkType::Ethernet.number() },
    });

    if let Some(monitor) = monitor {
        let mut counters = queues.iter().map(XdpQueue::drop_counter).collect::<Result<Vec<_>, _>>()?;
        monitor.exclude_socket_drops(Box::new(move || counters.iter_mut().map(XdpDropCounter::take).sum()));
    }
    let sockets = distribute_queues(queues, request.workers, &attachment)?;
    Ok(BackendSockets { sockets, configurator: None })
}

/// Opens a socket on one receive queue. While the queue is busy, retries until `deadline`.
fn bind_queue(
    request: &OpenRequest,
    interface_index: u32,
    queue_index: u32,
    is_multi_buffer: bool,
    deadline: Instant,
) -> io::Result<XdpQueue> {
    loop {
        let result = request.execute_privileged(PrivsepRequest::OpenXdpSocket, &[]).and_then(|socket| {
            XdpQueue::bind(socket.into(), interface_index, queue_index, request.buffer_bytes, is_multi_buffer)
        });
        match result {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline => {
                std::thread::sleep(BIND_RETRY_INTERVAL);
            }
            result => return result,
        }
    }
}

/// Assigns the queues to the workers in turn. If there are fewer queues than workers, some workers get no socket.
fn distribute_queues(
    queues: Vec<XdpQueue>,
    workers: usize,
    attachment: &Arc<XdpAttachment>,
) -> io::Result<Vec<Box<dyn CaptureSocket>>> {
    let mut by_worker: Vec<_> = (0..workers.min(queues.len())).map(|_| WorkerQueues::new(attachment.clone())).collect();
    for (queue_index, queue) in queues.into_iter().enumerate() {
        let worker = &mut by_worker[queue_index % workers];
        worker.drop_counters.push(queue.drop_counter()?);
        worker.queues.push(queue);
    }
    Ok(by_worker.into_iter().map(|worker| Box::new(worker) as Box<dyn CaptureSocket>).collect())
}

/// Adds the likely cause and its remedy to an error from setting up AF_XDP.
fn explain_error(error: io::Error) -> OpenError {
    let explanation = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "AF_XDP needs root, or cap_net_raw, cap_net_admin, cap_bpf and cap_ipc_lock"
        }
        Some(libc::ENOBUFS) => "AF_XDP cannot lock its --buffer in memory; raise `ulimit -l`, or grant cap_ipc_lock",
        Some(libc::EBUSY | libc::EEXIST) => "another XDP program or socket is using the interface; check `ip link`",
        Some(libc::EAFNOSUPPORT | libc::ENOSYS) => "this kernel has no AF_XDP",
        _ => "AF_XDP was refused; it needs Linux 5.9 or later, and 6.6 or later if the MTU is over 3818",
    };
    OpenError::Other(io::Error::new(error.kind(), format!("{explanation} ({error})")))
}

/// Replaces the contents of `frames` with the frames that `segments` describe.
///
/// AF_XDP provides no timestamps, so each frame gets the time at which it was read. The times are one nanosecond apart,
/// in order to preserve the order of the frames.
fn decode_segments(umem: &[u8], segments: &[xdp_desc], frames: &mut Vec<Frame>) {
    let first_time = (wall_clock() - segments.len() as i64).max(0);
    frames.clear();
    for (frame_segments, time) in segments.split_inclusive(is_last_segment).zip(first_time..) {
        // The segments of a frame are not adjacent in memory, so only the first segment counts as captured.
        let record = CaptureRecord {
            time,
            start: frame_segments[0].addr as u32,
            caplen: frame_segments[0].len,
            len: frame_segments.iter().map(|segment| segment.len).sum(),
            link: LinkType::Ethernet,
            interface: 0,
        };
        Frame::decode(record, umem, frames);
    }
}

impl WorkerQueues {
    fn new(attachment: Arc<XdpAttachment>) -> WorkerQueues {
        WorkerQueues {
            queues: Vec::new(),
            drop_counters: Vec::new(),
            attachment,
            last_read_segments: 0,
            segments: Vec::new(),
            frames: Vec::new(),
        }
    }
}

impl CaptureSocket for WorkerQueues {
    fn descriptors(&self) -> Vec<RawFd> {
        self.queues.iter().map(XdpQueue::descriptor).collect()
    }

    fn read(&mut self, consume: FrameConsumer) -> bool {
        if (1..SMALL_READ_SEGMENTS).contains(&self.last_read_segments) {
            std::thread::sleep(BATCHING_DELAY);
        }
        self.last_read_segments = 0;
        for queue in &mut self.queues {
            queue.read(MAX_SEGMENTS_PER_READ, &mut self.segments, |umem, segments| {
                self.last_read_segments += segments.len();
                decode_segments(umem, segments, &mut self.frames);
                consume(&mut self.frames, umem, std::slice::from_ref(&self.attachment.interface));
            });
        }
        self.last_read_segments > 0
    }

    fn take_counters(&mut self) -> SocketCounters {
        let dropped: u64 = self.drop_counters.iter_mut().map(XdpDropCounter::take).sum();
        let received: u64 = self.queues.iter_mut().map(XdpQueue::take_received_count).sum();
        SocketCounters { arrived: dropped + received, dropped }
    }

    /// Reports the fullest queue.
    fn fill_ratio(&self) -> f64 {
        self.queues.iter().map(XdpQueue::fill_ratio).fold(0.0, f64::max)
    }

    fn is_interface_gone(&self) -> bool {
        self.attachment.control_socket.is_interface_gone()
    }

    /// Detaches the XDP program, which stops the frames for all the workers on this interface.
    fn stop_receiving(&mut self) {
        self.attachment.bpf_link.lock().unpoisoned().take();
    }
}
