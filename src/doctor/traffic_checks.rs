//! The checks that apply to the traffic of both files and interfaces.

use super::report::{DoctorReport, format_share};
use super::survey::{FrameProperty, SourcePackets, Survey};
use crate::capture::PcapFilter;
use crate::packet::{DecodeError, LinkType, MAX_TUNNEL_DEPTH};
use crate::types::plural;

/// One-way traffic, duplicates and traffic outside `home` are reported only if they involve at least this many packets.
const MIN_PACKETS_FOR_FINDING: u64 = 10;

// The minimum share of all packets, in thousandths, at which each anomaly is reported.
const MIN_MALFORMED_PER_MILLE: u64 = 10;
const MIN_TRUNCATED_PER_MILLE: u64 = 1;
const MIN_DUPLICATES_PER_MILLE: u64 = 50;
const MIN_OUTSIDE_HOME_PER_MILLE: u64 = 10;

/// The workers' loads are compared only if there are at least this many packets.
const MIN_PACKETS_FOR_LOAD_CHECK: u64 = 1000;
/// The load is reported as uneven if the busiest worker has at least this multiple of the mean load.
const MIN_UNEVEN_LOAD_RATIO: f64 = 1.5;

/// The length of Ethernet's frame check sequence.
const FRAME_CHECKSUM_BYTES: u32 = 4;

/// Reports a `--filter` that does not suit a link type, or that rejects every packet.
pub fn check_filter(
    filter: Option<&PcapFilter>,
    unfiltered_packets: u64,
    accepted_packets: u64,
    report: &mut DoctorReport,
) {
    if let Some(reason) = filter.and_then(PcapFilter::link_type_error) {
        report.add_problem(
            format!("--filter cannot be applied to some link types, so their packets are ignored: {reason}."),
            "Use a filter that does not test link-layer headers, such as a filter on IP addresses or ports.",
        );
    } else if unfiltered_packets > 0 && accepted_packets == 0 {
        report.add_problem(
            format!("--filter rejected all {}.", plural(unfiltered_packets, "packet")),
            "Try again without --filter. The filter tests the outermost IP header, even with --decap.",
        );
    }
}

/// Runs all the checks that need only the survey.
pub fn check_survey(survey: &Survey, has_filter: bool, report: &mut DoctorReport) {
    check_decoding(survey, report);
    check_for_ip(survey, report);
    check_tunnels(survey, report);
    check_snap_length(survey, report);
    check_both_directions(survey, has_filter, report);
    check_duplicates(survey, report);
    check_home_table(survey, report);
    check_worker_loads(survey, report);
}

/// Returns whether `packets` is at least `per_mille` thousandths of all the surveyed packets.
fn reaches_share(survey: &Survey, packets: u64, per_mille: u64) -> bool {
    packets * 1000 >= survey.total() * per_mille
}

/// Reports each reason for which packets could not be decoded.
fn check_decoding(survey: &Survey, report: &mut DoctorReport) {
    for (&property, &count) in &survey.counts {
        let affected = format_share(count, survey.total());
        match property {
            FrameProperty::UnknownLinkType(number) => report.add_problem(
                format!("The link type of {affected} is {number}, which wireql cannot decode."),
                format!("Capture with one of the supported link types: {}.", LinkType::SUPPORTED),
            ),
            FrameProperty::UnknownEncapsulation(name) => report.add_problem(
                format!(
                    "The encapsulation of {affected} is {name}, which wireql cannot decode. Queries on IP do not see \
                     this traffic."
                ),
                "Mirror a port where the traffic is not encapsulated, or configure the switch or packet broker to \
                 strip the encapsulation.",
            ),
            FrameProperty::DecodeError(name) if name == DecodeError::Encrypted.name() => report.add_problem(
                format!("The wireless link encrypted {affected}. Queries on IP do not see this traffic."),
                "Capture on the access point's wired side, or decrypt the file first with `airdecap-ng`.",
            ),
            FrameProperty::DecodeError(name) if name == DecodeError::NestedTooDeep.name() => report.add_problem(
                format!(
                    "Tunnels are nested more than {MAX_TUNNEL_DEPTH} deep in {affected}, and wireql opens only the outer \
                     {MAX_TUNNEL_DEPTH}."
                ),
                "Look for a routing loop, such as a mirror that copies its own ERSPAN traffic.",
            ),
            FrameProperty::DecodeError(name)
                if name == DecodeError::Malformed.name() && reaches_share(survey, count, MIN_MALFORMED_PER_MILLE) =>
            {
                report.add_problem(
                    format!("The headers of {affected} are malformed."),
                    "Check that the link type is correct, and that no tap adds its own header in front of the frames.",
                );
            }
            _ => {}
        }
    }
}

fn check_for_ip(survey: &Survey, report: &mut DoctorReport) {
    if survey.total() > 0 && survey.count(FrameProperty::Ip) == 0 {
        report.add_problem(
            "No packet has an IP header, so only the stream PKT has rows.",
            "Check that this is the traffic that you meant to capture. To see what it contains, run the query \
             `SELECT ethertype, count(*) FROM PKT GROUP BY 1`.",
        );
    }
}

/// Reports tunnels that `--decap` would open.
fn check_tunnels(survey: &Survey, report: &mut DoctorReport) {
    let mut tunnel_names = Vec::new();
    let mut tunnelled_packets = 0;
    for (property, count) in &survey.counts {
        if let FrameProperty::UnopenedTunnel(name) = *property {
            tunnel_names.push(name);
            tunnelled_packets += count;
        }
    }
    if !tunnel_names.is_empty() {
        report.add_problem(
            format!(
                "Tunnels ({}) carry {}. Queries see the addresses of the tunnel endpoints, not those of the traffic \
                 inside.",
                tunnel_names.join(", "),
                format_share(tunnelled_packets, survey.total())
            ),
            "Add --decap. The addresses of the tunnel endpoints are then available as `outer_srcIP` and \
             `outer_destIP`.",
        );
    }
}

/// Reports a short snap length. Truncated headers are a problem, and truncated payloads are only a note.
fn check_snap_length(survey: &Survey, report: &mut DoctorReport) {
    let snap_length = survey.snap_length;
    let truncated = survey.count(FrameProperty::Truncated);
    let truncated_in_headers = survey.count(FrameProperty::TruncatedInHeaders);
    // An occasional short record does not indicate a snap length.
    let is_significant = |packets: u64| packets > 0 && reaches_share(survey, packets, MIN_TRUNCATED_PER_MILLE);
    // Some captures count the link's checksum in a frame's length, but do not store it.
    let lacks_only_checksum = || survey.max_frame_bytes <= snap_length + FRAME_CHECKSUM_BYTES;

    let fix = "Capture with a longer snap length. 128 bytes are enough for most headers, and `tcpdump -s 0` keeps \
               whole packets.";
    if is_significant(truncated_in_headers) {
        report.add_problem(
            format!(
                "A snap length of {snap_length} bytes truncated the headers of {}, so some fields are NULL.",
                format_share(truncated_in_headers, survey.total())
            ),
            fix,
        );
    } else if is_significant(truncated) && !lacks_only_checksum() {
        report.add_note(
            format!(
                "A snap length of {snap_length} bytes truncated {}. Packet lengths are still correct, but the field \
                 `payload` is incomplete.",
                format_share(truncated, survey.total())
            ),
            fix,
        );
    }
}

/// Reports a source in which most TCP traffic appears in only one direction.
fn check_both_directions(survey: &Survey, has_filter: bool, report: &mut DoctorReport) {
    let connections = || survey.acks_by_connection.values();
    let all_acks: u64 = connections().flatten().sum();
    let one_way_acks: u64 = connections().filter(|directions| directions.contains(&0)).flatten().sum();
    if one_way_acks < MIN_PACKETS_FOR_FINDING || one_way_acks * 2 <= all_acks {
        return;
    }
    let percent = one_way_acks * 100 / all_acks;
    let fix = if has_filter {
        "Check that --filter matches both directions, or try again without it."
    } else {
        "Mirror both directions (rx and tx). If a tap or asymmetric routing separates the directions, pass one -i or \
         -r for each."
    };
    report.add_problem(
        format!(
            "The traffic is one-way: {percent}% of the TCP packets belong to connections that were seen in only one \
             direction."
        ),
        fix,
    );
}

fn check_duplicates(survey: &Survey, report: &mut DoctorReport) {
    let duplicates = survey.count(FrameProperty::Duplicate);
    if duplicates >= MIN_PACKETS_FOR_FINDING && reaches_share(survey, duplicates, MIN_DUPLICATES_PER_MILLE) {
        report.add_problem(
            format!(
                "{} are duplicates of a packet that arrived just before, so counts are too high.",
                format_share(duplicates, survey.total())
            ),
            "Add --dedup, or mirror each packet at only one port.",
        );
    }
}

/// Reports traffic that suggests that a prefix is missing from the table `home`.
fn check_home_table(survey: &Survey, report: &mut DoctorReport) {
    let outside = survey.count(FrameProperty::OutsideHome);
    if outside < MIN_PACKETS_FOR_FINDING || !reaches_share(survey, outside, MIN_OUTSIDE_HOME_PER_MILLE) {
        return;
    }
    // The address breaks ties, so that the report does not depend on the order of the hash map.
    let busiest = survey.addresses_outside_home.iter().max_by_key(|&(address, packets)| (packets, address));
    if let Some((busiest_address, _)) = busiest {
        report.add_problem(
            format!(
                "{} have neither their source nor their destination in the table `home`. The detectors miss floods \
                 against these addresses, and report their traffic as spoofing. The busiest such address is \
                 {busiest_address}.",
                format_share(outside, survey.total())
            ),
            "Add every prefix that you use or carry to the table, including IPv6 prefixes. If no prefix is missing, a \
             device is forging its source address.",
        );
    }
}

/// Reports one worker that receives much more than its share of the packets.
fn check_worker_loads(survey: &Survey, report: &mut DoctorReport) {
    let workers = survey.packets_by_worker.len();
    let total_load: u64 = survey.packets_by_worker.iter().sum();
    let max_load = survey.packets_by_worker.iter().copied().max().unwrap_or(0);
    if total_load < MIN_PACKETS_FOR_LOAD_CHECK
        || (max_load as f64) < MIN_UNEVEN_LOAD_RATIO * total_load as f64 / workers as f64
    {
        return;
    }
    report.add_note(
        format!(
            "The load is uneven: one of {workers} workers gets {}, because {}.",
            format_share(max_load, total_load),
            cause_of_uneven_load(survey, workers)
        ),
        "This matters only if packets are dropped. If they are, give that worker a core of its own with --cores, or \
         set a --budget.",
    );
}

/// Returns the likeliest reason for an uneven load, as a clause that follows "because".
fn cause_of_uneven_load(survey: &Survey, workers: usize) -> String {
    let surveyed = survey.total();
    // A single source is named if it sends more than half of a worker's fair share.
    let dominant_source = survey.sources.values().max().filter(|source| source.packets * 2 * workers as u64 > surveyed);
    if let Some(SourcePackets { packets, address }) = dominant_source {
        format!("{address} alone sends {}% of the packets", packets * 100 / surveyed)
    } else if survey.count(FrameProperty::Ip) * 2 < surveyed {
        "all packets without an IP header go to the same worker".into()
    } else {
        "packets are assigned to workers by their outermost source address, and there are few different addresses"
            .into()
    }
}
