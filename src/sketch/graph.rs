//! Synopses of an undirected graph: its connected components, and a spanner that approximates its distances.
//!
//! A vertex is the 64-bit hash of a value. Both synopses have the same encoding, in which the vertices are sorted, and are
//! referred to by their positions. The synopsis of the components has no edges.
//!
//! ```text
//! | 'G' | version 1 | 1 if it has edges | vertex count (u32) | component count (u32) |
//! | vertices (u64 each) | component of each vertex | size of each component | end of each vertex's neighbours | neighbours |
//! ```
//!
//! The numbers in the last four lists are `u32`s. All numbers are little-endian.

use crate::types::SeededHashMap;

const MAGIC: [u8; 2] = [b'G', 1];

/// The connected components of the edges so far, as a union-find structure. Its size does not depend on the number of edges.
#[derive(Default)]
pub struct Components {
    /// The root of a component is its smallest vertex, and is its own parent.
    parents: SeededHashMap<u64, u64>,
}

impl Components {
    /// Adds an edge, and returns whether it has joined two components.
    pub fn add_edge(&mut self, a: u64, b: u64) -> bool {
        let (a, b) = (self.find_and_shorten(a), self.find_and_shorten(b));
        if a != b {
            self.parents.insert(a.max(b), a.min(b));
        }
        a != b
    }

    /// Returns the root of a vertex, which is added if it is new. The path to the root is halved on the way.
    fn find_and_shorten(&mut self, mut vertex: u64) -> u64 {
        loop {
            let parent = *self.parents.entry(vertex).or_insert(vertex);
            let grandparent = if parent == vertex { parent } else { self.parents[&parent] };
            if grandparent == parent {
                return parent;
            }
            self.parents.insert(vertex, grandparent);
            vertex = grandparent;
        }
    }

    /// Returns one edge for each vertex. These edges have the same components as all the edges that were added.
    pub fn spanning_edges(&self) -> impl Iterator<Item = [u64; 2]> {
        self.parents.iter().map(|(&vertex, &parent)| [vertex, parent])
    }

    pub fn allocated_bytes(&self) -> usize {
        self.parents.capacity() * 20
    }

    pub fn synopsis(&self) -> Vec<u8> {
        self.encode(&self.sorted_vertices(), None)
    }

    fn sorted_vertices(&self) -> Vec<u64> {
        let mut vertices = Vec::from_iter(self.parents.keys().copied());
        vertices.sort_unstable();
        vertices
    }

    fn encode(&self, vertices: &[u64], neighbours: Option<&[Vec<u32>]>) -> Vec<u8> {
        // A parent is smaller than its children, so its component is known when they are reached.
        let (mut components, mut sizes): (Vec<u32>, Vec<u32>) = (Vec::new(), Vec::new());
        for vertex in vertices {
            let parent = position_of(vertices, self.parents[vertex]) as usize;
            let component = components.get(parent).copied().unwrap_or(sizes.len() as u32);
            sizes.resize(sizes.len().max(component as usize + 1), 0);
            sizes[component as usize] += 1;
            components.push(component);
        }

        let mut out = MAGIC.to_vec();
        out.push(neighbours.is_some().into());
        out.extend([vertices.len(), sizes.len()].iter().flat_map(|&count| (count as u32).to_le_bytes()));
        out.extend(vertices.iter().flat_map(|vertex| vertex.to_le_bytes()));
        let neighbours = neighbours.unwrap_or_default();
        let ends = neighbours.iter().scan(0, |end, list| {
            *end += list.len() as u32;
            Some(*end)
        });
        let numbers = components.into_iter().chain(sizes).chain(ends).chain(neighbours.iter().flatten().copied());
        out.extend(numbers.flat_map(u32::to_le_bytes));
        out
    }
}

fn position_of(vertices: &[u64], vertex: u64) -> u32 {
    vertices.partition_point(|&other| other < vertex) as u32
}

/// Returns the synopsis of a spanner, in which no distance is more than `stretch` times the distance in the whole graph.
///
/// This is the greedy construction of Althöfer and others: an edge is kept unless the kept edges already connect its ends
/// within `stretch` hops. The edges are sorted first, so that the result does not depend on their order of arrival.
pub fn spanner_synopsis(mut edges: Vec<[u64; 2]>, stretch: u32) -> Vec<u8> {
    edges.sort_unstable();
    let mut vertices = edges.as_flattened().to_vec();
    vertices.sort_unstable();
    vertices.dedup();

    let mut components = Components::default();
    let mut neighbours: Vec<Vec<u32>> = vec![Vec::new(); vertices.len()];
    for edge in edges {
        let [a, b] = edge.map(|vertex| position_of(&vertices, vertex));
        let neighbours_of = |vertex: u32| neighbours[vertex as usize].iter().copied();
        if components.add_edge(edge[0], edge[1]) || distance(neighbours_of, [a, b], stretch).is_none() {
            neighbours[a as usize].push(b);
            neighbours[b as usize].push(a);
        }
    }
    components.encode(&vertices, Some(&neighbours))
}

/// A breadth-first search that advances one hop at a time.
struct Search {
    visited: SeededHashMap<u32, ()>,
    /// The vertices that the latest hop has reached.
    frontier: Vec<u32>,
}

impl Search {
    fn new(start: u32) -> Search {
        Search { visited: SeededHashMap::from_iter([(start, ())]), frontier: vec![start] }
    }

    fn advance<N: Iterator<Item = u32>>(&mut self, neighbours_of: impl Fn(u32) -> N) {
        let reached = self.frontier.iter().flat_map(|&vertex| neighbours_of(vertex));
        self.frontier = reached.filter(|&vertex| self.visited.insert(vertex, ()).is_none()).collect();
    }
}

/// Returns the number of hops between two vertices, if it is at most `max_hops`.
///
/// The search runs from both ends, and always advances the end that has fewer edges to follow. A hub is therefore rarely
/// expanded.
fn distance<N: ExactSizeIterator<Item = u32>>(
    neighbours_of: impl Fn(u32) -> N,
    ends: [u32; 2],
    max_hops: u32,
) -> Option<u32> {
    let [mut near, mut far] = ends.map(Search::new);
    let cost = |search: &Search| search.frontier.iter().map(|&vertex| neighbours_of(vertex).len()).sum::<usize>();
    let mut hops = 0;
    while !near.frontier.iter().any(|vertex| far.visited.contains_key(vertex)) {
        if hops == max_hops || near.frontier.is_empty() {
            return None;
        }
        if cost(&far) < cost(&near) {
            std::mem::swap(&mut near, &mut far);
        }
        near.advance(&neighbours_of);
        hops += 1;
    }
    Some(hops)
}

type Number = [u8; 4];

/// Reads an encoded synopsis in place. The bytes may be damaged, so every position is checked.
pub struct GraphSynopsis<'a> {
    has_edges: bool,
    vertices: &'a [[u8; 8]],
    components: &'a [Number],
    sizes: &'a [Number],
    neighbour_ends: &'a [Number],
    neighbours: &'a [Number],
}

fn number_at(numbers: &[Number], position: u32) -> Option<u32> {
    numbers.get(position as usize).copied().map(u32::from_le_bytes)
}

impl<'a> GraphSynopsis<'a> {
    pub fn parse(encoded: &'a [u8]) -> Option<GraphSynopsis<'a>> {
        let (&has_edges, rest) = encoded.strip_prefix(&MAGIC)?.split_first()?;
        let (counts, rest) = rest.split_at_checked(8)?;
        let count = |position| number_at(counts.as_chunks().0, position).map(|count| count as usize);
        let (vertices, rest) = rest.split_at_checked(count(0)? * 8)?;
        let mut numbers = rest.as_chunks().0;
        Some(GraphSynopsis {
            has_edges: has_edges != 0,
            vertices: vertices.as_chunks().0,
            components: numbers.split_off(..count(0)?)?,
            sizes: numbers.split_off(..count(1)?)?,
            neighbour_ends: numbers.split_off(..if has_edges != 0 { count(0)? } else { 0 })?,
            neighbours: numbers,
        })
    }

    fn position(&self, vertex: u64) -> Option<u32> {
        self.vertices
            .binary_search_by_key(&vertex, |bytes| u64::from_le_bytes(*bytes))
            .ok()
            .map(|position| position as u32)
    }

    fn neighbours_of(&self, position: u32) -> impl ExactSizeIterator<Item = u32> + use<'a> {
        let [start, end] =
            [position.wrapping_sub(1), position].map(|position| number_at(self.neighbour_ends, position).unwrap_or(0));
        self.neighbours.get(start as usize..end as usize).unwrap_or_default().iter().copied().map(u32::from_le_bytes)
    }

    pub fn component_count(&self) -> u32 {
        self.sizes.len() as u32
    }

    pub fn largest_component_size(&self) -> Option<u32> {
        self.sizes.iter().copied().map(u32::from_le_bytes).max()
    }

    /// Returns the number of the component that has the vertex, counting from 0.
    pub fn component_of(&self, vertex: u64) -> Option<u32> {
        number_at(self.components, self.position(vertex)?)
    }

    pub fn component_size(&self, vertex: u64) -> Option<u32> {
        number_at(self.sizes, self.component_of(vertex)?)
    }

    pub fn edge_count(&self) -> Option<u32> {
        self.has_edges.then_some(self.neighbours.len() as u32 / 2)
    }

    /// Returns the number of hops between two vertices, if they are connected.
    pub fn hop_distance(&self, a: u64, b: u64) -> Option<u32> {
        if !self.has_edges || self.component_of(a)? != self.component_of(b)? {
            return None;
        }
        distance(|vertex| self.neighbours_of(vertex), [self.position(a)?, self.position(b)?], u32::MAX)
    }

    /// Returns the number of hops from a vertex to the furthest vertex of its component.
    pub fn eccentricity(&self, vertex: u64) -> Option<u32> {
        let mut search = Search::new(self.position(vertex).filter(|_| self.has_edges)?);
        (0..u32::MAX).find(|_| {
            search.advance(|vertex| self.neighbours_of(vertex));
            search.frontier.is_empty()
        })
    }
}
