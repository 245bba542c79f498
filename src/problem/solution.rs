//! The answer of a solve.

use std::ops::Range;

use super::{Report, Signature};
use crate::Error;
use crate::debug::debug_as;
use crate::formulation::{Earlier, Part, Provenance};
use crate::vector::{Real, convert};

/// The posterior mean u, the other views of it, and a [`Report`]. It can start a later solve.
///
/// ```
/// use weightspace::{Noise, Options, Prior, Problem, operator::Diagonal};
///
/// let problem = Problem::new(Diagonal::new([3.0, 3.0])?, Noise::std(1.0)?, Prior::std(1.0)?)?;
/// let solution = problem.solve(&[6.0, 0.0])?;
/// assert!(f64::abs(solution.u()[0] - 1.8) <= solution.report().accuracy.bound().unwrap_or(0.0));
/// assert!(f64::abs(solution.residual()[0] - 0.6) < 1e-6);
/// let nearby = problem.solve_with(&[6.1, 0.0], Options::new().start(&solution))?;
/// assert!(nearby.report().warm_start);
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone)]
pub struct Solution<T = f64> {
    pub(crate) vectors: Vectors<T>,
    pub(super) blocks: Vec<Range<usize>>,
    pub(crate) report: Report,
    pub(super) provenance: Provenance,
    pub(crate) signature: Signature,
    /// A robust fit's factor on each observation's weight.
    pub(crate) weights: Option<Vec<T>>,
}

#[derive(Clone)]
pub(crate) struct Vectors<T> {
    pub u: Vec<T>,
    pub w: Option<Vec<T>>,
    pub b: Vec<T>,
    /// The b with u = m + Cb, or the z with u = m + CGᵀz, if that was the solver's unknown.
    pub iterated_b: Option<Vec<T>>,
    pub z: Option<Vec<T>>,
    pub residual: Vec<T>,
}

impl<T: Real> Solution<T> {
    /// The unknown u.
    pub fn u(&self) -> &[T] {
        &self.vectors.u
    }

    /// The unknown u, without a copy.
    pub fn into_u(self) -> Vec<T> {
        self.vectors.u
    }

    /// The part of u that belongs to block `index` of the prior, counted from 0 in the order of
    /// [`followed_by`](crate::Prior::followed_by).
    pub fn block(&self, index: usize) -> Option<&[T]> {
        match self.blocks.get(index) {
            Some(cells) => Some(&self.vectors.u[cells.clone()]),
            None => (index == 0).then_some(&self.vectors.u),
        }
    }

    /// The weights w, with u = m + Aw, if the prior has a factor A. The precision and
    /// pseudoinverse forms do not use A, and give none.
    pub fn w(&self) -> Option<&[T]> {
        self.vectors.w.as_deref()
    }

    /// b = GᵀΣ⁻¹(y − Gu). At the exact answer, u = m + Cb and w = Aᵀb.
    ///
    /// Computed from u, it magnifies u's error: use it for its own sake, not to rebuild u.
    pub fn b(&self) -> &[T] {
        &self.vectors.b
    }

    /// The Lagrange multiplier −b/2 of the constraint Cb = u − m.
    pub fn multiplier(&self) -> Vec<T> {
        self.vectors.b.iter().map(|&b| T::of(-0.5) * b).collect()
    }

    /// y − Gu, with NaN for missing observations.
    pub fn residual(&self) -> &[T] {
        &self.vectors.residual
    }

    /// How the solve went.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The b with u = m + Cb, as exactly as it is known.
    pub(crate) fn iterated_b(&self) -> &Vec<T> {
        self.vectors.iterated_b.as_ref().unwrap_or(&self.vectors.b)
    }

    pub(crate) fn widened(self) -> Solution {
        let Self {
            vectors,
            blocks,
            report,
            provenance,
            signature,
            weights,
        } = self;
        let widen = |values: Vec<T>| convert(&values);
        let vectors = Vectors {
            u: widen(vectors.u),
            w: vectors.w.map(widen),
            b: widen(vectors.b),
            iterated_b: vectors.iterated_b.map(widen),
            z: vectors.z.map(widen),
            residual: widen(vectors.residual),
        };
        Solution {
            vectors,
            blocks,
            report,
            provenance,
            signature,
            weights: weights.map(widen),
        }
    }
}

impl<T: Real> Earlier for Solution<T> {
    fn part(&self, part: Part) -> Option<Vec<f64>> {
        Some(convert(match part {
            Part::U => &self.vectors.u,
            Part::W => self.vectors.w.as_ref()?,
            Part::B => self.iterated_b(),
            Part::Z => self.vectors.z.as_ref()?,
            Part::Residual => &self.vectors.residual,
        }))
    }

    fn unknowns(&self) -> usize {
        self.vectors.u.len()
    }

    fn provenance(&self) -> &Provenance {
        &self.provenance
    }
}

impl Error {
    /// The last iterate of a solve that did not converge, in `f64` whatever the problem's precision.
    /// Give it to [`Options::start`](crate::Options::start) to go on.
    pub fn last_solution(&self) -> Option<&Solution> {
        self.carried()
    }
}

debug_as!([T] Solution<T>, |this| report: this.report);
