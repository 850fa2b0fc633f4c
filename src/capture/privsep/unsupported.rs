//! `--user` on systems other than Linux, where it is refused.

use std::io;

use crate::capture::live::Backend;

pub enum Identity {}
pub enum PrivsepHelper {}

impl Identity {
    pub fn of(_name: &str) -> io::Result<Identity> {
        Err(io::Error::other("it needs Linux"))
    }

    pub fn assume(&self, _kept: &[()]) -> io::Result<()> {
        match *self {}
    }
}

impl PrivsepHelper {
    pub fn start(identity: &Identity, _interfaces: &[String], _backend: Backend) -> io::Result<PrivsepHelper> {
        match *identity {}
    }
}
