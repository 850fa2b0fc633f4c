//! Stand-ins for systems other than Linux, where `--user` is an error.

use std::io;

use crate::capture::backend::Backend;

/// This type has no values, because looking up a user always fails.
pub enum RunAsUser {}

/// This type has no values, because starting the helper needs a [`RunAsUser`].
pub enum PrivsepHelper {}

impl RunAsUser {
    pub fn look_up(_name: &str) -> io::Result<RunAsUser> {
        Err(io::Error::other("--user is supported only on Linux"))
    }

    pub fn switch_to(&self, _keep: &[()]) -> io::Result<()> {
        match *self {}
    }
}

impl PrivsepHelper {
    pub fn start(user: &RunAsUser, _interfaces: &[String], _backend: Backend) -> io::Result<PrivsepHelper> {
        match *user {}
    }
}
