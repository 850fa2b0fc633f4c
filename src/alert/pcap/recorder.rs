//! The recorder's thread, and the queue that feeds it. Workers only copy their frames, and this thread does the rest.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use crossbeam_queue::ArrayQueue;

use super::directory::PcapDirectory;
use super::file::{AlertPcap, HashedFrames};
use super::frame_block::FrameBlock;
use super::matcher::KeyMatcher;
use crate::packet::Frames;
use crate::packet::schema::field;
use crate::sink::WhenFull;
use crate::types::time::{START, wall_clock};
use crate::types::{Batch, Type};

/// The maximum number of blocks that wait for the recorder.
const MAX_QUEUED_BLOCKS: usize = 64;
/// How often a waiting worker checks whether the queue has space.
const QUEUE_POLL_INTERVAL: Duration = Duration::from_micros(200);
/// The memory for recent packets, which is divided equally among the rules.
const HISTORY_BYTES: usize = 64 << 20;
/// The maximum number of pcaps in progress for one rule. Beyond this number, the oldest pcap is saved early.
const MAX_OPEN_PCAPS: usize = 64;
/// How often an idle recorder checks for completed pcaps.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub enum RecorderMessage {
    /// Replaces the rules, at startup and after a reload.
    NewPlan(Vec<PcapRule>),
    /// Frames from a worker. For a capture file, `chunk_index` is the position of the frames' chunk in the input.
    Frames {
        block: FrameBlock,
        chunk_index: Option<u64>,
    },
    StartPcap(PcapRequest),
    Stop,
}

/// A rule that has the `capture` option.
pub struct PcapRule {
    pub name: String,
    /// The maximum number of packets in each pcap.
    pub max_packets: usize,
    pub matcher: Box<dyn KeyMatcher>,
}

/// A raised instance whose packets are to be saved.
pub struct PcapRequest {
    pub rule_name: String,
    pub file_name: String,
    pub raised_at: i64,
    pub key_part_hashes: Vec<u64>,
}

/// The sending end of the recorder's queue, which all workers share.
///
/// The channel itself is unbounded, so that a control message never blocks. Only the number of blocks is limited.
pub struct RecorderFeed {
    sender: Sender<RecorderMessage>,
    /// Whether any rule of the current plan has the `capture` option.
    is_enabled: AtomicBool,
    when_full: WhenFull,
    queued_blocks: AtomicUsize,
    /// Blocks that the recorder has finished with, for reuse.
    free_blocks: ArrayQueue<FrameBlock>,
    /// The number of frames that were left out because the queue was full.
    pub dropped_frames: AtomicU64,
}

impl RecorderFeed {
    pub(super) fn new(sender: Sender<RecorderMessage>, when_full: WhenFull) -> RecorderFeed {
        RecorderFeed {
            sender,
            is_enabled: AtomicBool::new(false),
            when_full,
            queued_blocks: AtomicUsize::new(0),
            free_blocks: ArrayQueue::new(MAX_QUEUED_BLOCKS),
            dropped_frames: AtomicU64::new(0),
        }
    }

    /// Copies frames to the recorder, if any rule needs them.
    ///
    /// A worker that reads a capture file passes the index of the frames' chunk, and must offer every chunk.
    pub fn offer(&self, frames: Frames, chunk_index: Option<u64>) {
        if !self.is_enabled.load(SeqCst) {
            return;
        }
        while self.queued_blocks.load(SeqCst) >= MAX_QUEUED_BLOCKS {
            if self.when_full == WhenFull::Discard {
                self.dropped_frames.fetch_add(frames.list.len() as u64, SeqCst);
                return;
            }
            thread::sleep(QUEUE_POLL_INTERVAL);
        }
        let mut block = self.free_blocks.pop().unwrap_or_default();
        block.copy_from(frames, 0..frames.list.len());
        self.queued_blocks.fetch_add(1, SeqCst);
        self.send(RecorderMessage::Frames { block, chunk_index });
    }

    pub(super) fn set_enabled(&self, is_enabled: bool) {
        self.is_enabled.store(is_enabled, SeqCst);
    }

    /// Sends a message, or discards the message if the recorder has stopped.
    pub(super) fn send(&self, message: RecorderMessage) {
        let _ = self.sender.send(message);
    }
}

/// The recent packets that one rule has read, oldest first.
#[derive(Default)]
struct PacketHistory {
    blocks: VecDeque<HashedFrames>,
    /// The memory that the blocks use.
    bytes: usize,
}

impl PacketHistory {
    /// Appends frames, and then drops the oldest blocks until the history is within `max_bytes`.
    fn push(&mut self, hashed: HashedFrames, max_bytes: usize) {
        if !hashed.key_hashes.is_empty() {
            self.bytes += hashed.block.memory_bytes();
            self.blocks.push_back(hashed);
        }
        while self.bytes > max_bytes
            && let Some(oldest) = self.blocks.pop_front()
        {
            self.bytes -= oldest.block.memory_bytes();
        }
    }
}

/// The recorder's state for one rule.
struct RuleRecording {
    max_packets: usize,
    matcher: Box<dyn KeyMatcher>,
    history: PacketHistory,
    /// The pcaps in progress, oldest first.
    open_pcaps: VecDeque<AlertPcap>,
}

/// The state of the recorder's thread.
pub struct PcapRecorder {
    feed: Arc<RecorderFeed>,
    directory: PcapDirectory,
    /// The rules that have the `capture` option, by name.
    rules: BTreeMap<String, RuleRecording>,
    /// The blocks that have arrived before an earlier chunk, by chunk index.
    out_of_order: BTreeMap<u64, FrameBlock>,
    next_chunk_index: u64,
    /// The packet columns of the current block. Each column is decoded when the first matcher needs it.
    batch: Batch,
}

impl PcapRecorder {
    pub fn new(directory: PcapDirectory, feed: Arc<RecorderFeed>) -> PcapRecorder {
        PcapRecorder {
            feed,
            directory,
            rules: BTreeMap::new(),
            out_of_order: BTreeMap::new(),
            next_chunk_index: 0,
            batch: Batch::default(),
        }
    }

    /// Handles messages until [`RecorderMessage::Stop`], and then saves the pcaps that are in progress.
    pub fn run(mut self, messages: &Receiver<RecorderMessage>) {
        loop {
            match messages.recv_timeout(IDLE_CHECK_INTERVAL) {
                Ok(RecorderMessage::NewPlan(rules)) => self.replace_rules(rules),
                Ok(RecorderMessage::Frames { block, chunk_index }) => self.receive_block(block, chunk_index),
                Ok(RecorderMessage::StartPcap(request)) => self.start_pcap(request),
                Err(RecvTimeoutError::Timeout) => {}
                Ok(RecorderMessage::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            }
            self.save_completed_pcaps();
        }
        self.replace_rules(Vec::new());
    }

    /// Switches to new rules. A rule keeps the history and the open pcaps of the previous rule with the same name. The
    /// open pcaps of any other previous rule are saved.
    fn replace_rules(&mut self, rules: Vec<PcapRule>) {
        let mut previous_rules = std::mem::take(&mut self.rules);
        for PcapRule { name, max_packets, matcher } in rules {
            let recording = match previous_rules.remove(&name) {
                Some(previous) => RuleRecording { max_packets, matcher, ..previous },
                None => RuleRecording {
                    max_packets,
                    matcher,
                    history: PacketHistory::default(),
                    open_pcaps: VecDeque::new(),
                },
            };
            self.rules.insert(name, recording);
        }
        for pcap in previous_rules.into_values().flat_map(|rule| rule.open_pcaps) {
            self.directory.save(pcap);
        }
    }

    /// Records a block when its turn comes.
    ///
    /// The chunks of a capture file come from several workers. They are recorded in the order of the file, so that
    /// every run saves the same packets. Live blocks have no index, and are recorded as they arrive.
    fn receive_block(&mut self, block: FrameBlock, chunk_index: Option<u64>) {
        self.feed.queued_blocks.fetch_sub(1, SeqCst);
        self.out_of_order.insert(chunk_index.unwrap_or(self.next_chunk_index), block);
        while let Some(block) = self.out_of_order.remove(&self.next_chunk_index) {
            self.record(block.as_frames());
            self.next_chunk_index += 1;
            let _ = self.feed.free_blocks.push(block);
        }
    }

    /// Adds the frames that each rule reads to the rule's open pcaps and to its history.
    fn record(&mut self, frames: Frames) {
        if frames.list.is_empty() {
            return;
        }
        let all_rows = Vec::from_iter(0..frames.list.len() as u32);
        let max_history_bytes = HISTORY_BYTES / self.rules.len().max(1);
        self.batch.reset([Type::Integer; field::PACKET_COLUMNS].into_iter());
        self.batch.len = all_rows.len();
        for rule in self.rules.values_mut() {
            for &column_index in rule.matcher.required_columns() {
                let column = &mut self.batch.columns[column_index];
                if column.len() == 0 {
                    field::read(column_index, &frames, &all_rows, column);
                }
            }
            let (rows, key_hashes): (Vec<u32>, Vec<u64>) = rule.matcher.hash_packets(&self.batch).into_iter().unzip();
            let mut block = FrameBlock::default();
            block.copy_from(frames, rows.iter().map(|&row| row as usize));
            let hashed = HashedFrames { block, key_hashes };
            for pcap in &mut rule.open_pcaps {
                pcap.collect(&hashed);
            }
            rule.history.push(hashed, max_history_bytes);
        }
    }

    /// Opens a pcap, and fills it from the rule's history.
    fn start_pcap(&mut self, request: PcapRequest) {
        let Some(rule) = self.rules.get_mut(&request.rule_name) else { return };
        let key_hashes = rule.matcher.hash_key(&request.key_part_hashes);
        let mut pcap = AlertPcap::new(request.file_name, request.raised_at, key_hashes, rule.max_packets);
        for hashed in &rule.history.blocks {
            pcap.collect(hashed);
        }
        rule.open_pcaps.push_back(pcap);
        if rule.open_pcaps.len() > MAX_OPEN_PCAPS
            && let Some(oldest) = rule.open_pcaps.pop_front()
        {
            self.directory.save(oldest);
        }
    }

    fn save_completed_pcaps(&mut self) {
        // If an instance's traffic stops, no packet completes its pcap, so a live run also uses the wall clock.
        // A replay saves such a pcap at the end of the input.
        let is_live = self.feed.when_full == WhenFull::Discard;
        let now = if is_live { wall_clock() } else { START };
        for rule in self.rules.values_mut() {
            for pcap in std::mem::take(&mut rule.open_pcaps) {
                if pcap.is_complete(now) {
                    self.directory.save(pcap);
                } else {
                    rule.open_pcaps.push_back(pcap);
                }
            }
        }
    }
}
