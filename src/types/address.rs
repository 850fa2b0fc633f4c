//! Addresses and prefixes as values.
//!
//! An IPv4 address is a word, and an IPv6 address 16 long bytes. A prefix is its address followed
//! by one byte of length.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::column::Column;
use super::value::{ScalarRef, Type, Value};

pub const IPV6_BYTES: usize = 16;

pub fn from_ip(address: IpAddr) -> Value {
    match address {
        IpAddr::V4(v4) => Value::new(Type::Address, ScalarRef::Word(v4.to_bits().into())),
        IpAddr::V6(v6) => Value::new(Type::Address, ScalarRef::Long(&v6.octets())),
    }
}

#[inline]
pub fn push(address: Option<IpAddr>, out: &mut Column) {
    match address {
        Some(IpAddr::V4(v4)) => out.push(ScalarRef::Word(v4.to_bits().into())),
        Some(IpAddr::V6(v6)) => out.push(ScalarRef::Long(&v6.octets())),
        None => out.push(ScalarRef::Null),
    }
}

/// The first and the last of an address, which is just one, or of a prefix.
pub fn span(ty: Type, cell: ScalarRef) -> Option<(IpAddr, IpAddr)> {
    match ty {
        Type::Address => to_ip(cell).map(|own| (own, own)),
        Type::Prefix => split_prefix(cell).and_then(|(first, length)| bounds(first, length)),
        _ => None,
    }
}

/// Reads an address, or a prefix if there is a `/`. A prefix's host bits are cleared.
pub fn parse(text: &str) -> Option<Value> {
    let Some((address, length)) = text.split_once('/') else {
        return text.parse().ok().map(from_ip);
    };
    // A netmask may stand for the length.
    let of_mask = || length.parse().map(Ipv4Addr::to_bits).ok().filter(|mask| mask.leading_ones() == mask.count_ones());
    let length = length.parse().ok().or_else(|| Some(of_mask()?.count_ones() as u8))?;
    with_prefix(address.parse().ok()?, length, |cell| Value::new(Type::Prefix, cell))
}

/// Passes on the prefix of this length that holds an address, if there is one.
#[inline]
pub fn with_prefix<T>(address: IpAddr, length: u8, take: impl FnOnce(ScalarRef) -> T) -> Option<T> {
    Some(match bounds(address, length)?.0 {
        IpAddr::V4(v4) => take(ScalarRef::Word(i64::from(v4.to_bits()) << 8 | i64::from(length))),
        IpAddr::V6(v6) => {
            let mut bytes = [length; IPV6_BYTES + 1];
            bytes[..IPV6_BYTES].copy_from_slice(&v6.octets());
            take(ScalarRef::Long(&bytes))
        }
    })
}

/// The first and last address of a prefix.
pub fn range(prefix: ScalarRef) -> Option<(Value, Value)> {
    let (address, length) = split_prefix(prefix)?;
    bounds(address, length).map(|(first, last)| (from_ip(first), from_ip(last)))
}

#[inline]
pub fn bounds(address: IpAddr, length: u8) -> Option<(IpAddr, IpAddr)> {
    match address {
        IpAddr::V4(v4) if length <= 32 => {
            let host = Ipv4Addr::from_bits(u32::MAX.unbounded_shr(length.into()));
            Some(((v4 & !host).into(), (v4 | host).into()))
        }
        IpAddr::V6(v6) if length <= 128 => {
            let host = Ipv6Addr::from_bits(u128::MAX.unbounded_shr(length.into()));
            Some(((v6 & !host).into(), (v6 | host).into()))
        }
        _ => None,
    }
}

#[inline]
pub fn to_ip(cell: ScalarRef) -> Option<IpAddr> {
    match cell {
        ScalarRef::Word(word) => Some(Ipv4Addr::from_bits(word as u32).into()),
        ScalarRef::Long(bytes) => Some((*bytes.first_chunk::<IPV6_BYTES>()?).into()),
        ScalarRef::Null => None,
    }
}

pub fn split_prefix(prefix: ScalarRef) -> Option<(IpAddr, u8)> {
    match prefix {
        ScalarRef::Word(word) => Some((to_ip(ScalarRef::Word(word >> 8))?, word as u8)),
        ScalarRef::Long(bytes) => Some((to_ip(prefix)?, *bytes.last()?)),
        ScalarRef::Null => None,
    }
}

pub fn write(f: &mut fmt::Formatter, ty: Type, cell: ScalarRef) -> fmt::Result {
    if ty == Type::Prefix {
        split_prefix(cell).map_or(Ok(()), |(address, length)| write!(f, "{address}/{length}"))
    } else {
        to_ip(cell).map_or(Ok(()), |address| write!(f, "{address}"))
    }
}

/// Pushes an address as the prefix that holds only it.
pub fn push_as_prefix(address: ScalarRef, out: &mut Column) {
    let pushed =
        to_ip(address).and_then(|ip| with_prefix(ip, if ip.is_ipv4() { 32 } else { 128 }, |cell| out.push(cell)));
    if pushed.is_none() {
        out.push(ScalarRef::Null);
    }
}
