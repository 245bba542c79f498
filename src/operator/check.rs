//! Seeded tests for an operator of your own.
//!
//! A [`Problem`](crate::Problem) runs the ones that it needs by itself. Each compares two routes
//! to one number on random vectors, and returns their mismatch relative to the typical size of
//! that number. Outputs are filled with NaN first, so one that is not overwritten is caught.

use super::{Fused, LinearOperator, Origin, Shape};
use crate::Result;
use crate::error::{ensure, fail};
use crate::vector::{Probes, Real, Space, Vector, dot, ensure_finite, epsilon, filled, norm, power_of_two_near};

/// Tests that `apply_transpose` is the transpose of `apply`: ⟨Gx, y⟩ = ⟨x, Gᵀy⟩.
pub fn adjoint<T: Real>(operator: &impl LinearOperator<[T]>) -> Result<f64> {
    Tester::<[T]>::new(&[]).adjoint(operator)
}

/// Tests that `apply` is symmetric: ⟨Cx, y⟩ = ⟨x, Cy⟩.
pub fn symmetry<T: Real>(operator: &impl LinearOperator<[T]>) -> Result<f64> {
    Tester::<[T]>::new(&[]).symmetry(operator)
}

/// Tests that `apply` is linear: G(ax + by) = aGx + bGy.
pub fn linearity<T: Real>(operator: &impl LinearOperator<[T]>) -> Result<f64> {
    Tester::<[T]>::new(&[]).linearity(operator)
}

/// Tests `apply_fused` against the two products, with and without weights and an old `u`.
pub fn fused_step<T: Real>(operator: &impl LinearOperator<[T]>) -> Result<f64> {
    let mut tester = Tester::<[T]>::new(&[]);
    [(0.0, false), (0.0, true), (0.5, false), (0.5, true)]
        .into_iter()
        .try_fold(0.0, |worst, (alpha, weighted)| Ok(tester.fused(operator, alpha, weighted)?.max(worst)))
}

/// The mismatch that rounding explains. An error far below the default tolerance of a solve cannot
/// harm it, and the sums in a large operator's products lose some digits.
pub(crate) fn rounding_mismatch<V: Vector + ?Sized>(shape: Shape) -> f64 {
    let sums = 4.0 * (shape.rows.max(shape.cols) as f64).sqrt();
    (epsilon::<V>() * sums.max(100.0)).max(1e-11)
}

/// Runs the tests on vectors that are stored like `like`.
pub(crate) struct Tester<'a, V: ?Sized> {
    like: &'a V,
    tolerance: Option<f64>,
    probes: Probes,
    /// Where the operator maps one split vector to another, what completes the sums.
    space: Space<'a>,
}

impl<'a, V: Vector + ?Sized> Tester<'a, V> {
    pub(crate) fn new(like: &'a V) -> Self {
        Self { like, tolerance: None, probes: Probes::new(), space: Space::whole(0) }
    }

    /// For an operator between vectors that are split like `space`. The tests become collective.
    pub(crate) fn over(self, space: Space<'a>) -> Self {
        Self { probes: Probes::from_offset(space.held().start), space, ..self }
    }

    /// Tests each user's part of `operator` as a solver will use it. Returns the largest mismatch
    /// that rounding does not explain, which is zero unless the tolerance was raised.
    pub(crate) fn user_parts(&mut self, operator: &dyn LinearOperator<V>) -> Result<f64> {
        match operator.origin() {
            Origin::Library => Ok(0.0),
            Origin::User => {
                let mismatch = self.adjoint(operator)?.max(self.fused(operator, 0.5, true)?);
                Ok(if mismatch > rounding_mismatch::<V>(operator.shape()) { mismatch } else { 0.0 })
            }
            Origin::Inexact(inner, tolerance) => {
                Self { tolerance: Some(tolerance), ..Self::new(self.like).over(self.space.clone()) }.user_parts(inner)
            }
            Origin::Parts(parts) => parts.into_iter().try_fold(0.0, |worst, (name, part)| {
                Ok(self.user_parts(part).map_err(|error| error.at(name))?.max(worst))
            }),
        }
    }

    fn adjoint(&mut self, operator: &dyn LinearOperator<V>) -> Result<f64> {
        let (left, right, mismatch) =
            self.both_sides(operator, "apply_transpose", |y, x| operator.apply_transpose(y, x))?;
        if !self.passes(mismatch, operator) && !self.space.is_shared() {
            // A source term or a fixed boundary value looks like a wrong transpose.
            self.linearity(operator)?;
        }
        ensure!(
            self.passes(mismatch, operator),
            WrongTranspose,
            "the transpose is wrong: ⟨Gx, y⟩ = {left:.6e} but ⟨x, Gᵀy⟩ = {right:.6e}, a mismatch of {mismatch:.1e}. \
             Does `apply_transpose` mirror each step of `apply`, and add up repeated cells? \
             If the transpose is knowingly inexact, wrap the operator in `InexactAdjoint`"
        );
        Ok(mismatch)
    }

    pub(crate) fn symmetry(&mut self, operator: &dyn LinearOperator<V>) -> Result<f64> {
        let shape = operator.shape();
        ensure!(shape.rows == shape.cols, Shape, "a symmetric operator must be square, but this is {shape}");
        let (left, right, mismatch) = self.both_sides(operator, "apply", |y, x| operator.apply(y, x))?;
        ensure!(
            self.passes(mismatch, operator),
            NotSymmetric,
            "not symmetric: ⟨Cx, y⟩ = {left:.6e} but ⟨x, Cy⟩ = {right:.6e}. \
             Does `apply` treat both directions and both ends of each axis alike?"
        );
        Ok(mismatch)
    }

    fn linearity(&mut self, operator: &dyn LinearOperator<V>) -> Result<f64> {
        let shape = operator.shape();
        let (a, b) = (1.75, -0.375);
        let (mut x, y) = (self.probe(shape.cols)?, self.probe(shape.cols)?);
        let mut expected = self.forward(operator, &x)?;
        expected.axpby(b, &*self.forward(operator, &y)?, a);
        x.axpby(b, &y, a);
        let found = self.forward(operator, &x)?;
        let mismatch = self.difference(&found, expected)?;
        ensure!(
            self.passes(mismatch, operator),
            NotLinear,
            "not linear: G(ax + by) differs from aGx + bGy by {mismatch:.1e} of its size. \
             Subtract a constant term from the data; for a nonlinear model, use `GaussNewton`"
        );
        Ok(mismatch)
    }

    fn fused(&mut self, operator: &dyn LinearOperator<V>, share: f64, weighted: bool) -> Result<f64> {
        let Shape { rows, cols } = operator.shape();
        let (mut v, mut u, mut spare) = (self.probe(cols)?, self.probe(rows)?, self.probe(rows)?);
        let mut weights = self.like.zeros_like(rows)?;
        weights.set_product(&spare, &spare);
        let weights = weighted.then_some(&*weights);

        // In units where G·v is near 1, so that neither term of u hides the other.
        let mut expected_u = self.forward(operator, &v)?;
        let unit = power_of_two_near(self.space.max_abs(&*expected_u)?);
        v.scale(1.0 / unit);
        expected_u.axpby(-share, &u, 1.0 / unit);
        weights.inspect(|weights| spare.set_product(weights, &expected_u));
        let y = if weighted { &spare } else { &expected_u };
        let expected_z = self.output("apply_transpose", cols, |z| operator.apply_transpose(y, z))?;

        // A step that reads its scratch before writing it must not find D·u there.
        let scratch = &mut *spare;
        scratch.axpby(1.0, &u, 0.0);
        let z = self.output("apply_fused", cols, |z| {
            operator.apply_fused(Fused { v: &v, alpha: share, u: &mut u, weights, z, scratch })
        })?;
        let (in_u, in_z) = (self.difference(&u, expected_u)?, self.difference(&z, expected_z)?);
        ensure!(
            self.passes(in_u, operator) && self.passes(in_z, operator),
            WrongFusedStep,
            "`apply_fused` differs from the two products by {in_u:.1e} in u and {in_z:.1e} in z. \
             It must set u ← G·v − αu, then z ← Gᵀ·D·u, and repeated calls must give the same result"
        );
        Ok(in_u.max(in_z))
    }

    /// ⟨Gx, y⟩, ⟨x, back(y)⟩ and their mismatch.
    fn both_sides(
        &mut self,
        operator: &dyn LinearOperator<V>,
        method: &str,
        back: impl Fn(&V, &mut V) -> Result,
    ) -> Result<(f64, f64, f64)> {
        let Shape { rows, cols } = operator.shape();
        let (x, y) = (self.probe(cols)?, self.probe(rows)?);
        let forth = self.forward(operator, &x)?;
        let returned = self.output(method, cols, |output| back(&y, output))?;
        let [left, right] = self.space.sum([dot(&*forth, &*y)?, dot(&*x, &*returned)?])?;
        // The probes' entries are near 1, so these norms are the typical size of either side.
        let size = self.length(&forth)?.max(self.length(&returned)?);
        Ok((left, right, if left == right { 0.0 } else { (left - right).abs() / size }))
    }

    fn length(&self, x: &V) -> Result<f64> {
        self.space.length(norm(x)?)
    }

    /// ‖a − b‖ relative to the larger of the two.
    fn difference(&self, a: &V, mut b: V::Owned) -> Result<f64> {
        let size = self.length(a)?.max(self.length(&b)?);
        b.axpby(1.0, a, -1.0);
        let gap = self.length(&b)?;
        Ok(if gap == 0.0 { 0.0 } else { gap / size })
    }

    fn passes(&self, mismatch: f64, operator: &dyn LinearOperator<V>) -> bool {
        mismatch <= self.tolerance.unwrap_or_else(|| rounding_mismatch::<V>(operator.shape()))
    }

    fn probe(&mut self, len: usize) -> Result<V::Owned> {
        self.probes.next(self.like, len)
    }

    fn forward(&mut self, operator: &dyn LinearOperator<V>, x: &V) -> Result<V::Owned> {
        self.output("apply", operator.shape().rows, |y| operator.apply(x, y))
    }

    fn output(&self, method: &str, len: usize, mut product: impl FnMut(&mut V) -> Result) -> Result<V::Owned> {
        let unset = || self.like.upload(filled(len, || V::Scalar::of(f64::NAN))?);
        let mut onto = |mut output: V::Owned| {
            product(&mut output).map_err(|error| error.at(format!("`{method}` on a test vector"))).map(|()| output)
        };
        let output = onto(unset()?)?;
        let Err(error) = ensure_finite_output(method, &*output) else { return Ok(output) };
        if self.space.is_shared() {
            // The other processes would not join in a second call.
            return Err(error.at("on a test vector, whose output must be overwritten"));
        }
        let depends_on_old_output =
            onto(self.like.zeros_like(len)?)?.max_abs()?.is_finite() && !onto(unset()?)?.max_abs()?.is_finite();
        ensure!(
            !depends_on_old_output,
            WrongTranspose,
            "`{method}` adds to its output or leaves entries unset. It must overwrite them all: fill it with zeros first"
        );
        Err(error.at("on a test vector"))
    }
}

/// Refuses a NaN or an infinity that `method` returned.
pub(crate) fn ensure_finite_output<V: Vector + ?Sized>(method: &str, output: &V) -> Result {
    if !output.max_abs()?.is_finite() {
        ensure_finite(&format!("the output of `{method}`"), &output.to_host()?)?;
        fail!(NotFinite, "the output of `{method}` is not finite");
    }
    Ok(())
}
