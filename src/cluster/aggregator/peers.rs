//! Connects the aggregator processes, and hands the sockets to timely. Its own way would print among the rows, and check nothing.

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

const MAGIC: u64 = u64::from_le_bytes(*b"wireqlpr");
const POLL: Duration = Duration::from_millis(50);
const GREETING_TIME: Duration = Duration::from_secs(2);

pub struct Peers {
    /// Every process's, in order. With none there is just this one.
    pub addresses: Vec<SocketAddr>,
    pub own: usize,
}

/// One thread's ends of timely's channels, before it has them.
pub enum Channels {
    Local(ProcessBuilder),
    Networked(TcpBuilder),
}

impl Channels {
    pub fn open(self) -> Allocator {
        match self {
            Channels::Local(own) => Allocator::Process(own.build()),
            Channels::Networked(own) => Allocator::Tcp(own.build()),
        }
    }
}

/// Each thread's, and what keeps timely's own threads until it is dropped.
pub type Network = (Vec<Channels>, Box<dyn Any>);

/// The magic, the sender's number, and what must be the same: the release, the plan, the processes and their threads.
type Greeting = [u64; 6];

impl Peers {
    /// Waits for all the others. `None` if a signal comes first.
    pub fn connect(&self, plan: u64, threads: usize, control: &RunContext) -> io::Result<Option<Network>> {
        let hooks = Hooks::default();
        let local = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), hooks.spill.clone());
        if self.addresses.len() < 2 {
            return Ok(Some((local.into_iter().map(Channels::Local).collect(), Box::new(()))));
        }
        let release = crate::types::hash::stir_bytes(0, env!("CARGO_PKG_VERSION").as_bytes());
        let greeting = [MAGIC, self.own as u64, release, plan, self.addresses.len() as u64, threads as u64];
        let Some(sockets) = self.meet(greeting, control)? else { return Ok(None) };
        for socket in sockets.iter().flatten() {
            socket.set_read_timeout(None).and_then(|()| socket.set_nodelay(true))?;
        }
        let (builders, guard) = initialize_networking_from_sockets(local, sockets, self.own, threads, hooks)?;
        Ok(Some((builders.into_iter().map(Channels::Networked).collect(), Box::new(guard))))
    }

    /// Each calls those before it, and is called by those after it.
    fn meet(&self, greeting: Greeting, control: &RunContext) -> io::Result<Option<Vec<Option<TcpStream>>>> {
        let address = self.addresses[self.own];
        let listener = TcpListener::bind(address)
            .map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
        listener.set_nonblocking(true)?;
        let mut sockets: Vec<Option<TcpStream>> = self.addresses.iter().map(|_| None).collect();
        let mut has_told = false;
        while let Some(missing) = (0..sockets.len()).find(|&at| at != self.own && sockets[at].is_none()) {
            if control.handle.is_stop_requested() {
                return Ok(None);
            }
            let is_caller = missing < self.own;
            let socket = match is_caller {
                true => TcpStream::connect_timeout(&self.addresses[missing], GREETING_TIME),
                false => listener.accept().map(|(socket, _)| socket),
            };
            match socket.and_then(|socket| Ok((greet(&socket, greeting, is_caller)?, socket))) {
                Ok((theirs, socket)) => {
                    let number =
                        self.check(theirs, greeting, is_caller.then_some(missing)).map_err(io::Error::other)?;
                    sockets[number] = Some(socket);
                }
                Err(_) if std::mem::replace(&mut has_told, true) => std::thread::sleep(POLL),
                Err(_) => info!("waiting for aggregator {missing}, at {}", self.addresses[missing]),
            }
        }
        Ok(Some(sockets))
    }

    fn check(
        &self,
        [_, number, release, plan, count, threads]: Greeting,
        own: Greeting,
        called: Option<usize>,
    ) -> Result<usize, String> {
        let (whose, at) = (format!("aggregator {number} has"), number as usize);
        Err(if release != own[2] {
            format!("{whose} another release of wireql")
        } else if plan != own[3] {
            entry::other_plan(&whose, plan, own[3])
        } else if threads != own[5] {
            format!("{whose} --threads {threads}, and this one {}; all need the same", own[5])
        } else if count != own[4]
            || called.map_or(!(self.own + 1..self.addresses.len()).contains(&at), |called| called != at)
        {
            format!("{whose} other --peers, or the same --peer")
        } else {
            return Ok(at);
        })
    }
}

/// The one that is called speaks first, so a caller that has given up waiting is never taken for a peer.
fn greet(mut socket: &TcpStream, own: Greeting, is_caller: bool) -> io::Result<Greeting> {
    let (own, mut theirs) = (own.map(u64::to_le_bytes), [[0; 8]; 6]);
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(GREETING_TIME))?;
    if !is_caller {
        socket.write_all(own.as_flattened())?;
    }
    socket.read_exact(theirs.as_flattened_mut())?;
    if is_caller {
        socket.write_all(own.as_flattened())?;
    }
    Some(theirs.map(u64::from_le_bytes)).filter(|words| words[0] == MAGIC).ok_or(io::ErrorKind::InvalidData.into())
}
