//! A start for the constrained form, from a preconditioned solve in observation space.
//!
//! That form has C as its metric, and so no room for a preconditioner. But b = GᵀRz for the z with
//! (I + RGCGᵀR)z = Ry′, where R whitens the noise, and that system has a good one. The form then
//! measures b as it would any start, so its bound owes nothing to this solve.

use std::sync::Arc;

use super::Request;
use crate::Result;
use crate::costs::{self, VECCHIA_BYTES, VECCHIA_MOST_ITERATIONS, VECCHIA_ROW};
use crate::formulation::Posed;
use crate::krylov::{Kind, Limits, Preconditioner, Shift, Solver, System, Tolerance, solve};
use crate::operator::{
    ByProducts, Entries, LinearOperator, OnHost, Pointwise, Product, Shape, Terms, Transpose,
    Weights, pointwise_of, product,
};
use crate::precondition::{Hessian, Vecchia};
use crate::vector::{Vector, convert, epsilon};

/// The residual in observation space bounds the error only once the stiffest direction has multiplied it.
const TOLERANCE_SHARE: f64 = 1e-4;

pub(super) struct HeadStart<'a, 'b, V: Vector + ?Sized> {
    request: &'a Request<'a, 'b, V>,
    posed: Posed<'a, V>,
    forward: &'a dyn Entries,
    covariance: &'a dyn LinearOperator<V>,
    /// The covariance is this factor times those entries.
    entries: (f64, &'a dyn Pointwise),
    /// The plain iterations after which it is worth its cost.
    due_after: usize,
}

impl<'a, 'b, V: Vector + ?Sized> HeadStart<'a, 'b, V> {
    /// For readings at points, with independent noise, of a field whose covariance is known pair by pair.
    pub fn new(request: &'a Request<'a, 'b, V>, posed: Posed<'a, V>) -> Option<Self> {
        let model = request.data.model;
        let covariance = &*posed.operators.covariance.as_ref()?.operator;
        let entries = pointwise_of(covariance)?;
        let forward = model.forward.entries()?;
        let Shape { rows, cols } = model.forward.shape();
        let serves = !model.prior.has_flat_part()
            && request.choices.method.is_none()
            && request.choices.leave_iterations_open()
            && request.rhs.is_none()
            && model.spaces.group.is_none()
            && Hessian::of(posed).has_diagonal_weighting()
            && forward.stored() <= VECCHIA_ROW * rows
            && VECCHIA_BYTES * rows as f64 <= posed.operators.budget;
        // With a factor at hand there is no reason to wait, unless a user's start may end the run sooner.
        let is_ready = request.data.is_complete
            && request.batch.learnt.vecchia.get().is_some()
            && request.choices.start.is_none();
        let iteration = costs::of_iteration(posed.operators.work, rows + cols);
        let cost = costs::of_vecchia(rows, forward.stored(), iteration);
        serves.then_some(Self {
            request,
            posed,
            forward,
            covariance,
            entries,
            due_after: if is_ready { 0 } else { (cost / 2.0) as usize },
        })
    }

    /// Whether a run should give way to it after these `iterations`. It is of use only once it is done.
    pub fn is_due(&self, iterations: usize, limits: &Limits<'_>) -> bool {
        let needed = iterations + VECCHIA_MOST_ITERATIONS / 2;
        iterations >= self.due_after && limits.reached(needed).is_none()
    }

    /// b, and the iterations that it took.
    pub fn solve(&self, limits: &Limits<'_>) -> Result<(V::Owned, usize)> {
        let data = self.posed.data;
        let like = data.model.like;
        let mut roots = Hessian::of(self.posed).row_roots()?;
        roots.scale(data.noise.gain);
        let factor = self.factor(&roots);

        let whitening = Weights::<V>(like.upload(convert(&roots))?);
        let whitened = Product::new(&whitening, &data.forward)?;
        let len = roots.len();
        let signal = |z: &V, sum: &mut V| {
            let b = product(&Transpose::new(&whitened), z)?;
            whitened.apply(&*product(self.covariance, &*b)?, sum)?;
            sum.axpby(1.0, z, 1.0);
            Ok(())
        };
        let matrix = ByProducts {
            len,
            product: signal,
        };
        let inverse = OnHost {
            shape: Shape::new(len, len),
            product: |x: Vec<f64>, _| factor.solve(&x),
        };
        let y = product(&whitening, &*data.innovation)?;
        let mut system = System::new(&matrix, &*y, Kind::Symmetric(Shift::AtLeast(0.5)));
        system.acceleration.preconditioner = Some(Preconditioner::given(&inverse));

        let tolerance = TOLERANCE_SHARE * Tolerance::relative(limits.tolerance, epsilon::<V>());
        let most = limits.done + VECCHIA_MOST_ITERATIONS;
        let limits = Limits {
            tolerance: Some(Tolerance::Relative(tolerance)),
            iteration_budget: Some(limits.iteration_budget.map_or(most, |own| own.min(most))),
            observer: None,
            ..limits.clone()
        };
        let solved = solve(&system, Solver::Cg, &limits)?;
        let b = product(&Transpose::new(&whitened), solved.x.primal())?;
        Ok((b, solved.summary.iterations))
    }

    fn factor(&self, roots: &[f64]) -> Arc<Vecchia> {
        let kept = &self.request.batch.learnt.vecchia;
        let is_shared = self.posed.data.is_complete;
        if let Some(factor) = kept.get().filter(|_| is_shared) {
            return factor.clone();
        }
        let (variance, covariance) = self.entries;
        let roots: Vec<f64> = roots.iter().map(|root| root * variance.sqrt()).collect();
        let rows = Terms::new(self.forward, roots.len());
        let factor = Arc::new(Vecchia::new(&rows, &roots, covariance));
        if is_shared {
            kept.get_or_init(|| factor.clone());
        }
        factor
    }
}
