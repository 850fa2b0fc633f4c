//! What the kernel is asked to do with frames before they are read, which can change while they are.

use std::io;

use crate::packet::PushdownPredicate;

/// How much of which frames is captured. The default is all of all.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct KernelFilter {
    /// Plain frames are cut after their headers.
    pub cuts_bodies: bool,
    /// Plain frames that fail this are not captured.
    pub wanted: Option<PushdownPredicate>,
}

/// Which worker gets a frame.
#[derive(Clone, Default, PartialEq)]
pub struct Steering {
    /// By the destination address, and not by the source.
    pub uses_destination: bool,
    pub spills: Vec<Reassignment>,
}

/// A share of the frames whose address belongs to one worker goes to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reassignment {
    pub from: usize,
    pub to: usize,
    pub share: f64,
}

/// A handle on one interface's sockets, for the thread that does not read them.
pub trait KernelConfigurator: Send {
    /// False if the kernel would not take [`KernelFilter::wanted`], so that it was left out.
    fn screen(&self, screen: &KernelFilter) -> io::Result<bool>;

    fn steer(&self, steering: &Steering) -> io::Result<()>;
}
