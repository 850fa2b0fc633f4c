//! Tests the rules for registered functions, aggregates and streams.

use wireql::{
    Arguments, Compiler, DataType, DecodeError, Engine, Extensions, FixedAggregate, Packet, RegistrationError,
    RowWriter, Selection, Signature, StreamDecoder, StreamSchema, Transport, Value,
};
use wireql_traffic::packets::{SECOND, START, heavy_flow_traffic, host};
use wireql_traffic::payloads::udp_packet;

use crate::support::library::{lines, run_packets};

fn signature(name: &'static str) -> Signature {
    Signature::new(name, DataType::Integer).parameter("x", DataType::Integer)
}

fn run(extensions: &Extensions, query: &str) -> Vec<String> {
    lines(&run_packets(&Compiler::new().extensions(extensions).compile(query).unwrap(), &heavy_flow_traffic()))
}

struct Sum;

impl FixedAggregate<1> for Sum {
    const STATE_VERSION: u32 = 1;

    fn update(&self, [sum]: &mut [i64; 1], arguments: Arguments, _weight: u64) {
        *sum += arguments.integer(0);
    }

    fn merge(&self, [sum]: &mut [i64; 1], [other]: [i64; 1]) {
        *sum += other;
    }

    fn finish(&self, [sum]: [i64; 1]) -> Value<'static> {
        Value::Integer(sum)
    }
}

/// Joins the payloads of a sender's datagrams until one ends with a full stop.
struct Sentences;

impl StreamDecoder for Sentences {
    type State = Vec<u8>;

    fn select(&self, _: &Packet) -> Selection {
        Selection::Message(0)
    }

    fn decode(&self, text: &mut Vec<u8>, packet: &Packet, rows: &mut RowWriter) -> Result<(), DecodeError> {
        text.extend(packet.payload);
        if !text.ends_with(b".") {
            return Ok(());
        }
        let sentence = std::mem::take(text);
        rows.push(|field| {
            assert_eq!(field, "text", "no query reads this field");
            Value::String(sentence[..].into())
        })
    }

    fn is_pending(text: &Vec<u8>) -> bool {
        !text.is_empty()
    }
}

#[test]
fn invalid_registrations_have_typed_errors() {
    let mut extensions = Extensions::new();
    let mut add = |signature| extensions.add_function(signature, |_| Value::Null);
    assert_eq!(add(signature("f")), Ok(()));
    assert_eq!(add(signature("F")), Err(RegistrationError::DuplicateName("F".into())));
    assert_eq!(add(signature("1f")), Err(RegistrationError::InvalidName("1f".into())));
    assert_eq!(add(Signature::new("g", DataType::Float)), Err(RegistrationError::NoParameters("g".into())));
    let schema = StreamSchema::new("S", Transport::Udp).field("srcIP", DataType::String, "");
    assert_eq!(extensions.add_stream(schema, Sentences), Err(RegistrationError::DuplicateName("srcIP".into())));
}

#[test]
fn calls_are_type_checked_and_a_wrong_result_is_null() {
    let mut extensions = Extensions::new();
    extensions.add_function(signature("liar"), |_| "text".into()).unwrap();
    extensions.add_function(signature("shift").constant("bits", 0..=8), |_| Value::Null).unwrap();
    assert_eq!(run(&extensions, "SELECT count(liar(len)) FROM IP"), ["0"]);
    for call in ["liar(srcIP)", "liar()", "liar(1, 2)", "shift(len, ttl)", "shift(len, 9)"] {
        let error = Compiler::new().extensions(&extensions).compile(&format!("SELECT {call} FROM IP")).unwrap_err();
        assert!(error.span().is_some() && !error.message().contains("unknown"), "{call}: {error}");
    }
    assert!(Compiler::new().compile("SELECT liar(len) FROM IP").is_err());
}

#[test]
fn a_registration_replaces_a_built_in_function_of_the_same_name() {
    let mut extensions = Extensions::new();
    extensions.add_function(signature("abs"), |_| Value::Integer(7)).unwrap();
    assert_eq!(run(&extensions, "SELECT max(abs(len)) FROM IP"), ["7"]);
}

#[test]
fn a_registered_aggregate_works_wherever_a_built_in_does() {
    let mut extensions = Extensions::new();
    extensions.add_fixed_aggregate(signature("total"), Sum).unwrap();
    for query in [
        "SELECT t, srcIP, F(len) FROM IP GROUP BY tumble(1m) AS t, srcIP",
        "SELECT t, F(len) FILTER (WHERE ttl = 64), F(destPort) FROM IP GROUP BY hop(30s, 10s) AS t",
        "SELECT t, srcIP, F(len) FROM IP GROUP BY session(2s) AS t, srcIP",
        "SELECT t, running(F(len)) FROM IP GROUP BY tumble(10s) AS t",
        "SELECT time, F(len) OVER (PARTITION BY srcIP ORDER BY timestamp ROWS 3 PRECEDING) FROM UDP",
        "SELECT t, srcIP, F$(len) FROM IP GROUP BY tumble(1m) AS t, srcIP SUPERGROUP t",
    ] {
        let [rows, expected] = ["total", "sum"]
            .map(|name| run(&extensions, &query.replace("F(", &format!("{name}(")).replace("F$", &format!("{name}$"))));
        assert!(rows.len() > 20 && rows == expected, "{query}");
    }
}

#[test]
fn a_decoder_keeps_a_state_for_each_sender_and_an_unfinished_message_is_counted() {
    let schema = StreamSchema::new("SENTENCES", Transport::Udp).field("unused", DataType::Float, "").field(
        "text",
        DataType::String,
        "",
    );
    let mut extensions = Extensions::new();
    extensions.add_stream(schema, Sentences).unwrap();
    let queries = Compiler::new().extensions(&extensions).compile("SELECT srcIP, text FROM SENTENCES").unwrap();
    let mut engine = Engine::new(&queries);
    for (second, source, text) in [(0, 1, "a"), (1, 2, "x"), (25, 1, "b"), (50, 1, "."), (51, 1, "c."), (190, 2, "y.")]
    {
        let frame = udp_packet(host(source), host(9), (1000, 2000), text.into()).frame();
        engine.push_frame(START + second * SECOND, &frame, frame.len()).unwrap();
    }
    assert_eq!(lines(&engine.finish()), ["127.0.0.1,ab.", "127.0.0.1,c.", "127.0.0.2,y."]);
    assert_eq!(engine.statistics().skipped_messages, 1);
}
