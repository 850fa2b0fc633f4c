//! The trait through which a worker reads from any live source.

use std::os::fd::RawFd;
use std::time::Duration;

use crate::packet::{Frame, Interface};

/// The maximum time that the kernel holds a partly filled block of frames before it hands the block over.
pub const BLOCK_TIMEOUT: Duration = Duration::from_millis(50);

/// A callback that receives one block of frames. Its arguments are the frames, the buffer that holds their bytes, and
/// the list that `Frame::interface` indexes. The callback may modify the list of frames.
pub type FrameConsumer<'a> = &'a mut dyn FnMut(&mut Vec<Frame>, &[u8], &[Interface]);

/// The number of frames that reached a socket in some interval.
pub struct SocketCounters {
    /// All the frames, including the dropped frames.
    pub arrived: u64,
    /// The frames that the kernel dropped because the socket's buffer was full.
    pub dropped: u64,
}

/// One worker's source of frames from one interface. The methods never wait for frames to arrive.
pub trait CaptureSocket: Send {
    /// Returns the descriptors to pass to `wait_readable`.
    fn descriptors(&self) -> Vec<RawFd>;

    /// Passes the next block of frames to `consume`. Returns `false` if no frames are ready.
    fn read(&mut self, consume: FrameConsumer) -> bool;

    /// Returns the counts since the previous call.
    fn take_counters(&mut self) -> SocketCounters;

    /// Returns the fraction of the socket's buffer that holds unread frames, from 0 to 1.
    fn fill_ratio(&self) -> f64;

    /// Returns whether the interface has been deleted. A new interface with the same name needs a new socket.
    fn is_interface_gone(&self) -> bool;

    /// Stops new frames from entering the socket, so that the worker can read the buffered frames to their end.
    fn stop_receiving(&mut self);
}
