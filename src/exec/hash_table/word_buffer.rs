//! The memory of a hash table: an array of 64-bit words that can change its size without being copied.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// An array of words. New words are zero.
pub enum WordBuffer {
    Heap(Vec<u64>),
    /// A large array has a mapping of its own on huge pages, because random probes would otherwise thrash the TLB. The
    /// memory of a mapping also returns to the system as soon as the array shrinks or is dropped.
    Mapped(MmapMut),
}

impl Default for WordBuffer {
    fn default() -> WordBuffer {
        WordBuffer::Heap(Vec::new())
    }
}

impl WordBuffer {
    /// Returns the size of the allocation for `word_count` words. A huge page or more is rounded up to whole pages.
    pub fn allocation_bytes(word_count: usize) -> usize {
        let bytes = word_count * size_of::<u64>();
        if bytes >= HUGE_PAGE_BYTES { bytes.next_multiple_of(HUGE_PAGE_BYTES) } else { bytes }
    }

    /// Returns the size of the largest allocation that is at most `max_bytes`.
    pub fn largest_allocation_within(max_bytes: usize) -> usize {
        if max_bytes >= HUGE_PAGE_BYTES { max_bytes - max_bytes % HUGE_PAGE_BYTES } else { max_bytes }
    }

    /// Allocates at least `word_count` words. Uses the heap if the system refuses a mapping.
    pub fn zeroed(word_count: usize) -> WordBuffer {
        let bytes = WordBuffer::allocation_bytes(word_count);
        if bytes >= HUGE_PAGE_BYTES
            && let Ok(mapping) = MmapMut::map_anon(bytes)
        {
            #[cfg(target_os = "linux")]
            let _ = mapping.advise(memmap2::Advice::HugePage);
            return WordBuffer::Mapped(mapping);
        }
        WordBuffer::Heap(vec![0; word_count])
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&**self)
    }

    /// Changes the length to at least `word_count` words, and keeps the words that fit.
    pub fn resize(&mut self, word_count: usize) {
        let bytes = WordBuffer::allocation_bytes(word_count);
        if bytes == self.bytes() || (bytes >= HUGE_PAGE_BYTES && self.try_remap(bytes)) {
            return;
        }
        let mut resized = WordBuffer::zeroed(word_count);
        let kept = self.len().min(resized.len());
        resized[..kept].copy_from_slice(&self[..kept]);
        *self = resized;
    }

    /// Resizes a mapping by moving its pages, so that the old and the new array never occupy memory together.
    #[cfg(target_os = "linux")]
    fn try_remap(&mut self, bytes: usize) -> bool {
        let WordBuffer::Mapped(mapping) = self else { return false };
        // SAFETY: `remap` is unsafe only because a file may be shorter than its mapping, and this mapping has no file.
        unsafe { mapping.remap(bytes, memmap2::RemapOptions::new().may_move(true)) }.is_ok()
    }

    #[cfg(not(target_os = "linux"))]
    fn try_remap(&mut self, _bytes: usize) -> bool {
        false
    }
}

impl Deref for WordBuffer {
    type Target = [u64];

    #[inline(always)]
    fn deref(&self) -> &[u64] {
        match self {
            WordBuffer::Heap(words) => words,
            WordBuffer::Mapped(mapping) => bytemuck::cast_slice(mapping),
        }
    }
}

impl DerefMut for WordBuffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u64] {
        match self {
            WordBuffer::Heap(words) => words,
            WordBuffer::Mapped(mapping) => bytemuck::cast_slice_mut(mapping),
        }
    }
}
