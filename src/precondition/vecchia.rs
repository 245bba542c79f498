//! A sparse inverse Cholesky factor in observation space, for kriging.
//!
//! Problem: precise readings of a smooth field make S = I + RGCGᵀR ill-conditioned, where R whitens
//! the noise, and S is too large to factor.
//! Method: take the observations in random order, and condition each on its nearest earlier ones
//! alone. That gives S⁻¹ ≈ UUᵀ, with a few entries in each column of U.
//! Papers: Vecchia (1988), "Estimation and model identification for continuous spatial processes";
//! Schäfer, Katzfuss and Owhadi (2021), "Sparse Cholesky factorization by Kullback–Leibler minimization".

use faer::Mat;
use rayon::prelude::*;
use rstar::RTree;
use rstar::primitives::GeomWithData;

use crate::costs::{VECCHIA_NEIGHBOURS, VECCHIA_ROW};
use crate::direct::Lower;
use crate::operator::{Pointwise, Terms};
use crate::vector::Probes;

/// A column of U: each entry's observation and value.
type Column = Vec<(usize, f64)>;

pub(crate) struct Vecchia(Vec<Column>);

impl Vecchia {
    /// For the rows of G, each of which the one of `roots` multiplies.
    pub fn new(rows: &Terms<f64>, roots: &[f64], covariance: &dyn Pointwise) -> Self {
        let count = rows.rows();
        let terms = |i: usize| (rows.above(i)..).zip(rows.of_row(i));
        let cells = (0..count).flat_map(|i| rows.of_row(i).iter().map(|term| term.0));
        let among = covariance.among(&cells.collect::<Vec<_>>());
        let entry = |i: usize, j: usize| {
            let mut sum = 0.0;
            for (a, (_, left)) in terms(i) {
                for (b, (_, right)) in terms(j) {
                    sum += left * (among.covariance)(a, b) * right;
                }
            }
            roots[i] * sum * roots[j] + f64::from(i == j)
        };
        // An observation lies where its weights do. Only the choice of its neighbours depends on that.
        let position = |i: usize| -> [f64; 3] {
            let total: f64 = terms(i).map(|(_, term)| term.1.abs()).sum();
            let share = |weight: f64| weight.abs() / total.max(f64::MIN_POSITIVE);
            std::array::from_fn(|axis| {
                let weighted = terms(i).map(|(a, term)| share(term.1) * among.positions[a][axis]);
                weighted.sum()
            })
        };

        // Missing observations and empty rows tell nothing of their neighbours. A row that is no
        // reading at a point would cost the square of its length, and is left to the iterations.
        let is_local = |i: usize| (1..=4 * VECCHIA_ROW).contains(&rows.of_row(i).len());
        let (mut order, idle): (Vec<usize>, Vec<usize>) =
            (0..count).partition(|&i| roots[i] > 0.0 && is_local(i));
        let keys: Vec<f64> = Probes::new().host(count);
        order.sort_unstable_by(|&i, &j| keys[i].total_cmp(&keys[j]));
        let positions: Vec<[f64; 3]> = order.iter().map(|&i| position(i)).collect();

        let mut columns: Vec<Column> = idle.into_iter().map(|i| vec![(i, 1.0)]).collect();
        // A tree of the first 2k points serves the second half of them, each of which skips the later ones.
        let mut first = 0;
        while first < order.len() {
            let end = (2 * first).max(1).min(order.len());
            let points = (0..end).map(|place| GeomWithData::new(positions[place], place));
            let tree = RTree::bulk_load(points.collect());
            columns.par_extend((first..end).into_par_iter().map(|place| {
                let nearest = tree.nearest_neighbor_iter(positions[place]);
                let earlier = nearest.filter(|point| point.data < place);
                let neighbours = earlier
                    .take(VECCHIA_NEIGHBOURS)
                    .map(|point| order[point.data]);
                column(neighbours.chain([order[place]]).collect(), &entry)
            }));
            first = end;
        }
        Self(columns)
    }

    /// UUᵀ·x.
    pub fn solve(&self, x: &[f64]) -> Vec<f64> {
        let mut y = vec![0.0; x.len()];
        for column in &self.0 {
            let along: f64 = column.iter().map(|&(i, value)| value * x[i]).sum();
            column.iter().for_each(|&(i, value)| y[i] += along * value);
        }
        y
    }
}

/// What is new in the last of these `observations`, given the others, at a variance of 1.
fn column(observations: Vec<usize>, entry: &impl Fn(usize, usize) -> f64) -> Column {
    let last = observations.len() - 1;
    let lower_triangle = |a: usize, b: usize| {
        if a >= b {
            entry(observations[a], observations[b])
        } else {
            0.0
        }
    };
    let Some(lower) = Lower::of(Mat::from_fn(last + 1, last + 1, lower_triangle)) else {
        // Rounding has swamped the noise, so the neighbours are left out.
        let own = observations[last];
        return vec![(own, entry(own, own).sqrt().recip())];
    };
    let mut weights = Mat::from_fn(last + 1, 1, |a, _| f64::from(a == last));
    lower.solve(weights.as_mut());
    let std = lower.0[(last, last)];
    let values = weights.col_as_slice(0).iter().map(|weight| weight * std);
    observations.into_iter().zip(values).collect()
}
