//! The aggregates `components` and `spanner`, and the functions that read their synopses.

use super::{Extensions, RegistrationError};
use crate::extension::{Aggregate, Arguments, DataType, InvalidState, Signature, Value};
use crate::sketch::{Components, GraphSynopsis, spanner_synopsis};
use crate::types::SeededHashMap;

const MAX_STRETCH: i64 = 15;

/// Computes a number from a synopsis and the arguments of a call.
type Reader = fn(&GraphSynopsis, Arguments) -> Option<u32>;

/// The name, the vertex parameters, the description and the implementation of each function that reads a synopsis.
const READERS: [(&str, &[&str], &str, Reader); 7] = [
    ("component_count", &[], "Number of connected components in the graph g", |graph, _| Some(graph.component_count())),
    ("largest_component", &[], "Number of vertices in the largest component of g", |graph, _| {
        graph.largest_component_size()
    }),
    (
        "component_of",
        &["v"],
        "A number that identifies the component of g that has the vertex v",
        |graph, arguments| graph.component_of(arguments.hash(1)),
    ),
    ("component_size", &["v"], "Number of vertices in the component of g that has the vertex v", |graph, arguments| {
        graph.component_size(arguments.hash(1))
    }),
    ("edge_count", &[], "Number of edges that the spanner g has kept", |graph, _| graph.edge_count()),
    (
        "hop_distance",
        &["a", "b"],
        "Hops from a to b in the spanner g, or NULL if they are not connected",
        |graph, arguments| graph.hop_distance(arguments.hash(1), arguments.hash(2)),
    ),
    (
        "eccentricity",
        &["v"],
        "Hops in the spanner g from v to the furthest vertex that it can reach",
        |graph, arguments| graph.eccentricity(arguments.hash(1)),
    ),
];

pub fn register(extensions: &mut Extensions) -> Result<(), RegistrationError> {
    let over_edges = |name| Signature::new(name, DataType::Binary).any_parameter("a").any_parameter("b");
    extensions.add_aggregate(
        over_edges("components")
            .description("The connected components of the graph that has an edge between each a and b"),
        ConnectedComponents,
    )?;
    extensions.add_aggregate(
        over_edges("spanner").constant("k", 1..=MAX_STRETCH).description(
            "The same components, with enough edges that no distance is more than k times the true distance",
        ),
        Spanner,
    )?;

    for (name, vertices, description, read) in READERS {
        let signature =
            Signature::new(name, DataType::Integer).parameter("g", DataType::Binary).description(description);
        let signature = vertices.iter().fold(signature, |signature, vertex| signature.any_parameter(vertex));
        extensions.add_function(signature, move |arguments| {
            let number = GraphSynopsis::parse(arguments.bytes(0)).and_then(|graph| read(&graph, arguments));
            number.map_or(Value::Null, |number| Value::Integer(number.into()))
        })?;
    }
    Ok(())
}

fn save_edges(edges: impl Iterator<Item = [u64; 2]>, out: &mut Vec<u8>) {
    out.extend(edges.flatten().flat_map(u64::to_le_bytes));
}

fn read_edges(saved: &[u8]) -> Result<impl Iterator<Item = [u64; 2]>, InvalidState> {
    let (vertices, []) = saved.as_chunks::<8>() else { return Err(InvalidState) };
    let (edges, []) = vertices.as_chunks::<2>() else { return Err(InvalidState) };
    Ok(edges.iter().map(|edge| edge.map(u64::from_le_bytes)))
}

struct ConnectedComponents;

impl Aggregate for ConnectedComponents {
    type State = Components;
    const STATE_VERSION: u32 = 1;

    fn update(&self, components: &mut Components, arguments: Arguments, _weight: u64) {
        components.add_edge(arguments.hash(0), arguments.hash(1));
    }

    fn save(&self, components: &Components, out: &mut Vec<u8>) {
        save_edges(components.spanning_edges(), out);
    }

    fn merge(&self, components: &mut Components, saved: &[u8]) -> Result<(), InvalidState> {
        for [a, b] in read_edges(saved)? {
            components.add_edge(a, b);
        }
        Ok(())
    }

    fn finish(&self, components: &Components) -> Value<'static> {
        Value::Binary(components.synopsis().into())
    }

    fn heap_bytes(components: &Components) -> usize {
        components.allocated_bytes()
    }
}

struct Spanner;

/// A spanner of partial spanners would multiply their stretches, so the state keeps every distinct edge.
#[derive(Default)]
struct SpannerState {
    stretch: u8,
    /// Each edge has its smaller vertex first.
    edges: SeededHashMap<[u64; 2], ()>,
}

impl Aggregate for Spanner {
    type State = SpannerState;
    const STATE_VERSION: u32 = 1;

    fn update(&self, state: &mut SpannerState, arguments: Arguments, _weight: u64) {
        let (a, b) = (arguments.hash(0), arguments.hash(1));
        state.stretch = arguments.integer(2) as u8;
        state.edges.insert([a.min(b), a.max(b)], ());
    }

    fn save(&self, state: &SpannerState, out: &mut Vec<u8>) {
        out.push(state.stretch);
        save_edges(state.edges.keys().copied(), out);
    }

    fn merge(&self, state: &mut SpannerState, saved: &[u8]) -> Result<(), InvalidState> {
        let (&stretch, edges) = saved.split_first().ok_or(InvalidState)?;
        state.stretch = stretch;
        state.edges.extend(read_edges(edges)?.map(|edge| (edge, ())));
        Ok(())
    }

    fn finish(&self, state: &SpannerState) -> Value<'static> {
        Value::Binary(spanner_synopsis(state.edges.keys().copied().collect(), state.stretch.into()).into())
    }

    fn heap_bytes(state: &SpannerState) -> usize {
        state.edges.capacity() * 20
    }
}
