//! The relations for the built-in streams.
//!
//! Most streams come directly from the packet decoder. Two are derived here: CONN is the output of a stage that tracks
//! connections, and TRAFFIC is the union of IP packets and flow records.

use crate::packet::schema::field;
use crate::packet::{CONN, EXPORTED_TRAFFIC, STREAMS, Source, Stream, TCP_AND_UDP, TRAFFIC};
use crate::sql::logical::{Branch, EdgeSpec, PlanGraph, Relation, StageOwner, WindowAssigner};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{
    CONNECTION_INPUT_FIELDS, ColumnShape, ConnectionTracking, Expr, KeyShape, Operation, Origin, Temporal,
    connection_hash, connection_output_fields,
};
use crate::sql::scalar::ScalarCall;
use crate::types::Type;
use crate::types::time::SECOND;

/// The input and the output of the connection stage both start with two columns: the second and the connection's hash.
const CONNECTION_KEY_COLUMNS: usize = 2;

/// Provides the relation for each built-in stream.
pub struct StreamRelations {
    /// The rows of CONN.
    connections: Relation,
}

impl StreamRelations {
    /// Adds the connection-tracking stage to the graph. [`PlanGraph::prune`] removes it if no query reads CONN.
    pub fn new(graph: &mut PlanGraph, tracking: ConnectionTracking, span: Span) -> Result<StreamRelations, Diagnostic> {
        let mut packets = Relation::from_stream(&TCP_AND_UDP);
        let mut columns = vec![field_column(field::TIME), symmetric_connection_hash()];
        for index in CONNECTION_INPUT_FIELDS {
            columns.push(packets.add_packet_field(index, field::type_of(index)));
        }
        let input = EdgeSpec { rows: &packets, columns, assigner: WindowAssigner::ByPaneNeverLate };

        let seconds = Temporal::event_time(SECOND);
        let owner = StageOwner { query_name: CONN, span, expire_ns: 0, has_expire_option: false };
        let shapes = connection_stage_shapes(&seconds);
        let stage = graph.add_stage(owner, Operation::Connections(tracking), &[input], shapes, seconds)?;

        let conn_stream = STREAMS.iter().filter(|stream| stream.name == CONN);
        let schema = conn_stream.flat_map(|stream| Relation::from_stream(stream).schema).collect();
        let fields: Vec<Expr> = stage.columns().skip(CONNECTION_KEY_COLUMNS).collect();
        Ok(StreamRelations { connections: Relation { is_windowed: false, ..stage.project(schema, &fields) } })
    }

    pub fn relation(&self, stream: &'static Stream) -> Relation {
        match stream.name {
            CONN => self.connections.clone(),
            TRAFFIC => traffic_relation(stream),
            _ => Relation::from_stream(stream),
        }
    }
}

fn field_column(index: usize) -> Expr {
    Expr::column(index, field::type_of(index))
}

/// A hash of a packet's two endpoints that is the same in both directions, so that a connection stays on one shard.
fn symmetric_connection_hash() -> Expr {
    // The call's name is part of stage fingerprints and of `wireql explain`.
    let call = ScalarCall::new("either_way", |arguments, out| {
        let (addresses, ports) = arguments.split_at(2);
        let hash_of = |row: usize| {
            connection_hash([0, 1].map(|end| addresses[end].scalar(row)), [0, 1].map(|end| ports[end].words[row]))
        };
        out.words.extend((0..addresses[0].len()).map(hash_of));
    });
    let endpoints = [field::SOURCE_ADDRESS, field::DESTINATION_ADDRESS, field::SOURCE_PORT, field::DESTINATION_PORT];
    Expr::call(call, endpoints.map(field_column).into(), Type::Integer)
}

/// The output columns of the connection stage, which emits its rows at the end of each of `seconds`.
fn connection_stage_shapes(seconds: &Temporal) -> Vec<ColumnShape> {
    let integer_shape = |name: &str, bits| ColumnShape::new(name.into(), KeyShape { ty: Type::Integer, bits });
    let mut shapes = vec![
        ColumnShape { temporal: Some(seconds.clone()), ..integer_shape("second", 32) },
        integer_shape("connection", 64),
    ];
    for field in connection_output_fields().filter_map(field::get) {
        let temporal = field.time_unit_ns.map(|unit_ns| {
            // A time in a finer unit is also delayed to the end of its second.
            if unit_ns == SECOND {
                seconds.clone()
            } else {
                Temporal::event_time(unit_ns).held_by_stage(seconds, seconds)
            }
        });
        let shape = ColumnShape::new(field.name.into(), KeyShape { ty: field.ty, bits: field.usual_bits });
        shapes.push(ColumnShape { temporal, ..shape });
    }
    shapes
}

/// The union of IP packets and flow records. In each branch, a field that the source does not have is NULL.
fn traffic_relation(traffic: &'static Stream) -> Relation {
    let branch = |origin: &'static Stream, fields_from: &Stream| {
        let column = |index| {
            let has_field = fields_from.columns().any(|available| available == index);
            if has_field { field_column(index) } else { Expr::null(field::type_of(index)) }
        };
        let columns = traffic.columns().map(column).collect();
        Branch { origin: Origin::Stream(origin), filter: Vec::new(), columns, window_end: None }
    };
    let ip = STREAMS.iter().find(|stream| stream.layers == traffic.layers).unwrap_or(traffic);
    let branches = vec![branch(ip, ip), branch(&EXPORTED_TRAFFIC, Source::Flows.stream())];
    Relation { branches, ..Relation::from_stream(traffic) }
}
