//! Giving up root and capabilities. These belong to each thread, so it must be done before there is a second.

use std::ffi::CString;
use std::io;

use caps::{CapSet, Capability, CapsHashSet};
use nix::sys::prctl;
use nix::unistd::{self, Uid, User};

pub struct Identity(User);

impl Identity {
    pub fn of(name: &str) -> io::Result<Identity> {
        let by_number = || name.parse().ok().and_then(|number| User::from_uid(Uid::from_raw(number)).ok()?);
        User::from_name(name)?.or_else(by_number).map(Identity).ok_or_else(|| io::Error::other("there is no such user"))
    }

    /// Becomes this user for good, with those of these capabilities that the process has, and no way to gain any.
    pub fn assume(&self, kept: &[Capability]) -> io::Result<()> {
        let (user, failed) = (&self.0, |error| io::Error::other(format!("{error}")));
        let held = caps::read(None, CapSet::Permitted).map_err(failed)?;
        let kept: CapsHashSet = kept.iter().copied().filter(|capability| held.contains(capability)).collect();
        if held.contains(&Capability::CAP_SETPCAP) {
            caps::clear(None, CapSet::Bounding).map_err(failed)?;
        }
        let ids = unistd::getresuid()?;
        if [ids.real, ids.effective, ids.saved] != [user.uid; 3] {
            prctl::set_keepcaps(true)?;
            unistd::initgroups(&CString::new(user.name.clone())?, user.gid)
                .map_err(|_| io::Error::other("only root can become another user"))?;
            unistd::setresgid(user.gid, user.gid, user.gid)?;
            unistd::setresuid(user.uid, user.uid, user.uid)?;
            prctl::set_keepcaps(false)?;
        }
        [CapSet::Ambient, CapSet::Inheritable]
            .into_iter()
            .try_for_each(|set| caps::clear(None, set))
            .map_err(failed)?;
        [CapSet::Effective, CapSet::Permitted]
            .into_iter()
            .try_for_each(|set| caps::set(None, set, &kept))
            .map_err(failed)?;
        // No other process of this user, such as an action's program, may take the sockets or read the packets.
        prctl::set_dumpable(false)?;
        Ok(prctl::set_no_new_privs()?)
    }
}
