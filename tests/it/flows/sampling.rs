//! Tests which sampling rate applies to a NetFlow v9 or IPFIX record.

use wireql_traffic::payloads::{IPFIX, NETFLOW9};

use super::exporter::*;

const SELECTOR_ID: u16 = 302;
const SELECTOR_ALGORITHM: u16 = 304;
const SAMPLING_PROBABILITY: u16 = 311;
const QUERY: &str = "SELECT packets FROM FLOW";
const TOTAL: &str = "SELECT sum(packets), quality() FROM FLOW";

#[test]
fn each_algorithm_of_rfc_5477_gives_its_rate() {
    let cases = [
        ("systematic count", 1, vec![number(305, 3), number(306, 57)], "200"),
        ("systematic time", 2, vec![number(307, 100), number(308, 700)], "80"),
        ("n out of N", 3, vec![number(309, 2), number(310, 5)], "25"),
        ("probability", 4, vec![(SAMPLING_PROBABILITY, 0.004f64.to_be_bytes().into())], "2500"),
        ("short probability", 4, vec![(SAMPLING_PROBABILITY, 0.001f32.to_be_bytes().into())], "10000"),
        ("property match", 5, vec![], "10"),
        ("hash", 6, vec![number(329, 0), number(330, 1023), number(331, 16), number(332, 31)], "640"),
        ("unused parameters", 3, vec![number(305, 1), number(306, 0), number(309, 1), number(310, 7)], "70"),
    ];
    for (name, algorithm, parameters, packets) in cases {
        let mut exporter = Exporter::ipfix();
        exporter.options(number(SELECTOR_ID, 6), &[vec![number(SELECTOR_ALGORITHM, algorithm)], parameters].concat());
        exporter.record(256, &flow(10, &[number(SELECTOR_ID, 6)]));
        assert_eq!(capture(&[exporter.send(9)]).query_csv(QUERY).rows, [packets], "{name}");
    }
}

#[test]
fn a_rate_applies_only_within_its_scope() {
    let rate = [number(SAMPLING_INTERVAL, 40)];
    // The scopes of a template and of an interface have their own numbers in NetFlow v9.
    for (version, template_scope, interface_scope) in [(IPFIX, 145, INGRESS_INTERFACE), (NETFLOW9, 5, 2)] {
        let mut exporter = Exporter::new(version, 1);
        exporter.rate(1).options(number(template_scope, 300), &rate).options(number(interface_scope, 8), &rate);
        for (template_id, interface) in [(300, 7), (301, 7), (301, 8)] {
            exporter.record(template_id, &flow(1, &[number(INGRESS_INTERFACE, interface)]));
        }
        assert_eq!(capture(&[exporter.send(9)]).query_csv(QUERY).rows, ["40", "1", "40"], "version {version}");
    }
}

#[test]
fn each_domain_has_its_own_rate_even_for_the_same_sampler_id() {
    let mut line_cards = [1, 2].map(|domain| Exporter::new(IPFIX, domain));
    let mut packets = Vec::new();
    for (card, rate) in line_cards.iter_mut().zip([100, 3000]) {
        packets.push(card.options(number(SAMPLER_ID, 1), &[number(SAMPLING_INTERVAL, rate)]).send(8));
    }
    packets.extend(line_cards.iter_mut().map(|card| card.record(256, &flow(1, &[number(SAMPLER_ID, 1)])).send(9)));
    assert_eq!(capture(&packets).query_csv(QUERY).rows, ["100", "3000"]);
}

#[test]
fn options_in_one_domain_apply_to_the_flows_of_another() {
    let options = Exporter::new(IPFIX, 0).rate(64).send(8);
    let flows = Exporter::new(IPFIX, 7).record(256, &flow(2, &[])).send(9);
    assert_eq!(capture(&[options, flows]).query_csv(TOTAL).rows, ["128,estimated"]);
}

#[test]
fn the_selectors_of_a_sequence_multiply() {
    const SELECTION_SEQUENCE_ID: u16 = 301;
    let mut exporter = Exporter::ipfix();
    exporter.options(number(SELECTION_SEQUENCE_ID, 9), &[number(SELECTOR_ID, 1), number(SELECTOR_ID, 2)]);
    for (id, skipped) in [(1, 4), (2, 9)] {
        exporter.options(number(SELECTOR_ID, id), &[number(305, 1), number(306, skipped)]);
    }
    exporter.record(256, &flow(1, &[number(SELECTION_SEQUENCE_ID, 9)]));
    assert_eq!(capture(&[exporter.send(9)]).query_csv(QUERY).rows, ["50"]);
}

#[test]
fn an_unsampled_record_does_not_inherit_a_samplers_rate() {
    let mut exporter = Exporter::ipfix();
    exporter.options(number(SAMPLER_ID, 4), &[number(SAMPLING_INTERVAL, 500)]);
    exporter.record(256, &flow(3, &[number(SAMPLER_ID, 4)]));
    exporter.record(256, &flow(3, &[number(SAMPLER_ID, 0)]));
    exporter.record(257, &flow(3, &[]));
    exporter.record(258, &flow(3, &[number(SAMPLING_INTERVAL, 1)]));
    exporter.record(258, &flow(3, &[number(SAMPLING_INTERVAL, 0)]));
    assert_eq!(capture(&[exporter.send(9)]).query_csv(QUERY).rows, ["1500", "3", "3", "3", "3"]);
}

#[test]
fn rows_are_not_exact_while_the_rate_is_unknown() {
    let dir = capture(&[Exporter::ipfix().record(256, &flow(5, &[])).send(9)]);
    assert_eq!(dir.query_csv(TOTAL).rows, ["5,lower_bound"]);
    assert_eq!(rows_with(&dir, "--flow-sampling 1", TOTAL), ["5,exact"]);

    let announced = Exporter::ipfix().rate(1).record(256, &flow(5, &[])).send(9);
    assert_eq!(capture(&[announced]).query_csv(TOTAL).rows, ["5,exact"]);
}

#[test]
fn a_rate_with_reversed_bytes_is_reported_and_raises_nothing() {
    let mut exporter = Exporter::ipfix();
    let reversed = number(SAMPLING_INTERVAL, 200u32.swap_bytes().into());
    let export = |second| {
        exporter.record(256, &flow(40, &[times(second - 1, second), vec![reversed.clone()]].concat())).send(second)
    };
    let dir = capture(&Vec::from_iter((1..=20).map(export)));
    let output = dir.run("run host_flood -r in --events events", &[]);
    assert!(output.stderr.contains("too high to be real; set the rate with --flow-sampling"), "{}", output.stderr);
    assert!(dir.json_lines("events").is_empty());
    assert_eq!(dir.query_csv(TOTAL).rows, ["800,lower_bound"]);
    assert_eq!(rows_with(&dir, "--flow-sampling 200", TOTAL), ["160000,estimated"]);
}
