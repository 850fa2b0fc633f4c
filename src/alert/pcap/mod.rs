//! Alert pcaps: saves the packets of each raised instance of a rule that has the `capture` option.
//!
//! An instance is raised only when its window has closed, so the packets that caused the raise have already passed. The
//! recorder therefore keeps a history of recent packets:
//!
//! 1. Each worker copies its frames into a [`FrameBlock`] and passes the block to the [`RecorderFeed`].
//! 2. The recorder's thread uses each rule's [`KeyMatcher`] to select the packets that the rule reads. Those packets go
//!    into the rule's history, with their key hashes.
//! 3. At a raise, the [`RecorderHandle`] starts an `AlertPcap`, which collects the instance's packets from the history
//!    and then from the blocks that follow.
//! 4. The [`PcapDirectory`] writes the completed pcap, and deletes old pcaps to stay within its size limit.

mod directory;
mod file;
mod frame_block;
mod handle;
mod matcher;
mod recorder;

pub use directory::{PcapDirectory, is_alert_pcap_name};
pub use frame_block::FrameBlock;
pub use handle::RecorderHandle;
pub use matcher::KeyMatcher;
pub use recorder::RecorderFeed;
