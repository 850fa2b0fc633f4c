//! The findings about a live interface.

use indicatif::HumanCount;

use super::finding::{Report, share};
use super::survey::{Kind, Survey};
use crate::capture::{Device, LinkError, OpenError};

/// An Ethernet header and two tags.
const MAX_LINK_BYTES: u32 = 22;

/// Gives the error back if it is the command line's and not the interface's.
pub fn unopened(name: &str, error: OpenError, report: &mut Report) -> Result<(), OpenError> {
    match error {
        OpenError::Permission => {
            let program = std::env::current_exe().unwrap_or_else(|_| "wireql".into());
            let fix = format!("Run it as root, or once run `sudo setcap cap_net_raw+ep {}`.", program.display());
            report.failure("This user has no permission to capture.", fix);
        }
        OpenError::Down => report.failure(format!("{name} is down."), format!("Run `sudo ip link set {name} up`.")),
        OpenError::Other(error) => report.failure(
            format!("The system refuses to capture on {name}: {error}."),
            "If memory is short, try a smaller --buffer or fewer --threads; otherwise `--capture libpcap`.",
        ),
        OpenError::Unknown(_) | OpenError::Unsupported(_) | OpenError::Filter(_) => return Err(error),
    }
    Ok(())
}

pub fn link(name: &str, trouble: Option<LinkError>, has_flapped: bool, report: &mut Report) {
    let fix = "Check the cable, the transceiver and the port at the other end.";
    match trouble {
        Some(trouble) => report.problem(format!("{name} {}.", trouble.words()), fix),
        None if has_flapped => report.problem(format!("The link of {name} went down and came back."), fix),
        None => {}
    }
}

pub fn silence(name: &str, report: &mut Report) {
    let busy =
        Device::all().into_iter().filter(|other| other.name != name && other.received > 0 && other.trouble().is_none());
    let busy: Vec<String> = busy.map(|other| other.name).take(8).collect();
    let others = if busy.is_empty() { String::new() } else { format!(" These have had traffic: {}.", busy.join(", ")) };
    report.problem(
        format!("No packet came on {name}."),
        format!("Check that the switch mirrors to this port, and that it is the right interface.{others}"),
    );
}

pub fn traffic(device: &Device, is_promiscuous: bool, survey: &Survey, report: &mut Report) {
    let (name, all) = (&device.name, survey.count(Kind::Any));
    let offloads: String = device.offloads.iter().map(|offload| format!(" {offload} off")).collect();
    let is_merging = survey.count(Kind::Merged) > 0 || survey.longest > device.mtu + MAX_LINK_BYTES;
    // Sending offloads merge only what this host sends itself.
    let receiving: Vec<_> = device.offloads.iter().filter(|offload| offload.ends_with("ro")).copied().collect();
    if is_merging && !offloads.is_empty() {
        report.problem(
            format!(
                "Offloads merge packets into frames of up to {} bytes, so packet counts read low.",
                HumanCount(survey.longest.into())
            ),
            format!("Run `sudo ethtool -K {name}{offloads}`."),
        );
    } else if !receiving.is_empty() {
        report.note(
            format!(
                "An offload ({}) is on. It will merge TCP's packets, and packet counts will read low.",
                receiving.join(", ")
            ),
            format!("Run `sudo ethtool -K {name}{offloads}`."),
        );
    }
    if all > 0 && survey.counts.get(&Kind::Foreign) == Some(&0) {
        let fix = match is_promiscuous {
            true => {
                "That is right for watching this host. To watch others, set up a mirror port, and on a virtual machine let the hypervisor pass it."
            }
            false => "To watch other hosts, leave out `--promiscuous false`.",
        };
        report.note("All the traffic is this host's own, or broadcast or multicast.", fix);
    }
}

pub fn drops(name: &str, captured: u64, by_kernel: u64, by_interface: u64, report: &mut Report) {
    let all = captured + by_kernel + by_interface;
    if by_kernel > 0 {
        report.problem(
            format!("The kernel dropped {}, though no query was running.", share(by_kernel, all)),
            "Use more --threads on cores that nothing else needs, a larger --buffer, or a --filter.",
        );
    }
    if by_interface > 0 {
        report.problem(
            format!("{name} itself dropped {}, before they could be captured.", share(by_interface, all)),
            format!("Raise its MTU if the mirrored frames are longer, or its ring with `ethtool -G {name} rx 4096`. `ip -s -s link show {name}` tells which."),
        );
    }
}
