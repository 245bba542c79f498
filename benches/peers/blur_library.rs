//! The `custom` workload's operator as a C library, for the peers.

#[path = "../solve/blur.rs"]
mod blur;

/// # Safety
/// `x` and `y` must each point to `side`² numbers of their own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn blur(side: usize, x: *const f64, y: *mut f64) {
    // SAFETY: as the caller promises.
    let (x, y) = unsafe { (std::slice::from_raw_parts(x, side * side), std::slice::from_raw_parts_mut(y, side * side)) };
    blur::blur(side, x, y);
}
