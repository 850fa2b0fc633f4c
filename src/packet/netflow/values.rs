//! The values of the elements in one record.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::element::{ELEMENTS, Element, NARROW_ELEMENTS, STORED_ELEMENTS};
use crate::packet::ip::dual_stack::DSCP_SHIFT;

/// An index into [`ElementValues`]. An element's first value has the element's own index. The second value of a header
/// element, which belongs to an inner header or to the other IP version, has that index plus [`INNER`].
pub type Slot = usize;
/// A set of slots, with one bit for each.
pub type SlotSet = u128;

pub const INNER: Slot = ELEMENTS;
const SLOTS: usize = SlotSet::BITS as usize;
const _: () = assert!(INNER + Element::IpVersion as usize <= SLOTS);

pub const fn slot_set(elements: &[Element]) -> SlotSet {
    match elements {
        [] => 0,
        [first, rest @ ..] => 1 << *first as u32 | slot_set(rest),
    }
}

/// The slots that [`ElementValues::resolve_alternatives`] moves elsewhere.
const ALTERNATIVES: SlotSet = SlotSet::MAX << INNER
    | slot_set(&[Element::Dscp, Element::PhysicalIngressInterface, Element::PhysicalEgressInterface]);

/// A parser reuses one instance for many records.
#[derive(Clone)]
pub struct ElementValues {
    /// The slots that have a value. Clearing the bits is cheaper than clearing the array.
    pub present: SlotSet,
    integers: [u64; SLOTS],
}

impl ElementValues {
    pub const EMPTY: ElementValues = ElementValues { present: 0, integers: [0; SLOTS] };

    #[inline(always)]
    pub fn get(&self, element: Element) -> Option<u64> {
        self.get_slot(element as Slot)
    }

    #[inline(always)]
    fn get_slot(&self, slot: Slot) -> Option<u64> {
        (self.present >> slot & 1 == 1).then(|| self.integers[slot])
    }

    #[inline(always)]
    pub fn has_any(&self, slots: SlotSet) -> bool {
        self.present & slots != 0
    }

    /// Sets an element. If `value` is `None`, the element is left unchanged.
    #[inline(always)]
    pub fn set(&mut self, element: Element, value: impl Into<Option<u64>>) {
        if let Some(value) = value.into() {
            self.replace_slot(element as Slot, Some(value));
        }
    }

    /// Sets an element, unless it has a value already.
    pub fn fill(&mut self, element: Element, value: impl Into<Option<u64>>) {
        self.set(element, self.get(element).or(value.into()));
    }

    #[inline(always)]
    fn replace_slot(&mut self, slot: Slot, value: Option<u64>) {
        self.integers[slot] = value.unwrap_or(0);
        self.present = self.present & !(1 << slot) | SlotSet::from(value.is_some()) << slot;
    }

    /// The storage of a slot. The caller is responsible for `present`.
    #[inline(always)]
    pub fn slot_mut(&mut self, slot: u8) -> &mut u64 {
        &mut self.integers[usize::from(slot) % SLOTS]
    }

    pub fn address(&self, element: Element) -> Option<IpAddr> {
        self.address_at(element as Slot)
    }

    fn address_at(&self, slot: Slot) -> Option<IpAddr> {
        Some(join_address(self.get_slot(slot)?, self.get_slot(slot + 1)))
    }

    pub fn set_address(&mut self, element: Element, address: Option<IpAddr>) {
        let (low, high) = match address {
            None => return,
            Some(IpAddr::V4(v4)) => (v4.to_bits().into(), None),
            Some(IpAddr::V6(v6)) => (v6.to_bits() as u64, Some((v6.to_bits() >> 64) as u64)),
        };
        self.replace_slot(element as Slot, Some(low));
        self.replace_slot(element as Slot + 1, high);
    }

    /// The values of the elements in groups 1 and 2. The values of absent elements are arbitrary.
    #[inline(always)]
    pub fn stored(&self) -> ([u32; NARROW_ELEMENTS], [u64; STORED_ELEMENTS - NARROW_ELEMENTS]) {
        (
            std::array::from_fn(|index| self.integers[index] as u32),
            std::array::from_fn(|index| self.integers[NARROW_ELEMENTS + index]),
        )
    }

    /// Chooses among the values that a template can give for the same field. `decapsulates` is `--decap`.
    #[inline(always)]
    pub fn resolve_alternatives(&mut self, decapsulates: bool) {
        if self.has_any(ALTERNATIVES) {
            self.choose_header(decapsulates);
            self.apply_fallbacks();
        }
    }

    /// Chooses between two pairs of addresses.
    ///
    /// In a template for both IP versions, the unused pair is zero. For a tunnelled flow, both pairs are in use, and the
    /// outer header comes first (RFC 7011, section 8).
    fn choose_header(&mut self, decapsulates: bool) {
        let source = Element::SourceAddress as Slot;
        let is_specified = |slot| self.address_at(slot).is_some_and(|address| !address.is_unspecified());
        let is_in_use =
            |base: Slot| is_specified(base + source) || is_specified(base + Element::DestinationAddress as Slot);
        let version = |base: Slot| self.address_at(base + source).map(|address| if address.is_ipv4() { 4 } else { 6 });

        let is_second_version_declared =
            version(INNER).is_some() && version(INNER) != version(0) && self.get(Element::IpVersion) == version(INNER);
        let is_tunnel = is_in_use(0) && self.get_slot(INNER + Element::Protocol as Slot).is_some();
        let uses_second =
            (is_in_use(INNER) && (decapsulates || !is_in_use(0))) || (is_second_version_declared && !is_tunnel);
        let has_second_header = is_in_use(INNER);

        let next_hop = Element::NextHopAddress as Slot;
        if !is_specified(next_hop) {
            self.set_address(Element::NextHopAddress, self.address_at(INNER + next_hop));
        }
        let addresses = source..=Element::DestinationAddressHigh as Slot;
        for element in Element::HEADER {
            let slot = element as Slot;
            // Without a second header, a repeated element is only a second place for the same value.
            let is_unused = !has_second_header && !addresses.contains(&slot) && self.get(element) == Some(0);
            if uses_second || is_unused {
                self.set(element, self.get_slot(INNER + slot));
            }
        }
        if uses_second {
            for element in [Element::SourceAddress, Element::DestinationAddress] {
                self.set_address(element, self.address_at(INNER + element as Slot));
            }
        }
    }

    fn apply_fallbacks(&mut self) {
        for (element, fallback) in [
            (Element::IngressInterface, self.get(Element::PhysicalIngressInterface)),
            (Element::EgressInterface, self.get(Element::PhysicalEgressInterface)),
            (Element::TypeOfService, self.get(Element::Dscp).map(|dscp| dscp << DSCP_SHIFT)),
        ] {
            if self.get(element).unwrap_or(0) == 0 {
                self.set(element, fallback);
            }
        }
    }
}

/// Makes an address from the values of its two elements.
#[inline(always)]
pub fn join_address(low: u64, high: Option<u64>) -> IpAddr {
    match high {
        None => Ipv4Addr::from_bits(low as u32).into(),
        Some(high) => Ipv6Addr::from_bits(u128::from(high) << 64 | u128::from(low)).into(),
    }
}
