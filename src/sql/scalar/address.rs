//! The functions of IP addresses and prefixes.
//!
//! A column stores an IPv4 address or prefix inline in its word, and an IPv6 address or prefix as bytes in its heap.

use std::net::IpAddr;
use std::sync::Arc;

use super::function::{ScalarCall, ScalarFunction, overload};
use super::row_loops::{map_to_word, non_null_values};
use crate::sql::lookup::{GeoIp, GeoIpField};
use crate::types::Type::{Address, Boolean, Integer, Prefix};
use crate::types::address::{self, prefix_bounds, split_prefix, to_ip, with_prefix};
use crate::types::{Column, ScalarRef};

pub const FUNCTIONS: &[ScalarFunction] = &[
    overload(&["prefix"], &[Address, Integer, Integer], Prefix, enclosing_prefix).with_doc(
        "prefix(a, v4_bits [, v6_bits])",
        "Prefix of the given length that contains the address. NULL for an IPv6 address if v6_bits is omitted",
    ),
    overload(&["prefix"], &[Address, Integer], Prefix, enclosing_prefix),
    overload(&["network"], &[Prefix], Address, network_address).with_doc("network(p)", "First address of the prefix"),
    overload(&["masklen", "prefix_length"], &[Prefix], Integer, |args, out| {
        map_to_word(args, out, |[prefix]| split_prefix(prefix).map(|(_, length)| length.into()))
    })
    .with_doc("masklen(p)", "Length of the prefix in bits, such as 24 for 192.0.2.0/24"),
    overload(&["family"], &[Address], Integer, |args, out| {
        map_to_word(args, out, |[address]| Some(if address.as_word().is_some() { 4 } else { 6 }))
    })
    .with_doc("family(a)", "4 for an IPv4 address, or 6 for an IPv6 address"),
    overload(&["is_private"], &[Address], Boolean, |args, out| {
        map_to_word(args, out, |[address]| Some(is_private(to_ip(address)?).into()))
    })
    .with_doc("is_private(a)", "True if the address is in 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16 or fc00::/7"),
    overload(&["is_multicast"], &[Address], Boolean, |args, out| {
        map_to_word(args, out, |[address]| Some(to_ip(address)?.is_multicast().into()))
    })
    .with_doc("is_multicast(a)", "True if the address is in 224.0.0.0/4 or ff00::/8"),
];

/// Implements `address IN prefix` for a prefix that is not a constant. A query cannot call the function by name.
pub const IS_WITHIN: ScalarFunction = overload(&["is_within"], &[Address, Prefix], Boolean, |args, out| {
    map_to_word(args, out, |[address, prefix]| {
        let (network, length) = split_prefix(prefix)?;
        Some(prefix_contains(network, length, to_ip(address)?).into())
    })
});

/// Implements `prefix IN prefix`. A query cannot call the function by name.
pub const IS_SUBNET: ScalarFunction = overload(&["is_subnet"], &[Prefix, Prefix], Boolean, |args, out| {
    map_to_word(args, out, |[inner, outer]| {
        let (inner_network, inner_length) = split_prefix(inner)?;
        let (outer_network, outer_length) = split_prefix(outer)?;
        Some((inner_length >= outer_length && prefix_contains(outer_network, outer_length, inner_network)).into())
    })
});

/// A call that looks up `field` for each address in the `--geoip` databases.
pub fn geoip_lookup(name: &str, field: GeoIpField, databases: Arc<GeoIp>) -> ScalarCall {
    ScalarCall::new(name, move |args, out| {
        for row in 0..args[0].len() {
            let address = non_null_values(args, row).and_then(|[address]| to_ip(address));
            out.push(address.map_or(ScalarRef::Null, |address| databases.lookup(field, address)));
        }
    })
}

/// Whether `address` is in the prefix `network/length`.
#[inline]
fn prefix_contains(network: IpAddr, length: u8, address: IpAddr) -> bool {
    prefix_bounds(address, length).is_some_and(|(first, _)| first == network)
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_private(),
        IpAddr::V6(v6) => v6.is_unique_local(),
    }
}

/// The kernel of `prefix(address, v4_bits [, v6_bits])`. A length that is out of range returns NULL.
///
/// For speed, a first pass treats every row as IPv4. A second pass then overwrites the IPv6 rows.
fn enclosing_prefix(args: &[&Column], out: &mut Column) {
    let [addresses, v4_lengths, ..] = args else { return };
    let v6_lengths = args.get(2);

    let ipv4_results = addresses
        .words
        .iter()
        .zip(&v4_lengths.words)
        .map(|(&address, &length)| ipv4_prefix_word(address, length).map_or((0, false), |prefix| (prefix, true)));
    out.fill_masked(out.ty, ipv4_results);
    out.propagate_nulls_from(addresses);
    out.propagate_nulls_from(v4_lengths);

    addresses.for_each_heap_row(|row| {
        let length = v6_lengths.and_then(|lengths| lengths.scalar(row).as_word()?.try_into().ok());
        let stored = match (to_ip(addresses.scalar(row)), length) {
            (Some(address), Some(length)) => with_prefix(address, length, |prefix| out.set(row, prefix)),
            _ => None,
        };
        if stored.is_none() {
            out.set(row, ScalarRef::Null);
        }
    });
}

/// The word of the prefix that has `length` bits and contains an IPv4 address.
#[inline]
fn ipv4_prefix_word(address_word: i64, length: i64) -> Option<i64> {
    with_prefix(to_ip(ScalarRef::Inline(address_word))?, length.try_into().ok()?, |prefix| prefix.as_word())?
}

/// The kernel of `network(prefix)`.
fn network_address(args: &[&Column], out: &mut Column) {
    let prefixes = args[0];
    for row in 0..prefixes.len() {
        match split_prefix(prefixes.scalar(row)) {
            Some((network, _)) => out.push(address::from_ip(network).as_scalar()),
            None => out.push(ScalarRef::Null),
        }
    }
}
