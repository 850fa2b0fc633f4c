//! Processor-specific support for tight loops: run-time selection of vector instructions, prefetching, and a faster way
//! to fill a vector.

#![allow(unsafe_code)]

/// Runs `body` with AVX2, BMI1 and BMI2 instructions if the processor has them.
///
/// On x86-64, `body` is compiled twice: once for the baseline instruction set and once with those extensions. Only code
/// that is inlined here is compiled twice, so mark `body` and the functions that it calls `#[inline(always)]`.
#[inline(always)]
pub fn dispatch<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2") {
            // SAFETY: the condition has checked that the processor supports all three extensions.
            return unsafe { with_avx2(body) };
        }
    }
    body()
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
