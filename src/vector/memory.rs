//! Long arrays in host memory.

#![allow(unsafe_code, reason = "system calls and a prefetch instruction")]

use std::path::Path;

use bytemuck::Zeroable;

use super::headroom::headroom;
use crate::Result;
use crate::error::fail;

pub(crate) const HUGE_PAGE: usize = 2 << 20;
/// Less than this is not worth the system calls that it takes to ask.
const SURELY_FITS: f64 = (64 << 20) as f64;

/// The default memory budget is this share of the stored matrices, within these limits.
const BUDGET_SHARE: f64 = 0.25;
const BUDGET_LIMITS: (f64, f64) = (64.0 * 1024.0 * 1024.0, 2048.0 * 1024.0 * 1024.0);

/// The bytes that may go to saving work, beside matrices that take `stored` bytes.
pub(crate) fn default_budget(stored: f64) -> f64 {
    (BUDGET_SHARE * stored).clamp(BUDGET_LIMITS.0, BUDGET_LIMITS.1)
}

/// A `budget`, cut down where spending it would leave this process too little for the solve itself.
pub(crate) fn affordable(budget: f64) -> f64 {
    if budget <= SURELY_FITS {
        budget
    } else {
        budget.min(available_bytes() / 2.0)
    }
}

/// The memory that this process can still take. Pages that are allocated but not yet written count as free.
pub(crate) fn available_bytes() -> f64 {
    headroom(Path::new("/")).min(installed_bytes())
}

/// Whether this process can take `bytes` more. It costs nothing to ask about a small size.
pub(crate) fn fits_in_memory(bytes: f64) -> bool {
    bytes <= SURELY_FITS || bytes <= available_bytes()
}

/// The only limit that is known outside Linux, whose own figure also counts swap.
#[cfg(target_os = "macos")]
fn installed_bytes() -> f64 {
    // SAFETY: `sysconf` takes no pointer, and returns −1 for what it does not know.
    let [pages, size] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    if pages > 0 && size > 0 {
        pages as f64 * size as f64
    } else {
        f64::INFINITY
    }
}

#[cfg(not(target_os = "macos"))]
fn installed_bytes() -> f64 {
    f64::INFINITY
}

/// `len` zeros, on huge pages if there are many. Those are quicker to fill and to index at random.
pub(crate) fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let fits = fits_in_memory(len as f64 * size_of::<T>() as f64);
    let Some(Ok(mut zeros)) = fits.then(|| bytemuck::allocation::try_zeroed_vec(len)) else {
        fail!(
            Shape,
            "an array of {len} entries does not fit in memory; check the sizes of the inputs"
        );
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
        if soon {
            _mm_prefetch::<_MM_HINT_T0>(address.cast())
        } else {
            _mm_prefetch::<_MM_HINT_T1>(address.cast())
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (address, soon);
}
