//! Describes the sockets that a live run reads in addition to those of its interfaces.

use crate::capture::CaptureSocket;

/// The kind of data that a socket delivers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SocketKind {
    /// Captured packets.
    Packets,
    /// Datagrams sent to a `--flows` address. The queries see the flow records inside, but not the datagrams.
    FlowExports,
}

/// A socket that belongs to no interface: a `--flows` socket, or an ad hoc query's end of the packet tap.
pub struct ExtraSocket {
    pub socket: Box<dyn CaptureSocket>,
    pub kind: SocketKind,
    /// The port of a `--flows` socket.
    pub port: Option<u16>,
}
