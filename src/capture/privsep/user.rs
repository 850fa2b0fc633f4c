//! Drops root privileges and capabilities.

use std::ffi::CString;
use std::io;

use caps::errors::CapsError;
use caps::{CapSet, Capability, CapsHashSet};
use nix::sys::prctl;
use nix::unistd::{self, Uid, User};

/// The account that `--user` names.
pub struct RunAsUser {
    account: User,
}

impl RunAsUser {
    /// Looks up a user by name or, if no user has that name, by numeric ID.
    pub fn look_up(name: &str) -> io::Result<Self> {
        let by_uid = || User::from_uid(Uid::from_raw(name.parse().ok()?)).ok()?;
        match User::from_name(name)?.or_else(by_uid) {
            Some(account) => Ok(Self { account }),
            None => Err(io::Error::other("there is no such user")),
        }
    }

    /// Switches the process to this user permanently, and prevents it from gaining privileges again.
    ///
    /// The process keeps the capabilities in `keep` that it currently has, and loses all others. Linux keeps
    /// capabilities for each thread, so this must be called before a second thread is started.
    pub fn switch_to(&self, keep: &[Capability]) -> io::Result<()> {
        let permitted = caps::read(None, CapSet::Permitted).map_err(to_io_error)?;
        let keep: CapsHashSet = keep.iter().copied().filter(|capability| permitted.contains(capability)).collect();
        if permitted.contains(&Capability::CAP_SETPCAP) {
            caps::clear(None, CapSet::Bounding).map_err(to_io_error)?;
        }
        self.set_ids()?;
        for set in [CapSet::Ambient, CapSet::Inheritable] {
            caps::clear(None, set).map_err(to_io_error)?;
        }
        for set in [CapSet::Effective, CapSet::Permitted] {
            caps::set(None, set, &keep).map_err(to_io_error)?;
        }
        // Other processes of the same user, such as the program of an alert action, must not be able to take the
        // sockets or read the packets through `ptrace` or `/proc`.
        prctl::set_dumpable(false)?;
        prctl::set_no_new_privs()?;
        Ok(())
    }

    /// Sets the user ID and the groups of the process, unless it already runs as this user.
    fn set_ids(&self) -> io::Result<()> {
        let user = &self.account;
        let current = unistd::getresuid()?;
        if [current.real, current.effective, current.saved] == [user.uid; 3] {
            return Ok(());
        }
        // Without this flag, changing the user ID from root would clear all capabilities.
        prctl::set_keepcaps(true)?;
        unistd::initgroups(&CString::new(user.name.clone())?, user.gid)
            .map_err(|_| io::Error::other("only root can become another user"))?;
        unistd::setresgid(user.gid, user.gid, user.gid)?;
        unistd::setresuid(user.uid, user.uid, user.uid)?;
        prctl::set_keepcaps(false)?;
        Ok(())
    }
}

fn to_io_error(error: CapsError) -> io::Error {
    io::Error::other(error.to_string())
}
