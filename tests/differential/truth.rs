//! A case's exact answer, and how near to it a dense solve in `f64` comes.

use faer::{Mat, Side, concat};

use crate::case::Case;
use crate::exact::Exact;

/// Added to H, so that the answer is the shortest of those that fit equally well.
const VANISHING: f64 = 1e-250;

pub struct Truth {
    /// The exact x, and u − m.
    pub x: Exact,
    pub increment: Exact,
    pub hessian: Exact,
    /// GᵀΣ⁻¹G.
    pub information: Exact,
    /// [Σ^(−½)GA; L] and its right-hand side, in `f64`.
    stacked: Mat<f64>,
    data: Mat<f64>,
}

pub fn length(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::hypot)
}

impl Truth {
    pub fn new(case: &Case) -> Self {
        let kept: Vec<usize> = (0..case.y.len())
            .filter(|&row| !case.missing[row])
            .collect();
        let cells: Vec<usize> = (0..case.mean.len()).collect();
        let g = Exact::of(&case.g).pick(&kept, &cells);
        let innovation =
            &Exact::column(&case.y).pick(&kept, &[0]) - &(&g * &Exact::column(&case.mean));
        let covariance = case.noise_covariance.pick(&kept, &kept);
        let weighted = covariance.solve(&g).t();
        let (factor, roughness) = (Exact::of(&case.factor), Exact::of(&case.roughness));
        let information = &weighted * &g;
        let hessian = &(&(&factor.t() * &information) * &factor) + &(&roughness.t() * &roughness);
        let shifted = &hessian + &Exact::diagonal(&vec![VANISHING; hessian.rows]);
        let x = shifted.solve(&(&factor.t() * &(&weighted * &innovation)));

        let lower = covariance
            .rounded()
            .llt(Side::Lower)
            .unwrap()
            .L()
            .to_owned();
        let whitened = |mut matrix: Mat<f64>| {
            lower.solve_lower_triangular_in_place(matrix.as_mut());
            matrix
        };
        let mean = Mat::from_fn(cells.len(), 1, |j, _| case.mean[j]);
        let data =
            whitened(Mat::from_fn(kept.len(), 1, |i, _| case.y[kept[i]]) - g.rounded() * mean);
        Self {
            increment: &factor * &x,
            x,
            hessian,
            information,
            stacked: concat![[whitened(g.rounded() * &case.factor)], [case.roughness]],
            data: concat![[data], [Mat::<f64>::zeros(case.roughness.nrows(), 1)]],
        }
    }

    fn column_lengths(&self) -> Vec<f64> {
        self.stacked
            .col_iter()
            .map(|column| column.norm_l2())
            .collect()
    }

    /// The relative error of `x` in its own units and on scaled columns.
    pub fn errors_of(&self, x: &Exact) -> [f64; 2] {
        let (error, exact) = ((x - &self.x).vec(), self.x.vec());
        let scaled = |x: &[f64]| {
            length(
                x.iter()
                    .zip(self.column_lengths())
                    .map(|(x, length)| x * length),
            )
        };
        [
            length(error.clone()) / length(exact.clone()),
            scaled(&error) / scaled(&exact),
        ]
    }

    /// Whether an SVD of the scaled columns gets the answer to 1e-8, as LAPACK's `gelsd` would.
    pub fn is_solved_densely(&self) -> bool {
        let lengths: Vec<f64> = self
            .column_lengths()
            .into_iter()
            .map(|each| if each > 0.0 { each } else { 1.0 })
            .collect();
        let (rows, cols) = self.stacked.shape();
        let svd = Mat::from_fn(rows, cols, |i, j| self.stacked[(i, j)] / lengths[j])
            .thin_svd()
            .unwrap();
        let cutoff = f64::EPSILON * rows.max(cols) as f64 * svd.S()[0];
        let along = svd.U().transpose() * &self.data;
        let inverted = Mat::from_fn(along.nrows(), 1, |k, _| {
            if svd.S()[k] > cutoff {
                along[(k, 0)] / svd.S()[k]
            } else {
                0.0
            }
        });
        let scaled = svd.V() * inverted;
        self.errors_of(&Exact::from_fn(cols, 1, |j, _| scaled[(j, 0)] / lengths[j]))
            .iter()
            .all(|&error| error <= 1e-8)
    }

    /// Whether the answer moves the fit by no more than the rounding of the data.
    pub fn is_zero(&self) -> bool {
        self.hessian.length_of(&self.x) <= 1e-6 * self.data.norm_l2()
    }
}
