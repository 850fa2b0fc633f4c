//! An owned copy of some frames, which can be kept or passed to another thread.

use crate::packet::{Frame, Frames, Interface};

/// Decoded frames with a copy of their bytes. This is the owned form of [`Frames`].
#[derive(Default)]
pub struct FrameBlock {
    frames: Vec<Frame>,
    buffer: Vec<u8>,
    interfaces: Vec<Interface>,
}

impl FrameBlock {
    /// Replaces the content with the frames of `source` at the given `rows`. The allocations are reused.
    pub fn copy_from(&mut self, source: Frames, rows: impl Iterator<Item = usize>) {
        self.frames.clear();
        self.buffer.clear();
        if self.interfaces != source.interfaces {
            self.interfaces = source.interfaces.into();
        }
        for row in rows {
            let mut frame = source.list[row];
            let bytes = frame.bytes(source.buffer);
            frame.start = self.buffer.len() as u32;
            self.frames.push(frame);
            self.buffer.extend_from_slice(bytes);
        }
    }

    pub fn as_frames(&self) -> Frames<'_> {
        Frames { list: &self.frames, buffer: &self.buffer, interfaces: &self.interfaces }
    }

    /// Passes the frames to `consume` in the same form as a capture socket does. `consume` may modify the list.
    pub fn pass_to(&mut self, consume: impl FnOnce(&mut Vec<Frame>, &[u8], &[Interface])) {
        consume(&mut self.frames, &self.buffer, &self.interfaces);
    }

    /// Returns the size of the allocations, plus the size of the key hash that the recorder keeps for each frame.
    pub fn memory_bytes(&self) -> usize {
        self.buffer.capacity() + self.frames.capacity() * (size_of::<Frame>() + size_of::<u64>())
    }
}
