//! The privilege-separation helper: a child process, named `wireql-opener`, that opens capture sockets on request.
//!
//! Only the helper keeps the capabilities to capture, and it uses them only on the interfaces that it was started with.
//!
//! # Protocol
//!
//! The two processes exchange messages over a Unix socket pair, and pass descriptors with `SCM_RIGHTS`.
//!
//! 1. The helper first sends [`READY`], or an error message if it failed to start.
//! 2. A request is one byte that identifies a [`PrivsepRequest`], followed by the name of an interface. A request to
//!    attach an XDP program also carries the AF_XDP sockets.
//! 3. A reply is a 32-bit `errno`. If the request succeeded, the number is 0 and the reply carries the new descriptor.
//! 4. The helper exits when the main process closes its end of the socket pair.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use caps::Capability::{CAP_BPF, CAP_NET_ADMIN, CAP_NET_RAW};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::socket::{self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType};
use nix::unistd::{self, ForkResult, Pid};

use super::request::PrivsepRequest;
use super::user::RunAsUser;
use crate::capture::backend::Backend;

/// The maximum number of descriptors that the kernel passes in one message (`SCM_MAX_FD`).
const MAX_DESCRIPTORS: usize = 253;
const MAX_MESSAGE_BYTES: usize = 256;

const READY: &[u8] = b"ready";

/// The main process's handle to the helper. Dropping the handle stops the helper and waits for it to exit.
pub struct PrivsepHelper {
    channel: OwnedFd,
    pid: Pid,
}

impl PrivsepHelper {
    /// Forks the helper, and waits until it has switched to `user`. The calling process must have only one thread.
    pub fn start(user: &RunAsUser, interfaces: &[String], backend: Backend) -> io::Result<PrivsepHelper> {
        let (parent_end, child_end) =
            socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        // SAFETY: the process has only one thread, so the child cannot inherit a held lock or a half-finished update.
        match unsafe { unistd::fork() }? {
            ForkResult::Parent { child } => {
                drop(child_end);
                let helper = PrivsepHelper { channel: parent_end, pid: child };
                let greeting = receive(&helper.channel)?.bytes;
                if greeting == READY { Ok(helper) } else { Err(io::Error::other(String::from_utf8_lossy(&greeting))) }
            }
            ForkResult::Child => {
                drop(parent_end);
                let policy = RequestPolicy { interfaces, allows_xdp: backend == Backend::AfXdp };
                if let Err(error) = run_helper(&child_end, user, &policy) {
                    let _ = send(&child_end, error.to_string().as_bytes(), &[]);
                }
                std::process::exit(0)
            }
        }
    }

    /// Runs [`PrivsepRequest::execute`] in the helper, and returns its result.
    pub fn execute(&self, request: PrivsepRequest, interface: &str, xdp_sockets: &[RawFd]) -> io::Result<OwnedFd> {
        let helper_exited = || io::Error::other("the helper process that opens capture sockets has exited");
        let encoded = [&[request as u8], interface.as_bytes()].concat();
        send(&self.channel, &encoded, xdp_sockets).map_err(|_| helper_exited())?;
        let mut reply = receive(&self.channel).map_err(|_| helper_exited())?;
        if let Some(descriptor) = reply.descriptors.pop() {
            return Ok(descriptor);
        }
        match reply.bytes.first_chunk() {
            Some(&errno) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno))),
            None => Err(helper_exited()),
        }
    }
}

impl Drop for PrivsepHelper {
    fn drop(&mut self) {
        let _ = socket::shutdown(self.channel.as_raw_fd(), socket::Shutdown::Both);
        let _ = nix::sys::wait::waitpid(self.pid, None);
    }
}

/// The requests that the helper accepts. The policy is fixed before the main process reads any packet.
struct RequestPolicy<'a> {
    interfaces: &'a [String],
    allows_xdp: bool,
}

impl RequestPolicy<'_> {
    /// Decodes a request into its operation and its interface. Returns `None` if it is malformed or not allowed.
    fn authorise(&self, encoded: &[u8]) -> Option<(PrivsepRequest, &str)> {
        let (&request_byte, name) = encoded.split_first()?;
        let request = PrivsepRequest::from_byte(request_byte)?;
        if request != PrivsepRequest::OpenPacketSocket && !self.allows_xdp {
            return None;
        }
        let interface = self.interfaces.iter().find(|interface| interface.as_bytes() == name)?;
        Some((request, interface))
    }
}

/// The main function of the helper process.
fn run_helper(channel: &OwnedFd, user: &RunAsUser, policy: &RequestPolicy) -> io::Result<()> {
    // A signal to the whole process group is meant for the main process. The helper exits when the main process does.
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    let dev_null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&dev_null)?;
    unistd::dup2_stdout(&dev_null)?;
    unistd::dup2_stderr(&dev_null)?;
    nix::sys::prctl::set_name(c"wireql-opener")?;
    user.switch_to(if policy.allows_xdp { &[CAP_NET_RAW, CAP_NET_ADMIN, CAP_BPF] } else { &[CAP_NET_RAW] })?;
    send(channel, READY, &[])?;
    serve_requests(channel, policy)
}

/// Answers requests until the main process closes the channel.
fn serve_requests(channel: &OwnedFd, policy: &RequestPolicy) -> io::Result<()> {
    loop {
        let message = receive(channel)?;
        if message.bytes.is_empty() {
            return Ok(());
        }
        let result = match policy.authorise(&message.bytes) {
            Some((request, interface)) => {
                let xdp_sockets: Vec<RawFd> = message.descriptors.iter().map(AsRawFd::as_raw_fd).collect();
                request.execute(interface, &xdp_sockets)
            }
            None => Err(io::Error::from_raw_os_error(libc::EPERM)),
        };
        match result {
            Ok(descriptor) => send(channel, &0i32.to_ne_bytes(), &[descriptor.as_raw_fd()])?,
            Err(error) => send(channel, &error.raw_os_error().unwrap_or(libc::EIO).to_ne_bytes(), &[])?,
        }
    }
}

/// A message from the other process.
struct PrivsepMessage {
    /// This is empty if the other process has closed its end of the channel.
    bytes: Vec<u8>,
    descriptors: Vec<OwnedFd>,
}

fn send(channel: &OwnedFd, bytes: &[u8], descriptors: &[RawFd]) -> io::Result<()> {
    let control: &[ControlMessage] =
        if descriptors.is_empty() { &[] } else { &[ControlMessage::ScmRights(descriptors)] };
    socket::sendmsg::<()>(channel.as_raw_fd(), &[IoSlice::new(bytes)], control, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}

fn receive(channel: &OwnedFd) -> io::Result<PrivsepMessage> {
    let mut buffer = [0; MAX_MESSAGE_BYTES];
    let mut control_buffer = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
    let mut slices = [IoSliceMut::new(&mut buffer)];
    let received =
        socket::recvmsg::<()>(channel.as_raw_fd(), &mut slices, Some(&mut control_buffer), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let mut descriptors = Vec::new();
    for control in received.cmsgs()? {
        if let ControlMessageOwned::ScmRights(raw_descriptors) = control {
            // SAFETY: the kernel has just created these descriptors for this process, so nothing else owns them.
            descriptors.extend(raw_descriptors.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }));
        }
    }
    let length = received.bytes;
    Ok(PrivsepMessage { bytes: buffer[..length].into(), descriptors })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_configured_interfaces_are_allowed_and_xdp_only_when_it_is_in_use() {
        const OPEN_PACKET_SOCKET: u8 = PrivsepRequest::OpenPacketSocket as u8;
        const ATTACH_XDP: u8 = PrivsepRequest::AttachXdp as u8;
        let interfaces = ["a".to_owned()];
        let with_xdp = RequestPolicy { interfaces: &interfaces, allows_xdp: true };
        let without_xdp = RequestPolicy { interfaces: &interfaces, allows_xdp: false };

        assert!(without_xdp.authorise(&[OPEN_PACKET_SOCKET, b'a']).is_some());
        assert!(with_xdp.authorise(&[ATTACH_XDP, b'a']).is_some());

        let rejected: [(&[u8], &str); 5] = [
            (&[OPEN_PACKET_SOCKET, b'b'], "another interface"),
            (b"\0any", "all interfaces"),
            (b"\0", "no interface"),
            (&[ATTACH_XDP, b'a'], "XDP"),
            (b"\x09a", "an unknown operation"),
        ];
        for (request, description) in rejected {
            assert!(without_xdp.authorise(request).is_none(), "a request for {description} was allowed");
        }
    }
}
