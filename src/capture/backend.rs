//! The methods of capturing from an interface.

/// The capture method, which `--capture` selects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// AF_PACKET if the system and the interface support it, and otherwise libpcap.
    #[default]
    Auto,
    AfPacket,
    AfXdp,
    Libpcap,
}
