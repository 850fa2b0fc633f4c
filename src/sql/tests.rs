//! Tests of the whole compiler: on text that is almost a valid query, on queries at its limits, and on fingerprints.

use proptest::prelude::*;
use proptest::sample::Index;

use super::compile::{CompileOptions, compile};
use super::parser::SourceText;

/// Compiles `text`, and returns the output of `wireql explain` or the rendered error.
fn explain(text: &str) -> Result<String, String> {
    let sources = [SourceText::new("test", "test", text)];
    compile(&sources, &CompileOptions::default())
        .map(|plan| plan.to_string())
        .map_err(|error| error.render(&sources, false))
}

/// Valid queries with a space between all tokens, so that a test can edit them one token at a time.
const VALID_QUERIES: &str = "PARAM p = 2 * 30 ; QUERY a : SELECT tb , srcIP , count ( * ) AS n , avg ( len / 2.5 ) FROM TCP
    WHERE srcIP NOT IN ( 10.0.0.0/8 , '::1' ) AND ttl BETWEEN 1 AND 9 GROUP BY time / $p AS tb , srcIP HAVING n > 1 ;
    ALERT b ( severity = info ) : SELECT x . * , y . n FROM a x JOIN a y ON x . tb = y . tb + 1 AND x . srcIP = y . srcIP
    ORDER BY 2 DESC LIMIT 3";
/// More tokens for the edits: extreme values, other types, and incomplete syntax.
const EXTRA_TOKENS: &str =
    "NULL 0 9223372036854775807 1e308 10s timestamp payload syn - ~ << % quality ( ) margin sum é \u{a0} ' \" /* \t";

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn randomly_edited_queries_compile_or_fail_with_a_located_error(
        edits in prop::collection::vec(any::<([Index; 2], u8)>(), 1..4),
    ) {
        let mut tokens: Vec<&str> = VALID_QUERIES.split(' ').collect();
        let vocabulary: Vec<&str> = VALID_QUERIES.split(' ').chain(EXTRA_TOKENS.split(' ')).collect();
        for ([position, choice], edit_kind) in edits {
            let position = position.index(tokens.len());
            let new_token = vocabulary[choice.index(vocabulary.len())];
            match edit_kind % 4 {
                0 => {
                    tokens.remove(position);
                }
                1 => tokens.insert(position, new_token),
                _ => tokens[position] = new_token,
            }
        }
        match explain(&tokens.join(" ")) {
            Ok(plan) => prop_assert!(plan.starts_with("Partition key: ")),
            Err(error) => prop_assert!(error.starts_with("error: ") && error.contains("--> test:"), "{error}"),
        }
    }
}

#[test]
fn the_unedited_queries_compile() {
    assert!(explain(VALID_QUERIES).unwrap().contains("self-join"));
}

fn select_from_ip(select_list: String) -> String {
    format!("SELECT {select_list} FROM IP")
}

/// A chain of 100 queries, each of which computes `expr` from the column `x` of the previous query.
fn chain_of_queries(expr: &str) -> String {
    let mut text = "QUERY q0: SELECT len AS x FROM IP;".to_owned();
    for n in 1..100 {
        text += &format!("QUERY q{n}: SELECT {expr} AS x FROM q{};", n - 1);
    }
    text
}

#[test]
fn queries_that_would_exhaust_the_stack_or_the_memory_are_rejected() {
    for (text, expected_error) in [
        (select_from_ip("(".repeat(100_000)), "nests more than 200 deep"),
        (select_from_ip("NOT ".repeat(100_000)), "nests more than 200 deep"),
        (select_from_ip("len + ".repeat(100_000) + "1"), "nests more than 200 deep"),
        (select_from_ip("*, ".repeat(30) + "1"), "at most 1024 columns"),
        (chain_of_queries("x + x"), "too large once its aliases are expanded"),
        (chain_of_queries("~~~~~~~~x"), "too large once its aliases are expanded"),
        ("SELECT len FROM IP;".repeat(2049), "at most 2048 queries"),
    ] {
        assert!(explain(&text).is_err_and(|error| error.contains(expected_error)), "{}", &text[..60]);
    }
}

#[test]
fn long_in_lists_and_or_chains_do_not_count_as_nesting() {
    let addresses: Vec<String> = (0..50_000).map(|n| format!("10.0.{}.{}", n / 256, n % 256)).collect();
    assert!(explain(&select_from_ip(format!("srcIP IN ({})", addresses.join(",")))).is_ok());
    assert!(explain(&select_from_ip(format!("srcIP = {}", addresses[..3000].join(" OR srcIP = ")))).is_ok());
}

/// The line of `wireql explain` that shows the fingerprint of the last stage.
fn fingerprint_line(text: &str) -> String {
    explain(text).unwrap().lines().rfind(|line| line.contains("state")).unwrap().to_owned()
}

#[test]
fn a_fingerprint_depends_on_the_computation_and_not_on_names() {
    let original = fingerprint_line("SELECT tb, count(*) FROM TCP GROUP BY time/60 AS tb, srcIP");
    let equivalent = fingerprint_line(
        "QUERY s: SELECT time AS t, sourceIP AS who FROM tcp; SELECT count(*) AS n FROM s GROUP BY t/(2*30), who",
    );
    assert_eq!(original, equivalent);
    assert_ne!(original, fingerprint_line("SELECT tb, count(*) FROM UDP GROUP BY time/60 AS tb, srcIP"));
    assert_ne!(original, fingerprint_line("SELECT tb, count(*) FROM TCP WHERE syn GROUP BY time/60 AS tb, srcIP"));

    // A newline is printed as `\x0a`, so these two different strings look the same in a plan.
    let for_qname = |name: &str| fingerprint_line(&format!("SELECT count(*) FROM DNS WHERE qname = '{name}'"));
    assert_ne!(for_qname("a\nb"), for_qname(r"a\x0ab"));
}
