//! The operator of the `custom` workload, as a user would write it. The peers call this same loop.

/// y ← the five-point blur of x, on a `side` × `side` grid with zeros outside. It is symmetric.
pub fn blur(side: usize, x: &[f64], y: &mut [f64]) {
    for i in 0..side {
        for j in 0..side {
            let k = i * side + j;
            let above = if i > 0 { x[k - side] } else { 0.0 };
            let below = if i + 1 < side { x[k + side] } else { 0.0 };
            let left = if j > 0 { x[k - 1] } else { 0.0 };
            let right = if j + 1 < side { x[k + 1] } else { 0.0 };
            y[k] = 0.2 * (x[k] + above + below + left + right);
        }
    }
}
