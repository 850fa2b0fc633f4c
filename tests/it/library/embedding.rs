//! Tests `Compiler` and `Engine`.

use std::time::Duration;

use wireql::{Compiler, DataType, Engine, InputError, Quality, Queries, Row, Value};
use wireql_traffic::packets::{Packet, SECOND, START, heavy_flow_traffic, host, host6, pcap};

use crate::support::command::TestDir;
use crate::support::library::{lines, run_packets};

fn compile_over_events(text: &str) -> Queries {
    Compiler::new().input("events", &[("n", DataType::Integer)]).lateness(Duration::ZERO).compile(text).unwrap()
}

#[test]
fn the_engine_gives_the_rows_of_the_command() {
    let packets = heavy_flow_traffic();
    let dir = TestDir::with_file("in", pcap(&packets));
    for query in [
        "SELECT tb, srcIP, count(*), sum(len), count(DISTINCT destIP) FROM IP GROUP BY time/60 AS tb, srcIP",
        "SELECT time_ns, destIP FROM UDP WHERE ttl = 1",
        "SELECT t, outcome, count(*) FROM CONN GROUP BY time/3 AS t, outcome",
        "SELECT a.time, count(*) FROM UDP a JOIN TCP b ON a.srcIP = b.srcIP AND a.time = b.time GROUP BY a.time",
    ] {
        let rows = lines(&run_packets(&Compiler::new().compile(query).unwrap(), &packets));
        assert!(rows.len() > 20, "{query}");
        assert!(rows == dir.query_csv(query).rows, "{query}");
    }
}

#[test]
fn values_of_every_type_pass_through_unchanged() {
    let values = [
        (DataType::Boolean, Value::Boolean(true)),
        (DataType::Integer, Value::Integer(-7)),
        (DataType::Float, Value::Float(0.25)),
        (DataType::String, Value::String(b"a\n\xff"[..].into())),
        (DataType::Address, Value::Address(host(1))),
        (DataType::Address, Value::Address(host6(1))),
        (DataType::Prefix, Value::Prefix(host(256), 24)),
        (DataType::Timestamp, Value::Timestamp(START)),
        (DataType::Duration, Value::Duration(5)),
        (DataType::Binary, Value::Binary(vec![0, 1].into())),
    ];
    for (ty, value) in values {
        let queries = Compiler::new().input("events", &[("x", ty)]).compile("SELECT x FROM events").unwrap();
        let mut engine = Engine::new(&queries);
        engine.push_row("events", START, std::slice::from_ref(&value)).unwrap();
        engine.push_row("events", START + 1, &[Value::Null]).unwrap();
        let rows = engine.finish();
        assert_eq!(rows[0].columns(), [("x".to_owned(), ty)]);
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get("X").unwrap())), [&value, &Value::Null]);
    }
}

#[test]
fn advancing_the_time_closes_windows_and_later_rows_for_them_are_counted() {
    let queries = compile_over_events("SELECT time/10 AS t, sum(n) FROM events GROUP BY t");
    let (mut engine, mut other) = (Engine::new(&queries), Engine::new(&queries));
    engine.push_row("events", 3 * SECOND, &[Value::Integer(5)]).unwrap();
    engine.advance_to(10 * SECOND - 1).unwrap();
    assert_eq!(engine.take_rows(), []);
    engine.advance_to(10 * SECOND).unwrap();
    let rows = engine.take_rows();
    assert_eq!((lines(&rows), rows[0].quality()), (vec!["0,5".to_owned()], Quality::Exact));

    engine.push_row("events", 9 * SECOND, &[Value::Integer(1)]).unwrap();
    assert_eq!(engine.finish(), []);
    assert_eq!(engine.statistics().late, 1);

    // Engines of the same queries share no clock.
    other.push_row("events", 9 * SECOND, &[Value::Integer(1)]).unwrap();
    assert_eq!(lines(&other.finish()), ["0,1"]);
}

#[test]
fn refused_input_has_a_typed_error_and_changes_nothing() {
    let queries = compile_over_events("SELECT count(*) FROM events");
    let mut engine = Engine::new(&queries);
    let one = [Value::Integer(1)];
    assert_eq!(engine.push_row("other", 0, &one), Err(InputError::UnknownInput("other".into())));
    assert_eq!(engine.push_row("events", 0, &[]), Err(InputError::WrongValueCount { expected: 1, found: 0 }));
    assert_eq!(
        engine.push_row("events", 0, &["1".into()]),
        Err(InputError::WrongType { column: "n".into(), expected: DataType::Integer })
    );
    assert_eq!(engine.push_row("events", -1, &one), Err(InputError::TimeOutOfRange(-1)));
    assert_eq!(engine.advance_to(i64::MAX), Err(InputError::TimeOutOfRange(i64::MAX)));
    assert_eq!(engine.push_frame(0, &[], usize::MAX), Err(InputError::FrameTooLong(usize::MAX)));
    engine.push_frame(0, &[1, 2, 3], 3).unwrap();
    engine.push_row("events", 0, &one).unwrap();
    assert_eq!(lines(&engine.finish()), ["1"]);
    assert_eq!(engine.statistics().undecoded_frames, 1);
    assert_eq!(engine.push_row("events", 0, &one), Err(InputError::Finished));
}

#[test]
fn a_compile_error_points_to_its_cause() {
    let text = "SELECT srcIP, lenght FROM IP";
    let error = Compiler::new().compile(text).unwrap_err();
    assert_eq!(&text[error.span().unwrap()], "lenght");
    assert!(error.message().contains("lenght") && error.to_string().contains(text), "{error}");
    assert!(Compiler::new().link_type(9999).compile(text).unwrap_err().message().contains("link type 9999"));
}

#[test]
fn the_memory_limit_evicts_groups_and_marks_the_rows() {
    let packets = Vec::from_iter((0..200_000).map(|n| Packet::tcp(START + i64::from(n), host(n), host(1))));
    let query = "SELECT tb, srcIP, count(*) FROM IP GROUP BY time/60 AS tb, srcIP";
    let run = |bytes| run_packets(&Compiler::new().memory_limit(bytes).compile(query).unwrap(), &packets);
    let summary = |rows: Vec<Row>| (rows.len() == packets.len(), rows[0].quality());
    assert_eq!(summary(run(1 << 30)), (true, Quality::Exact));
    assert_eq!(summary(run(1 << 20)), (false, Quality::Estimated));
}
