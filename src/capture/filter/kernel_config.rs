//! Describes how the kernel filters frames and distributes them to the workers. Both can change during a run.

use std::io;

use crate::packet::PushdownPredicate;

/// Selects the frames that the kernel captures, and how much of each. The default captures every frame in full.
///
/// The filter applies only to [simple frames](crate::packet::SimpleFrame), whose fields are at fixed offsets. All other
/// frames are captured in full.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct KernelFilter {
    /// Whether simple frames are truncated after their transport header.
    pub truncates_payloads: bool,
    /// Simple frames that do not match this predicate are dropped. `--prefilter` sets the predicate.
    pub predicate: Option<PushdownPredicate>,
}

/// Determines which worker receives each frame. A hash of one IP address selects the worker, unless a
/// [`Reassignment`] moves the frame to another worker.
#[derive(Clone, Default, PartialEq)]
pub struct Steering {
    /// Whether the destination address is hashed instead of the source address.
    pub uses_destination: bool,
    /// Reassignments from the same worker must be adjacent.
    pub reassignments: Vec<Reassignment>,
}

/// Moves a random fraction of one worker's frames to another worker, to even out the load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reassignment {
    /// The index of the worker that the address hash selects.
    pub from: usize,
    /// The index of the worker that receives the frames instead.
    pub to: usize,
    /// The fraction of the frames to move, from 0 to 1.
    pub fraction: f64,
}

/// Reconfigures the sockets of one interface, from a thread other than the workers that read them.
pub trait KernelConfigurator: Send {
    /// Replaces the filter of every socket.
    ///
    /// Returns `false` if the kernel rejected [`KernelFilter::predicate`], so that the filter was set without it.
    fn set_filter(&self, filter: &KernelFilter) -> io::Result<bool>;

    /// Changes how frames are distributed among the sockets.
    fn set_steering(&self, steering: &Steering) -> io::Result<()>;
}
