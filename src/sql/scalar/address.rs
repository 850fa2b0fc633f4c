//! The functions of addresses and prefixes.

use std::net::IpAddr;
use std::sync::Arc;

use super::row_loops::{cells, to_word};
use super::{ScalarCall, ScalarFunction, scalar};
use crate::sql::lookup::{GeoIp, GeoIpField};
use crate::types::Type::{Address, Boolean, Integer, Prefix};
use crate::types::address::{self, bounds, split_prefix, to_ip, with_prefix};
use crate::types::{Column, ScalarRef};

/// `address IN prefix`, where the prefix is no constant.
pub const IS_WITHIN: ScalarFunction = scalar(&["is_within"], &[Address, Prefix], Boolean, |a, out| {
    to_word(a, out, |[address, prefix]| {
        let ((network, length), address) = (split_prefix(prefix)?, to_ip(address)?);
        Some(bounds(address, length).is_some_and(|(first, _)| first == network).into())
    })
});

/// `prefix IN prefix`.
pub const IS_SUBNET: ScalarFunction = scalar(&["is_subnet"], &[Prefix, Prefix], Boolean, |a, out| {
    to_word(a, out, |[inner, outer]| {
        let ((address, own_length), (network, length)) = (split_prefix(inner)?, split_prefix(outer)?);
        Some((own_length >= length && bounds(address, length).is_some_and(|(first, _)| first == network)).into())
    })
});

#[rustfmt::skip]
pub const ALL: &[ScalarFunction] = &[
    scalar(&["prefix"], &[Address, Integer, Integer], Prefix, enclosing)
        .doc("prefix(a, v4_bits [, v6_bits])", "The enclosing prefix; with one length, NULL for IPv6"),
    scalar(&["prefix"], &[Address, Integer], Prefix, enclosing),
    scalar(&["network"], &[Prefix], Address, network).doc("network(p)", "A prefix's first address"),
    scalar(&["masklen", "prefix_length"], &[Prefix], Integer, |a, out| to_word(a, out, |[p]| Some(split_prefix(p)?.1.into())))
        .doc("masklen(p)", "A prefix's length"),
    scalar(&["family"], &[Address], Integer, |a, out| to_word(a, out, |[a]| Some(if a.word().is_some() { 4 } else { 6 })))
        .doc("family(a)", "4 or 6"),
    scalar(&["is_private"], &[Address], Boolean, |a, out| to_word(a, out, |[a]| Some(is_private(to_ip(a)?).into())))
        .doc("is_private(a)", "Whether it is in 10/8, 172.16/12, 192.168/16 or fc00::/7"),
    scalar(&["is_multicast"], &[Address], Boolean, |a, out| to_word(a, out, |[a]| Some(to_ip(a)?.is_multicast().into())))
        .doc("is_multicast(a)", "Whether it is in 224/4 or ff00::/8"),
];

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_private(),
        IpAddr::V6(v6) => v6.is_unique_local(),
    }
}

fn enclosing(arguments: &[&Column], out: &mut Column) {
    let [addresses, lengths, ..] = arguments else { return };
    let of_ipv4 = |(&word, &length): (&i64, &i64)| {
        let prefix = || with_prefix(to_ip(ScalarRef::Word(word))?, length.try_into().ok()?, |prefix| prefix.word())?;
        prefix().map_or((0, false), |prefix| (prefix, true))
    };
    out.fill_masked(out.ty, addresses.words.iter().zip(&lengths.words).map(of_ipv4));
    out.take_nulls_of(addresses);
    out.take_nulls_of(lengths);
    addresses.each_long(|row| {
        let length = arguments.get(2).and_then(|lengths| lengths.cell(row).word()?.try_into().ok());
        let address = to_ip(addresses.cell(row)).zip(length);
        if address.and_then(|(address, length)| with_prefix(address, length, |prefix| out.set(row, prefix))).is_none() {
            out.set(row, ScalarRef::Null);
        }
    });
}

fn network(arguments: &[&Column], out: &mut Column) {
    for row in 0..arguments[0].len() {
        let first = split_prefix(arguments[0].cell(row)).map(|(first, _)| address::from_ip(first));
        out.push(first.as_ref().map_or(ScalarRef::Null, |first| first.cell()));
    }
}

/// Looks a fact about each address up in the user's databases.
pub fn geography(name: &str, fact: GeoIpField, databases: Arc<GeoIp>) -> ScalarCall {
    ScalarCall::new(name, move |arguments, out| {
        for row in 0..arguments[0].len() {
            let address = cells(arguments, row).and_then(|[address]| to_ip(address));
            out.push(address.map_or(ScalarRef::Null, |address| databases.look_up(fact, address)));
        }
    })
}
