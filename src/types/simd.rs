//! What tight loops need of the processor: wider instructions chosen at run time, prefetch, and bare stores.

#![allow(unsafe_code)]

/// Runs `body`, compiled a second time for AVX2 and BMI2. Only what is inlined into it gains, so mark it `inline(always)`.
#[inline(always)]
pub fn widened<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("bmi2") {
            // SAFETY: the processor has just said that it has them.
            return unsafe { with_avx2(body) };
        }
    }
    body()
}

/// Asks for the cache line at an address, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint. It reads nothing, and faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{0}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

/// Appends what `next` gives, for as long as it does and the list has room. Unlike `push`, it keeps the length in a register.
#[inline(always)]
pub fn fill_spare<T>(list: &mut Vec<T>, mut next: impl FnMut() -> Option<T>) {
    let mut len = list.len();
    for place in list.spare_capacity_mut() {
        let Some(item) = next() else { break };
        place.write(item);
        len += 1;
    }
    // SAFETY: every place up to there has just been written.
    unsafe { list.set_len(len) };
}
