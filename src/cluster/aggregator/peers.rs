//! Connects the aggregator processes to each other, and hands the sockets to timely.
//!
//! Timely can open the connections itself, but it would print its progress among the rows on standard output, and it
//! would not check that the processes are compatible.

use std::any::Any;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::allocator::TcpBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{Allocator, Hooks};
use tracing::info;

use crate::cluster::log::entry;
use crate::runtime::RunContext;
use crate::types::hash;

const HANDSHAKE_MAGIC: u64 = u64::from_le_bytes(*b"wireqlpr");
/// The timeout for opening a connection, and again for receiving the peer's handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// The aggregator processes of the cluster.
pub struct Peers {
    /// The address of each process, from `--peers`. The list may be empty if there is only one process.
    pub addresses: Vec<SocketAddr>,
    /// The index of this process in `addresses`, from `--peer`.
    pub local_index: usize,
}

/// The channels between the workers of this process and all other workers.
pub struct PeerNetwork {
    /// One element for each worker thread of this process.
    pub channels: Vec<WorkerChannels>,
    /// Owns timely's network threads. The guard must not be dropped until the workers have finished.
    pub guard: Box<dyn Any>,
}

/// One worker's ends of timely's channels, in a form that can be moved to the worker's thread.
pub enum WorkerChannels {
    SingleProcess(ProcessBuilder),
    MultiProcess(TcpBuilder),
}

impl WorkerChannels {
    /// Opens the channels. Call this on the worker's own thread.
    pub fn into_allocator(self) -> Allocator {
        match self {
            WorkerChannels::SingleProcess(builder) => Allocator::Process(builder.build()),
            WorkerChannels::MultiProcess(builder) => Allocator::Tcp(builder.build()),
        }
    }
}

impl Peers {
    /// Waits until this process is connected to every other process. Returns `None` if a stop is requested first.
    pub fn connect(&self, plan_digest: u64, threads: usize, run: &RunContext) -> io::Result<Option<PeerNetwork>> {
        let hooks = Hooks::default();
        let local_builders = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), hooks.spill.clone());
        if self.addresses.len() < 2 {
            let channels = local_builders.into_iter().map(WorkerChannels::SingleProcess).collect();
            return Ok(Some(PeerNetwork { channels, guard: Box::new(()) }));
        }

        let handshake = PeerHandshake {
            peer_index: self.local_index as u64,
            release_hash: hash::mix_bytes(0, env!("CARGO_PKG_VERSION").as_bytes()),
            plan_digest,
            peer_count: self.addresses.len() as u64,
            threads: threads as u64,
        };
        let Some(sockets) = self.open_sockets(&handshake, run)? else { return Ok(None) };
        for socket in sockets.iter().flatten() {
            socket.set_read_timeout(None)?;
            socket.set_nodelay(true)?;
        }
        let (builders, guard) =
            initialize_networking_from_sockets(local_builders, sockets, self.local_index, threads, hooks)?;
        let channels = builders.into_iter().map(WorkerChannels::MultiProcess).collect();
        Ok(Some(PeerNetwork { channels, guard: Box::new(guard) }))
    }

    /// Returns one socket for each process, with `None` at this process's own index.
    ///
    /// Each process dials the processes that have a lower index, and accepts connections from the other processes.
    fn open_sockets(&self, ours: &PeerHandshake, run: &RunContext) -> io::Result<Option<Vec<Option<TcpStream>>>> {
        let address = self.addresses[self.local_index];
        let listener = TcpListener::bind(address)
            .map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
        listener.set_nonblocking(true)?;

        let mut sockets: Vec<Option<TcpStream>> = self.addresses.iter().map(|_| None).collect();
        let mut has_logged_wait = false;
        while let Some(missing) =
            (0..sockets.len()).find(|&index| index != self.local_index && sockets[index].is_none())
        {
            if run.handle.is_stop_requested() {
                return Ok(None);
            }
            let dialled_index = (missing < self.local_index).then_some(missing);
            let attempt = match dialled_index {
                Some(index) => dial(self.addresses[index], ours),
                None => accept(&listener, ours),
            };
            match attempt {
                Ok((socket, theirs)) => {
                    self.check_compatible(&theirs, ours, dialled_index).map_err(io::Error::other)?;
                    sockets[theirs.peer_index as usize] = Some(socket);
                }
                Err(_) if has_logged_wait => std::thread::sleep(RETRY_DELAY),
                Err(_) => {
                    info!("waiting for aggregator {missing}, at {}", self.addresses[missing]);
                    has_logged_wait = true;
                }
            }
        }
        Ok(Some(sockets))
    }

    /// Checks a peer's handshake. `dialled_index` is `None` if the peer opened the connection.
    fn check_compatible(
        &self,
        theirs: &PeerHandshake,
        ours: &PeerHandshake,
        dialled_index: Option<usize>,
    ) -> Result<(), String> {
        let peer_index = theirs.peer_index as usize;
        let has_expected_index = match dialled_index {
            Some(index) => peer_index == index,
            None => (self.local_index + 1..self.addresses.len()).contains(&peer_index),
        };
        let peer_has = format!("aggregator {} has", theirs.peer_index);
        if theirs.release_hash != ours.release_hash {
            Err(format!("{peer_has} a different release of wireql; all aggregators need the same release"))
        } else if theirs.plan_digest != ours.plan_digest {
            Err(entry::plan_mismatch_message(&peer_has, theirs.plan_digest, ours.plan_digest))
        } else if theirs.threads != ours.threads {
            Err(format!(
                "{peer_has} --threads {}, but this aggregator has {}; all need the same --threads",
                theirs.threads, ours.threads
            ))
        } else if theirs.peer_count != ours.peer_count || !has_expected_index {
            Err(format!("{peer_has} a different --peers list, or the same --peer as this aggregator"))
        } else {
            Ok(())
        }
    }
}

/// Opens a connection to a peer, and returns the socket and the peer's handshake.
fn dial(address: SocketAddr, ours: &PeerHandshake) -> io::Result<(TcpStream, PeerHandshake)> {
    let mut socket = TcpStream::connect_timeout(&address, HANDSHAKE_TIMEOUT)?;
    prepare_for_handshake(&socket)?;
    let mut received = EncodedHandshake::default();
    socket.read_exact(received.as_flattened_mut())?;
    socket.write_all(ours.encode().as_flattened())?;
    Ok((socket, PeerHandshake::decode(received)?))
}

/// Accepts a waiting connection, and returns the socket and the peer's handshake. Fails if no connection is waiting.
///
/// The accepting side sends its handshake first. A connection whose dialler has already timed out therefore gets no
/// reply, and is never mistaken for a working peer.
fn accept(listener: &TcpListener, ours: &PeerHandshake) -> io::Result<(TcpStream, PeerHandshake)> {
    let (mut socket, _) = listener.accept()?;
    prepare_for_handshake(&socket)?;
    socket.write_all(ours.encode().as_flattened())?;
    let mut received = EncodedHandshake::default();
    socket.read_exact(received.as_flattened_mut())?;
    Ok((socket, PeerHandshake::decode(received)?))
}

fn prepare_for_handshake(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))
}

/// The first message in each direction of a connection. Every field but `peer_index` must be equal on both sides.
struct PeerHandshake {
    peer_index: u64,
    release_hash: u64,
    plan_digest: u64,
    peer_count: u64,
    threads: u64,
}

/// [`HANDSHAKE_MAGIC`] and the five fields of a handshake, as little-endian words.
type EncodedHandshake = [[u8; 8]; 6];

impl PeerHandshake {
    fn encode(&self) -> EncodedHandshake {
        [HANDSHAKE_MAGIC, self.peer_index, self.release_hash, self.plan_digest, self.peer_count, self.threads]
            .map(u64::to_le_bytes)
    }

    fn decode(encoded: EncodedHandshake) -> io::Result<PeerHandshake> {
        let [magic, peer_index, release_hash, plan_digest, peer_count, threads] = encoded.map(u64::from_le_bytes);
        if magic != HANDSHAKE_MAGIC {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(PeerHandshake { peer_index, release_hash, plan_digest, peer_count, threads })
    }
}
