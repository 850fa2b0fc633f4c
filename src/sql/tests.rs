//! The compiler on text that is nearly a query, and on queries at its limits.

use proptest::prelude::*;

use super::compile::{CompileOptions, compile};
use super::parser::SourceText;

/// The plan in words, or the error.
fn explain(text: &str) -> Result<String, String> {
    let sources = [SourceText { origin: "test".into(), stem: "test".into(), text: text.into() }];
    compile(&sources, &CompileOptions::default())
        .map(|plan| plan.to_string())
        .map_err(|error| error.render(&sources, false))
}

const QUERIES: &str = "PARAM p = 2 * 30 ; QUERY a : SELECT tb , srcIP , count ( * ) AS n , avg ( len / 2.5 ) FROM TCP
    WHERE srcIP NOT IN ( 10.0.0.0/8 , '::1' ) AND ttl BETWEEN 1 AND 9 GROUP BY time / $p AS tb , srcIP HAVING n > 1 ;
    ALERT b ( severity = info ) : SELECT x . * , y . n FROM a x JOIN a y ON x . tb = y . tb + 1 AND x . srcIP = y . srcIP
    ORDER BY 2 DESC LIMIT 3";
const STRANGERS: &str =
    "NULL 0 9223372036854775807 1e308 10s timestamp payload syn - ~ << % quality ( ) margin sum é \u{a0} ' \" /* \t";

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn any_text_gives_a_plan_or_an_error(changes in prop::collection::vec(any::<([prop::sample::Index; 2], u8)>(), 1..4)) {
        let mut words: Vec<&str> = QUERIES.split(' ').collect();
        let choices: Vec<&str> = QUERIES.split(' ').chain(STRANGERS.split(' ')).collect();
        for ([place, choice], how) in changes {
            let at = place.index(words.len());
            match how % 4 {
                0 => drop(words.remove(at)),
                1 => words.insert(at, choice.get::<&str>(&choices)),
                _ => words[at] = choice.get::<&str>(&choices),
            }
        }
        match explain(&words.join(" ")) {
            Ok(plan) => prop_assert!(plan.starts_with("Partition key: ")),
            Err(error) => prop_assert!(error.starts_with("error: ") && error.contains("--> test:"), "{error}"),
        }
    }
}

#[test]
fn the_unchanged_text_is_right() {
    assert!(explain(QUERIES).unwrap().contains("self-join"));
}

#[test]
fn what_would_exhaust_the_stack_or_the_memory_is_refused() {
    let select = |expr: String| format!("SELECT {expr} FROM IP");
    let chain = |step: &str| {
        (1..100).fold("QUERY q0: SELECT len AS x FROM IP;".to_owned(), |text, n| {
            text + &format!("QUERY q{n}: SELECT {step} AS x FROM q{};", n - 1)
        })
    };
    for (text, refusal) in [
        (select("(".repeat(100_000)), "nests more than 200 deep"),
        (select("NOT ".repeat(100_000)), "nests more than 200 deep"),
        (select("len + ".repeat(100_000) + "1"), "nests more than 200 deep"),
        (select("*, ".repeat(30) + "1"), "at most 1024 columns"),
        (chain("x + x"), "too large once the names in it are written out"),
        (chain("~~~~~~~~x"), "too large once the names in it are written out"),
        ("SELECT len FROM IP;".repeat(2049), "at most 2048 queries"),
    ] {
        assert!(explain(&text).is_err_and(|error| error.contains(refusal)), "{}", &text[..60]);
    }
    // Long lists are no deeper for their length.
    let addresses: Vec<String> = (0..50_000).map(|n| format!("10.0.{}.{}", n / 256, n % 256)).collect();
    assert!(explain(&select(format!("srcIP IN ({})", addresses.join(",")))).is_ok());
    assert!(explain(&select(format!("srcIP = {}", addresses[..3000].join(" OR srcIP = ")))).is_ok());
}

#[test]
fn a_fingerprint_follows_the_meaning_and_not_the_names() {
    let state = |text: &str| explain(text).unwrap().lines().rfind(|line| line.contains("state")).unwrap().to_owned();
    let plain = state("SELECT tb, count(*) FROM TCP GROUP BY time/60 AS tb, srcIP");
    assert_eq!(
        plain,
        state(
            "QUERY s: SELECT time AS t, sourceIP AS who FROM tcp; SELECT count(*) AS n FROM s GROUP BY t/(2*30), who"
        )
    );
    assert_ne!(plain, state("SELECT tb, count(*) FROM UDP GROUP BY time/60 AS tb, srcIP"));
    assert_ne!(plain, state("SELECT tb, count(*) FROM TCP WHERE syn GROUP BY time/60 AS tb, srcIP"));
    // These two names are shown alike.
    let of_name = |name: &str| state(&format!("SELECT count(*) FROM DNS WHERE qname = '{name}'"));
    assert_ne!(of_name("a\nb"), of_name(r"a\x0ab"));
}
