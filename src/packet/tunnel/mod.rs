//! Finds the packet inside a tunnel, for `--decap`.
//!
//! | Tunnel | Recognised by | Parser |
//! |---|---|---|
//! | IP-in-IP | IP protocol 4 or 41 | None, as it has no header |
//! | GRE, PPTP and ERSPAN | IP protocol 47, or UDP port 4754 | `gre.rs` |
//! | VXLAN and VXLAN-GPE | UDP port 4789, 8472 or 4790 | `vxlan.rs` |
//! | Geneve | UDP port 6081 | `geneve.rs` |
//! | GTP-U | UDP port 2152 | `gtp.rs` |
//!
//! `Frame::decapsulate` copies no bytes. It moves the frame's header offsets to the innermost packet, so the IP and
//! transport fields then describe that packet. The link-layer fields and `len` still describe the outer frame. Fields
//! such as `outer_srcIP` decode the outer frame again, using [`outer_frame`] and [`outermost_tunnel`].

mod decapsulate;
mod geneve;
mod gre;
mod gtp;
mod header;
mod vxlan;

pub use decapsulate::{MAX_TUNNEL_DEPTH, outer_frame, outermost_tunnel};
