//! The findings that any source's frames can give.

use super::finding::{Report, share};
use super::home;
use super::survey::{Kind, Survey};
use crate::packet::{DecodeError, LinkType, MAX_TUNNELS};

/// Fewer packets than these show nothing of a mirror, or of the workers' loads.
const MIN_FOR_MIRROR: u64 = 10;
const MIN_FOR_SKEW: u64 = 1000;
/// The busiest worker's load over the mean, from which it is worth telling.
const SKEW: f64 = 1.5;

pub fn report(survey: &Survey, is_filtered: bool, report: &mut Report) {
    undecoded(survey, report);
    tunnels(survey, report);
    snap_length(survey, report);
    mirror(survey, is_filtered, report);
    home::report(survey, report);
    skew(survey, report);
}

fn undecoded(survey: &Survey, report: &mut Report) {
    let all = survey.count(Kind::Any);
    for (&kind, &count) in &survey.counts {
        let (some, is) = (share(count, all), |fault: DecodeError| kind == Kind::Undecoded(fault.name()));
        match kind {
            Kind::OfLinkType(number) => report.problem(
                format!("The link type of {some} is {number}, which is not decoded."),
                format!("Capture on a link that is one of {}.", LinkType::SUPPORTED),
            ),
            Kind::Behind(name) => report.problem(
                format!("The encapsulation of {some} is {name}, which is not decoded, so queries on IP miss them."),
                "Mirror a port where the traffic does not have it, or have the switch or packet broker strip it.",
            ),
            _ if is(DecodeError::Encrypted) => report.problem(
                format!("The wireless link encrypts {some}, so queries on IP miss them."),
                "Capture on the access point's wired side, or decrypt the file first with `airdecap-ng`.",
            ),
            _ if is(DecodeError::NestedTooDeep) => report.problem(
                format!("More than {MAX_TUNNELS} tunnels are around {some}, and only that many are opened."),
                "Look for a routing loop, such as a mirror that copies its own ERSPAN traffic.",
            ),
            _ if is(DecodeError::Malformed) && count * 100 >= all => report.problem(
                format!("The headers of {some} are malformed."),
                "Check that the link type is the right one, and that no tap puts a header of its own before the frames.",
            ),
            _ => {}
        }
    }
    if all > 0 && survey.count(Kind::Ip) == 0 {
        report.problem(
            "No packet has an IP header, so only the stream PKT has rows.",
            "Check that this is the traffic that was meant; `SELECT ethertype, count(*) FROM PKT GROUP BY 1` shows what it is.",
        );
    }
}

fn tunnels(survey: &Survey, report: &mut Report) {
    let name =
        |(kind, &count): (&Kind, &u64)| if let Kind::InTunnel(name) = kind { Some((*name, count)) } else { None };
    let (names, counts): (Vec<_>, Vec<_>) = survey.counts.iter().filter_map(name).unzip();
    if !names.is_empty() {
        let some = share(counts.iter().sum(), survey.count(Kind::Any));
        report.problem(
            format!(
                "Tunnels ({}) carry {some}, of which queries see only the tunnels' own addresses.",
                names.join(", ")
            ),
            "Add --decap. The tunnels' addresses are then `outer_srcIP` and `outer_destIP`.",
        );
    }
}

fn snap_length(survey: &Survey, report: &mut Report) {
    let (all, bytes) = (survey.count(Kind::Any), survey.snap_length);
    let fix = "Capture with a longer snap length: 128 bytes hold most headers, and `tcpdump -s 0` keeps everything.";
    // A stray short record is no snap length.
    let count = |kind| Some(survey.count(kind)).filter(|count| count * 1000 >= all).unwrap_or(0);
    match [Kind::CutInHeaders, Kind::Cut].map(count) {
        [0, 0] => {}
        // A link's checksum, left out of what was captured, is no snap length.
        [0, _] if survey.longest <= bytes + 4 => {}
        [0, cut] => report.note(
            format!(
                "A snap length of {bytes} bytes cut {}. Lengths are right, but `payload` is short.",
                share(cut, all)
            ),
            fix,
        ),
        [cut, _] => report.problem(
            format!(
                "A snap length of {bytes} bytes cut the headers of {}, so some of their fields are NULL.",
                share(cut, all)
            ),
            fix,
        ),
    }
}

fn mirror(survey: &Survey, is_filtered: bool, report: &mut Report) {
    let (all, copies) = (survey.count(Kind::Any), survey.count(Kind::Copy));
    let acknowledgments: u64 = survey.conversations.values().flatten().sum();
    let one_way: u64 = survey.conversations.values().filter(|ways| ways.contains(&0)).flatten().sum();
    if one_way >= MIN_FOR_MIRROR && one_way * 2 > acknowledgments {
        let percent = one_way * 100 / acknowledgments;
        report.problem(
            format!(
                "The traffic is one-way: {percent}% of TCP's packets are of connections seen in only one direction."
            ),
match is_filtered {
 true => "Check that --filter admits both directions, and try without it.",
 false => "Mirror both directions (rx and tx). With a tap or asymmetric routes, give an -i or -r for each direction.",
},
        );
    }
    if copies >= MIN_FOR_MIRROR && copies * 20 >= all {
        report.problem(
            format!("There are duplicates: {} repeat one just before, so counts read high.", share(copies, all)),
            "Add --dedup, or mirror each packet at only one port.",
        );
    }
}

fn skew(survey: &Survey, report: &mut Report) {
    let (all, workers): (u64, _) = (survey.loads.iter().sum(), survey.loads.len());
    let busiest = survey.loads.iter().copied().max().unwrap_or(0);
    if all < MIN_FOR_SKEW || (busiest as f64) < SKEW * all as f64 / workers as f64 {
        return;
    }
    let surveyed = survey.count(Kind::Any);
    let cause = match survey.sources.values().max().filter(|(count, _)| count * 2 * workers as u64 > surveyed) {
        Some((count, address)) => format!("{address} alone sends {}%", count * 100 / surveyed),
        None if survey.count(Kind::Ip) * 2 < surveyed => "what is not IP all goes to one".into(),
        None => "they go by the outermost source address, and there are few of those".into(),
    };
    report.note(
        format!("The load is skewed: one of {workers} workers gets {}, because {cause}.", share(busiest, all)),
        "It matters only if packets are dropped. Then give that worker a core of its own with --cores, or set a --budget.",
    );
}
