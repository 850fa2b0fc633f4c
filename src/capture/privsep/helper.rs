//! The opener process. It alone keeps the right to capture, and uses it only on the interfaces that it was started with.
//!
//! A request is a byte that names a [`PrivsepRequest`], then an interface's name. The answer is an error number, or 0 and a descriptor.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use caps::Capability::{CAP_BPF, CAP_NET_ADMIN, CAP_NET_RAW};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::socket::{self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType};
use nix::unistd::{self, ForkResult, Pid};
use socket2::{Domain, Socket, Type};

use super::privilege::Identity;
use crate::capture::live::{ANY, Backend, PacketSocket, interface_index, xdp_program};

/// The most that the kernel passes in one message.
const MAX_DESCRIPTORS: usize = 253;

const READY: &[u8] = b"ready";

/// What only a privileged process can make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PrivsepRequest {
    /// A bound AF_PACKET socket.
    PacketSocket,
    XdpSocket,
    /// The link that leads the interface's queues to some AF_XDP sockets, and that for frames in several parts.
    Redirect,
    RedirectParts,
}

impl PrivsepRequest {
    const ALL: [PrivsepRequest; 4] = [
        PrivsepRequest::PacketSocket,
        PrivsepRequest::XdpSocket,
        PrivsepRequest::Redirect,
        PrivsepRequest::RedirectParts,
    ];

    /// By this process itself.
    pub fn meet(self, name: &str, sockets: &[RawFd]) -> io::Result<OwnedFd> {
        let index = interface_index(name).or((name == ANY).then_some(0));
        let index = index.ok_or(io::Error::from_raw_os_error(libc::ENODEV))?;
        match self {
            PrivsepRequest::PacketSocket => PacketSocket::new().and_then(|own| own.bind(index).map(|()| own.0.into())),
            PrivsepRequest::XdpSocket => Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None).map(OwnedFd::from),
            PrivsepRequest::Redirect | PrivsepRequest::RedirectParts => {
                xdp_program::attach(index, sockets, self == PrivsepRequest::RedirectParts)
            }
        }
    }
}

pub struct PrivsepHelper {
    line: OwnedFd,
    process: Pid,
}

fn send(line: &OwnedFd, bytes: &[u8], descriptors: &[RawFd]) -> io::Result<()> {
    let rights = Vec::from_iter((!descriptors.is_empty()).then_some(ControlMessage::ScmRights(descriptors)));
    Ok(socket::sendmsg::<()>(line.as_raw_fd(), &[IoSlice::new(bytes)], &rights, MsgFlags::MSG_NOSIGNAL, None)
        .map(drop)?)
}

/// There are no bytes once the other end has closed.
fn receive(line: &OwnedFd) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let (mut bytes, mut room) = ([0; 256], nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]));
    let mut parts = [IoSliceMut::new(&mut bytes)];
    let message = socket::recvmsg::<()>(line.as_raw_fd(), &mut parts, Some(&mut room), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let rights = |part| if let ControlMessageOwned::ScmRights(descriptors) = part { descriptors } else { Vec::new() };
    // SAFETY: the kernel has just made these descriptors, and nothing else knows of them.
    let descriptors = message.cmsgs()?.flat_map(rights).map(|new| unsafe { OwnedFd::from_raw_fd(new) }).collect();
    let length = message.bytes;
    Ok((bytes[..length].into(), descriptors))
}

impl PrivsepHelper {
    /// The process must have no other thread yet.
    pub fn start(identity: &Identity, interfaces: &[String], backend: Backend) -> io::Result<PrivsepHelper> {
        let (line, far_end) =
            socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        // SAFETY: with one thread, the child finds no lock held and no work half done.
        match unsafe { unistd::fork() }? {
            ForkResult::Parent { child } => {
                drop(far_end);
                let deputy = PrivsepHelper { line, process: child };
                match receive(&deputy.line)?.0 {
                    word if word == READY => Ok(deputy),
                    complaint => Err(io::Error::other(String::from_utf8_lossy(&complaint))),
                }
            }
            ForkResult::Child => {
                drop(line);
                let served = serve(&far_end, identity, interfaces, backend == Backend::AfXdp);
                let _ = served.or_else(|error| send(&far_end, error.to_string().as_bytes(), &[]));
                std::process::exit(0)
            }
        }
    }

    pub fn ask(&self, need: PrivsepRequest, name: &str, sockets: &[RawFd]) -> io::Result<OwnedFd> {
        let gone = || io::Error::other("the opener process has ended");
        send(&self.line, &[&[need as u8], name.as_bytes()].concat(), sockets).map_err(|_| gone())?;
        let (answer, mut descriptors) = receive(&self.line).map_err(|_| gone())?;
        let error = answer.first_chunk().map(|number| io::Error::from_raw_os_error(i32::from_ne_bytes(*number)));
        descriptors.pop().ok_or_else(|| error.unwrap_or_else(gone))
    }
}

impl Drop for PrivsepHelper {
    fn drop(&mut self) {
        let _ = socket::shutdown(self.line.as_raw_fd(), socket::Shutdown::Both);
        let _ = nix::sys::wait::waitpid(self.process, None);
    }
}

fn permitted<'a>(request: &[u8], interfaces: &'a [String], uses_xdp: bool) -> Option<(PrivsepRequest, &'a String)> {
    let (&need, name) = request.split_first()?;
    let need =
        PrivsepRequest::ALL.get(usize::from(need)).filter(|need| uses_xdp || **need == PrivsepRequest::PacketSocket);
    need.copied().zip(interfaces.iter().find(|known| known.as_bytes() == name))
}

fn serve(line: &OwnedFd, identity: &Identity, interfaces: &[String], uses_xdp: bool) -> io::Result<()> {
    // A signal to the whole group is for the main process. This one ends when that does.
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    [unistd::dup2_stdin, unistd::dup2_stdout, unistd::dup2_stderr].iter().try_for_each(|replace| replace(&nothing))?;
    nix::sys::prctl::set_name(c"wireql-opener")?;
    identity.assume(if uses_xdp { &[CAP_NET_RAW, CAP_NET_ADMIN, CAP_BPF] } else { &[CAP_NET_RAW] })?;
    send(line, READY, &[])?;
    loop {
        let (request, sockets) = receive(line)?;
        if request.is_empty() {
            return Ok(());
        }
        let made = match permitted(&request, interfaces, uses_xdp) {
            Some((need, name)) => need.meet(name, &Vec::from_iter(sockets.iter().map(AsRawFd::as_raw_fd))),
            None => Err(io::Error::from_raw_os_error(libc::EPERM)),
        };
        let number = made.as_ref().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |_| 0);
        send(line, &number.to_ne_bytes(), &Vec::from_iter(made.as_ref().map(AsRawFd::as_raw_fd)))?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_no_interface_but_its_own_and_no_xdp_unless_that_is_in_use() {
        assert!(permitted(&[PrivsepRequest::PacketSocket as u8, b'a'], &["a".into()], false).is_some());
        assert!(permitted(&[PrivsepRequest::Redirect as u8, b'a'], &["a".into()], true).is_some());
        for request in [
            &[PrivsepRequest::PacketSocket as u8, b'b'][..],
            b"\0any",
            b"\0",
            &[PrivsepRequest::Redirect as u8, b'a'],
            b"\x09a",
        ] {
            assert!(permitted(request, &["a".into()], false).is_none());
        }
    }
}
