//! Processor-specific support for tight loops: run-time selection of vector instructions, prefetching, and a faster way
//! to fill a vector.

#![allow(unsafe_code)]

pub const CACHE_LINE_BYTES: usize = 64;

/// The sets of instructions for which [`dispatch`] compiles its argument.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
enum InstructionSet {
    Baseline,
    Avx2,
    Avx512,
}

#[cfg(target_arch = "x86_64")]
static INSTRUCTION_SET: std::sync::LazyLock<InstructionSet> = std::sync::LazyLock::new(|| {
    use std::arch::is_x86_feature_detected as has;
    if !(has!("avx2") && has!("bmi1") && has!("bmi2") && has!("popcnt")) {
        InstructionSet::Baseline
    // VBMI2 excludes the first processors with AVX-512, which lower their clock rate when they use it.
    } else if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") && has!("avx512vbmi2") {
        InstructionSet::Avx512
    } else {
        InstructionSet::Avx2
    }
});

/// Runs `body` with the widest vector instructions that the processor has.
///
/// On x86-64, `body` is compiled three times: for the baseline instruction set, for AVX2 and for AVX-512. Only code that
/// is inlined here is compiled that way, so mark `body` and the functions that it calls `#[inline(always)]`.
#[inline(always)]
pub fn dispatch<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl")]
        fn with_avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        match *INSTRUCTION_SET {
            // SAFETY: the processor supports every extension that the function enables.
            InstructionSet::Avx512 => return unsafe { with_avx512(body) },
            // SAFETY: the processor supports every extension that the function enables.
            InstructionSet::Avx2 => return unsafe { with_avx2(body) },
            InstructionSet::Baseline => {}
        }
    }
    body()
}

/// Starts to load all of `items` into the CPU cache.
#[inline(always)]
pub fn prefetch_slice<T>(items: &[T]) {
    for offset in (0..size_of_val(items)).step_by(CACHE_LINE_BYTES) {
        prefetch(items.as_ptr().wrapping_byte_add(offset));
    }
}

/// Starts loading the cache line that contains `_address`. The address does not need to be valid.
///
/// This does nothing on architectures other than x86-64 and AArch64.
#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint. It has no visible effect, and does not fault on an invalid address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is only a hint. It has no visible effect, and does not fault on an invalid address.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{0}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

/// Returns a mask in which bit `i` is set if `lanes[i] & mask == value`.
#[inline(always)]
pub fn equal_lanes(lanes: &[u32; 8], mask: u32, value: u32) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2, and these instructions access no memory.
    unsafe {
        use std::arch::x86_64::*;
        let (mask, value) = (_mm_set1_epi32(mask as i32), _mm_set1_epi32(value as i32));
        let [low, high]: [__m128i; 2] = bytemuck::cast(*lanes);
        let low = _mm_cmpeq_epi32(_mm_and_si128(low, mask), value);
        let high = _mm_cmpeq_epi32(_mm_and_si128(high, mask), value);
        _mm_movemask_epi8(_mm_packs_epi16(_mm_packs_epi32(low, high), _mm_setzero_si128())) as u32
    }
    #[cfg(not(target_arch = "x86_64"))]
    lanes.iter().enumerate().fold(0, |bits, (index, lane)| bits | u32::from(lane & mask == value) << index)
}

/// Appends the items that `next` returns, until it returns `None` or the vector's capacity is used up.
///
/// This is faster than a loop of [`Vec::push`], because the length stays in a register until the end.
#[inline(always)]
pub fn fill_spare_capacity<T>(items: &mut Vec<T>, mut next: impl FnMut() -> Option<T>) {
    let mut len = items.len();
    for slot in items.spare_capacity_mut() {
        let Some(item) = next() else { break };
        slot.write(item);
        len += 1;
    }
    // SAFETY: `len` is within the capacity, and the loop has initialised every slot from the old length up to `len`.
    unsafe { items.set_len(len) };
}
