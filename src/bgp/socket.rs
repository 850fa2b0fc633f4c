//! Opens the TCP connection to a peer.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use super::settings::PeerSettings;

/// The longest key that Linux accepts for TCP MD5.
pub const MAX_PASSWORD_BYTES: usize = 80;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub fn connect(peer: &PeerSettings) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(peer.address), Type::STREAM, None)?;
    if let Some(address) = peer.local_address {
        socket.bind(&SocketAddr::new(address, 0).into())?;
    }
    if let Some(password) = &peer.password {
        set_md5_key(&socket, peer.address, password.as_bytes())?;
    }
    socket.connect_timeout(&peer.address.into(), CONNECT_TIMEOUT).map_err(|error| {
        // A router silently drops the segments whose signature is wrong or missing.
        let hint = if error.kind() == io::ErrorKind::TimedOut { "; a wrong password has this effect too" } else { "" };
        io::Error::new(error.kind(), format!("cannot connect: {error}{hint}"))
    })?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket.into())
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn set_md5_key(socket: &Socket, peer: SocketAddr, key: &[u8]) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    /// Linux's `struct tcp_md5sig`.
    #[repr(C)]
    struct TcpMd5Signature {
        address: socket2::SockAddrStorage,
        flags: u8,
        prefix_length: u8,
        key_length: u16,
        interface_index: i32,
        key: [u8; MAX_PASSWORD_BYTES],
    }
    let mut signature = TcpMd5Signature {
        address: socket2::SockAddr::from(peer).as_storage(),
        flags: 0,
        prefix_length: 0,
        key_length: key.len() as u16,
        interface_index: 0,
        key: [0; MAX_PASSWORD_BYTES],
    };
    signature.key.get_mut(..key.len()).ok_or(io::ErrorKind::InvalidInput)?.copy_from_slice(key);
    let (value, length) = ((&raw const signature).cast(), size_of_val(&signature) as libc::socklen_t);
    // SAFETY: The pointer and the length describe `signature`, which has the layout that the kernel reads.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_MD5SIG, value, length) };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::other(format!("cannot use TCP MD5: {}", io::Error::last_os_error())))
    }
}

#[cfg(not(target_os = "linux"))]
fn set_md5_key(_: &Socket, _: SocketAddr, _: &[u8]) -> io::Result<()> {
    Err(io::Error::other("wireql supports TCP MD5 only on Linux"))
}
