//! The checks that apply only to a live interface.

use indicatif::HumanCount;

use super::report::{DoctorReport, format_share};
use super::survey::{FrameProperty, Survey};
use crate::capture::{LinkError, NetDevice, OpenError};

/// The maximum number of bytes by which a frame can exceed the MTU: an Ethernet header and two VLAN tags.
const MAX_LINK_HEADER_BYTES: u32 = 22;

/// The maximum number of other interfaces that are suggested when an interface has no traffic.
const MAX_SUGGESTED_INTERFACES: usize = 8;

/// Reports why an interface could not be opened. If the cause is a mistake on the command line, the error is returned
/// instead.
pub fn report_open_error(name: &str, error: OpenError, report: &mut DoctorReport) -> Result<(), OpenError> {
    match error {
        OpenError::PermissionDenied => {
            let program = std::env::current_exe().unwrap_or_else(|_| "wireql".into());
            report.add_failure(
                "This user does not have permission to capture packets.",
                format!(
                    "Run wireql as root, or grant it the permission with `sudo setcap cap_net_raw+ep {}`.",
                    program.display()
                ),
            );
        }
        OpenError::Down => report.add_failure(format!("{name} is down."), format!("Run `sudo ip link set {name} up`.")),
        OpenError::Other(error) => report.add_failure(
            format!("Capturing on {name} failed: {error}."),
            "If the host is short of memory, try a smaller --buffer or fewer --threads. Otherwise try \
             `--capture libpcap`.",
        ),
        OpenError::NoSuchInterface(_) | OpenError::Unsupported(_) | OpenError::Filter(_) => return Err(error),
    }
    Ok(())
}

/// Reports a link that is down, or that went down during the capture.
pub fn check_link(name: &str, link_error: Option<LinkError>, has_flapped: bool, report: &mut DoctorReport) {
    let fix = "Check the cable, the transceiver and the port at the other end.";
    if let Some(error) = link_error {
        report.add_problem(format!("{name} {}.", error.description()), fix);
    } else if has_flapped {
        report.add_problem(format!("The link on {name} went down and came back up during the capture."), fix);
    }
}

/// Reports that a working interface received nothing, and suggests the interfaces that have received packets.
pub fn report_no_traffic(name: &str, report: &mut DoctorReport) {
    let active_interfaces: Vec<String> = NetDevice::list_all()
        .into_iter()
        .filter(|device| device.name != name && device.received > 0 && device.link_error().is_none())
        .map(|device| device.name)
        .take(MAX_SUGGESTED_INTERFACES)
        .collect();
    let mut fix = String::from("Check that this is the right interface, and that the switch mirrors traffic to it.");
    if !active_interfaces.is_empty() {
        fix += &format!(" These interfaces have received packets: {}.", active_interfaces.join(", "));
    }
    report.add_problem(format!("No packets arrived on {name}."), fix);
}

/// Reports packets that the kernel or the interface dropped.
pub fn check_drops(name: &str, captured: u64, kernel_drops: u64, interface_drops: u64, report: &mut DoctorReport) {
    let total = captured + kernel_drops + interface_drops;
    if kernel_drops > 0 {
        report.add_problem(
            format!("The kernel dropped {}, even though no query was running.", format_share(kernel_drops, total)),
            "Run more --threads on cores that are otherwise idle, set a larger --buffer, or reduce the traffic with \
             --filter.",
        );
    }
    if interface_drops > 0 {
        report.add_problem(
            format!("{name} itself dropped {} before wireql could capture them.", format_share(interface_drops, total)),
            format!(
                "Run `ip -s -s link show {name}` to see the cause. If the mirrored frames are too long, raise the MTU. \
                 If the receive ring overflows, enlarge it with `ethtool -G {name} rx 4096`."
            ),
        );
    }
}

/// Reports offloads that have merged packets, or that will merge them when TCP traffic arrives.
pub fn check_offloads(device: &NetDevice, survey: &Survey, report: &mut DoctorReport) {
    if device.offloads.is_empty() {
        return;
    }
    let ethtool_arguments: String = device.offloads.iter().map(|offload| format!(" {offload} off")).collect();
    let fix = format!("Run `sudo ethtool -K {}{ethtool_arguments}`.", device.name);

    let has_merged_packets =
        survey.count(FrameProperty::Merged) > 0 || survey.max_frame_bytes > device.mtu + MAX_LINK_HEADER_BYTES;
    // The receive offloads are `gro` and `lro`. The transmit offloads affect only the packets that this host sends, so
    // they are reported only if they have had an effect.
    let receive_offloads: Vec<_> = device.offloads.iter().copied().filter(|offload| offload.ends_with("ro")).collect();
    if has_merged_packets {
        report.add_problem(
            format!(
                "Offloads merge packets into frames of up to {} bytes, so packet counts are too low.",
                HumanCount(survey.max_frame_bytes.into())
            ),
            fix,
        );
    } else if !receive_offloads.is_empty() {
        report.add_note(
            format!(
                "A receive offload ({}) is on. It merges TCP packets, which will make packet counts too low.",
                receive_offloads.join(", ")
            ),
            fix,
        );
    }
}

/// Reports an interface that has traffic, but none between other hosts.
pub fn check_for_mirrored_traffic(survey: &Survey, is_promiscuous: bool, report: &mut DoctorReport) {
    // The count is absent, and not 0, if the interface has no MAC address to compare with.
    let sees_no_other_hosts = survey.counts.get(&FrameProperty::BetweenOtherHosts) == Some(&0);
    if survey.total() > 0 && sees_no_other_hosts {
        let fix = if is_promiscuous {
            "No action is needed if you only want to monitor this host. To monitor other hosts, set up a mirror port. \
             On a virtual machine, also configure the hypervisor to pass the mirrored traffic."
        } else {
            "To monitor other hosts, remove `--promiscuous false`."
        };
        report.add_note("All the traffic is this host's own, or broadcast or multicast.", fix);
    }
}
