//! Long arrays in host memory.

#![allow(unsafe_code, reason = "a system call and a prefetch instruction")]

use bytemuck::Zeroable;

use crate::Result;
use crate::error::fail;

pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// `len` zeros, on huge pages if there are many. Those are quicker to fill and to index at random.
pub(crate) fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let Ok(mut zeros) = bytemuck::allocation::try_zeroed_vec(len) else {
        fail!(Shape, "an array of {len} entries does not fit in memory; check the sizes of the inputs");
    };
    ask_for_huge_pages(&mut zeros);
    Ok(zeros)
}

/// The same, with each entry from `next`.
pub(crate) fn filled<T: Zeroable>(len: usize, next: impl FnMut() -> T) -> Result<Vec<T>> {
    let mut values = zeroed(len)?;
    values.fill_with(next);
    Ok(values)
}

#[cfg(target_os = "linux")]
fn ask_for_huge_pages<T>(values: &mut [T]) {
    let start = values.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let bytes = size_of_val(values).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if bytes > 0 {
        // SAFETY: the range lies inside `values`, and this advice leaves its contents as they are.
        unsafe { libc::madvise(start.add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages<T>(_: &mut [T]) {}

/// Starts to fetch the line at `address` into the level-2 cache, or into level 1 if it is needed `soon`.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T, soon: bool) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        if soon { _mm_prefetch::<_MM_HINT_T0>(address.cast()) } else { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (address, soon);
}
