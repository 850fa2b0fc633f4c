//! The rows of each stream. CONN is a stage of the plan, and TRAFFIC a union.

use crate::packet::schema::field;
use crate::packet::{CONN, EXPORTED_TRAFFIC, STREAMS, Source, Stream, TCP_AND_UDP, TRAFFIC};
use crate::sql::logical::{Branch, Feed, Graph, Owner, Relation, WindowAssigner};
use crate::sql::parser::{Diagnostic, Span};
use crate::sql::physical::{
    ColumnShape, ConnectionTracking, Expr, KeyShape, Operation, Origin, TRACKED, Temporal, connection_columns,
};
use crate::sql::scalar::ScalarCall;
use crate::types::time::SECOND;
use crate::types::{Type, hash};

pub struct Streams {
    connections: Relation,
}

/// The same number for both directions of a connection, which brings them to one shard.
fn either_way() -> Expr {
    let call = ScalarCall::new("either_way", |ends, out| {
        let of_end = |at: usize, row| hash::of_cell(ends[2 + at].words[row] as u64, ends[at].cell(row));
        out.words.extend((0..ends[0].len()).map(|row| of_end(0, row).wrapping_add(of_end(1, row)) as i64));
    });
    Expr::call(call, TRACKED[..4].iter().map(|&at| Expr::column(at, field::type_of(at))).collect(), Type::Integer)
}

impl Streams {
    /// The stage of the connections is dropped later, if nothing has read it.
    pub fn new(graph: &mut Graph, tracking: ConnectionTracking, span: Span) -> Result<Streams, Diagnostic> {
        let column = |at: usize| Expr::column(at, field::type_of(at));
        let mut packets = Relation::of_stream(&TCP_AND_UDP);
        let tracked = TRACKED.map(|at| packets.add_field(at, field::type_of(at)));
        let columns = [column(field::TIME), either_way()].into_iter().chain(tracked).collect();
        let seconds = Temporal::time(SECOND);
        let number = |name: &str, bits| ColumnShape::new(name.into(), KeyShape { ty: Type::Integer, bits });
        let shape = |field: &field::Field| ColumnShape {
            temporal: field.time_unit.map(|unit| {
                if unit == SECOND { seconds.clone() } else { Temporal::time(unit).held(&seconds, &seconds) }
            }),
            ..ColumnShape::new(field.name.into(), KeyShape { ty: field.ty, bits: field.bits })
        };
        let head = [ColumnShape { temporal: Some(seconds.clone()), ..number("second", 32) }, number("connection", 64)];
        let shapes = head.into_iter().chain(connection_columns().filter_map(field::get).map(shape)).collect();
        let (owner, feed) = (
            Owner { name: CONN, span, expire_ns: 0 },
            Feed { rows: &packets, columns, filing: WindowAssigner::NeverLate },
        );
        let stage = graph.add(owner, Operation::Connections(tracking), &[feed], shapes, seconds.clone())?;
        let names =
            STREAMS.iter().filter(|stream| stream.name == CONN).flat_map(|stream| Relation::of_stream(stream).names);
        let rows = stage.project(names.collect(), &Vec::from_iter(stage.columns().skip(2)));
        Ok(Streams { connections: Relation { is_windowed: false, ..rows } })
    }

    pub fn rows(&self, stream: &'static Stream) -> Relation {
        let mut rows = Relation::of_stream(stream);
        if stream.name == TRAFFIC {
            let branch = |origin: &'static Stream, like: &Stream| {
                let column = |at| {
                    if like.columns().any(|own| own == at) {
                        Expr::column(at, field::type_of(at))
                    } else {
                        Expr::null(field::type_of(at))
                    }
                };
                Branch {
                    origin: Origin::Packets(origin),
                    columns: stream.columns().map(column).collect(),
                    ..rows.branches[0].clone()
                }
            };
            let packets = STREAMS.iter().find(|own| own.layers == stream.layers).unwrap_or(stream);
            rows.branches = vec![branch(packets, packets), branch(&EXPORTED_TRAFFIC, Source::Flows.stream())];
        }
        if stream.name == CONN { self.connections.clone() } else { rows }
    }
}
