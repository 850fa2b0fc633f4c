//! Constants of the pcapng file format, shared by its reader and its writer.
//!
//! A pcapng file is a sequence of blocks. Every block has this layout:
//!
//! | Bytes | Content |
//! |---|---|
//! | 4 | The block type |
//! | 4 | The total length of the block |
//! | any | The body, padded to a multiple of 4 bytes |
//! | 4 | The total length again |
//!
//! A body has fixed fields that depend on the block type, and may end with options. An option is a 16-bit code, a
//! 16-bit length, and a value that is padded to a multiple of 4 bytes.

/// The size of a block without its body: the type and the two copies of the length.
pub const BLOCK_FRAMING_BYTES: usize = 12;

// Block types.
pub const SECTION_HEADER: u32 = 0x0a0d_0d0a;
pub const INTERFACE_DESCRIPTION: u32 = 1;
pub const OBSOLETE_PACKET: u32 = 2;
pub const SIMPLE_PACKET: u32 = 3;
pub const INTERFACE_STATISTICS: u32 = 5;
pub const ENHANCED_PACKET: u32 = 6;

/// The first field of a section header. The order of its bytes is the byte order of the whole section.
pub const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;

/// The option code that ends the options of any block.
pub const END_OF_OPTIONS: u16 = 0;

// Options of an interface description block.
pub const IF_NAME: u16 = 2;
/// The resolution of timestamps. A value of N means 10^-N seconds, or 2^-N seconds if the top bit is set.
pub const IF_TSRESOL: u16 = 9;
/// A number of seconds to add to every timestamp.
pub const IF_TSOFFSET: u16 = 14;

// Options of an interface statistics block.
/// The number of packets that the interface dropped.
pub const ISB_IFDROP: u16 = 5;
/// The number of packets that the operating system dropped.
pub const ISB_OSDROP: u16 = 7;
