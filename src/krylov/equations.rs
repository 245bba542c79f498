//! A [`System`] at work: its products and its true residual, in units where the data is near 1.

use super::metric::{Length, Pair, ensure_no_overflow, ensure_only_rounding};
use super::stopping::Sizes;
use super::{Kind, Penalty, Shift, System, Weighting};
use crate::Result;
use crate::operator::{Fused, Identity, LinearOperator, Scaled};
use crate::vector::{Communicator, Dot, Probes, Space, Vector, dot, epsilon, power_of_two_near, weighted_dot};

/// One term ‖Bx − y‖²_M of an objective, with its block of LSQR's left vector u.
struct Term<'a, V: Vector + ?Sized> {
    operator: Scaled<&'a dyn LinearOperator<V>, V>,
    weighting: Weighting<'a, V>,
    u: V::Owned,
    scratch: V::Owned,
}

impl<'a, V: Vector + ?Sized> Term<'a, V> {
    fn new(operator: &'a dyn LinearOperator<V>, factor: f64, weighting: Weighting<'a, V>, like: &V) -> Result<Self> {
        let rows = operator.shape().rows;
        let (u, scratch) = (like.zeros_like(rows)?, like.zeros_like(rows)?);
        Ok(Self { operator: Scaled::new(factor, operator)?, weighting, u, scratch })
    }

    /// u ← B·v − αu and z ← BᵀM·u. Returns this process's part of ‖u‖²_M.
    fn step(&mut self, v: &V, alpha: f64, z: &mut V) -> Result<f64> {
        let mut step = Fused { v, alpha, u: &mut *self.u, weights: None, z, scratch: &mut *self.scratch };
        match self.weighting {
            Weighting::Diagonal(weights) => {
                self.operator.apply_fused(Fused { weights, ..step })?;
                weighted_dot(&*self.u, &self.u, weights)
            }
            Weighting::Full(..) => {
                step.update_u(&self.operator)?;
                self.pull_back(Some(z))
            }
        }
    }

    /// z ← BᵀM·u, if wanted. Returns this process's part of ‖u‖²_M.
    fn pull_back(&mut self, z: Option<&mut V>) -> Result<f64> {
        match self.weighting {
            Weighting::Diagonal(None) => {}
            Weighting::Diagonal(Some(weights)) => self.scratch.set_product(weights, &self.u),
            Weighting::Full(precision, _) => precision.apply(&self.u, &mut self.scratch)?,
        }
        let weighted = if matches!(self.weighting, Weighting::Diagonal(None)) { &self.u } else { &self.scratch };
        z.map_or(Ok(()), |z| self.operator.apply_transpose(weighted, z))?;
        dot(&*self.u, weighted)
    }

    /// The global ‖u‖²_M, refused if M has proved invalid.
    fn settle<C: Communicator>(&self, square: f64, space: &Space<C>) -> Result<f64> {
        ensure_no_overflow(square)?;
        if let Weighting::Full(_, name) = self.weighting
            && square < 0.0
        {
            ensure_only_rounding(square, (&*self.u, &*self.scratch), space, name)?;
        }
        Ok(square.max(0.0))
    }
}

/// The penalty's block of the operator [B; L] and of u.
enum PenaltyBlock<'a, V: Vector + ?Sized> {
    None,
    Unit { u: Pair<V>, mask: Option<(&'a V, V::Owned)> },
    Term { term: Term<'a, V>, z: V::Owned },
}

pub(super) struct Equations<'a, V: Vector + ?Sized, C> {
    pub system: &'a System<'a, V, C>,
    /// The true x is this times the working one.
    pub x_unit: f64,
    /// The true residual is this times the working one, and the system's gain.
    pub data_unit: f64,
    /// The length of the working data.
    pub data_norm: f64,
    identity: &'a Identity<V>,
    fit: Term<'a, V>,
    penalty: PenaltyBlock<'a, V>,
}

impl<'a, V: Vector + ?Sized, C: Communicator> Equations<'a, V, C> {
    /// `identity` is what a precision weights.
    pub fn new(system: &'a System<'a, V, C>, identity: &'a Identity<V>) -> Result<Self> {
        let (data, cols) = (system.data, system.operator.shape().cols);
        let data_unit = power_of_two_near(system.rows.max_abs(data)?);
        let mut fit = Term::new(system.operator, 1.0, system.weighting, data)?;
        fit.u.axpby(1.0 / data_unit, data, 0.0);

        // Without a unit penalty nothing fixes the size of B, and its square may be out of range.
        let free_scale =
            matches!(system.kind, Kind::LeastSquares(Penalty::None | Penalty::Regulariser(_) | Penalty::Precision(_)));
        let mut gradient = free_scale.then(|| data.zeros_like(cols)).transpose()?;
        let [square] = system.rows.sum([fit.pull_back(gradient.as_deref_mut())?])?;
        let data_norm = fit.settle(square, &system.rows)?.sqrt();
        let factor = match (&system.kind, gradient) {
            (Kind::Symmetric(Shift::AtLeast(least)), _) => 1.0 / least,
            (_, Some(gradient)) => {
                let size = power_of_two_near(system.cols.max_abs(&*gradient)?);
                if size.log2().abs() > -epsilon::<V>().log2() { 1.0 / size } else { 1.0 }
            }
            _ => 1.0,
        };
        fit.operator = Scaled::new(factor, system.operator)?;

        let unit = |mask: Option<&'a V>| -> Result<_> {
            let mask = mask.map(|mask| data.zeros_like(cols).map(|masked| (mask, masked))).transpose()?;
            Ok(PenaltyBlock::Unit { u: Pair::zeros(data, cols, system.metric.is_some())?, mask })
        };
        let term = |operator, weighting| -> Result<_> {
            Ok(PenaltyBlock::Term { term: Term::new(operator, factor, weighting, data)?, z: data.zeros_like(cols)? })
        };
        let penalty = match system.kind {
            Kind::Symmetric(_) | Kind::LeastSquares(Penalty::None) => PenaltyBlock::None,
            Kind::LeastSquares(Penalty::Unit) => unit(None)?,
            Kind::LeastSquares(Penalty::Masked(mask)) => unit(Some(mask))?,
            Kind::LeastSquares(Penalty::Regulariser(l)) => term(l, Weighting::Diagonal(None))?,
            Kind::LeastSquares(Penalty::Precision(q)) => term(identity, Weighting::Full(q, "the prior precision"))?,
        };
        Ok(Self { system, x_unit: data_unit * system.gain * factor, data_unit, data_norm, identity, fit, penalty })
    }

    pub fn zeros(&self) -> Result<Pair<V>> {
        Pair::zeros(self.system.data, self.system.operator.shape().cols, self.system.metric.is_some())
    }

    /// The system's start, in working units.
    pub fn start(&self) -> Result<Option<Pair<V>>> {
        let Some(start) = self.system.start else { return Ok(None) };
        let mut x = self.zeros()?;
        x.dual.axpby(1.0 / self.x_unit, start, 0.0);
        // So far off that the products could overflow, it is no use.
        if !(self.system.cols.max_abs(&*x.dual)? * epsilon::<V>().powi(-2)).is_finite() {
            return Ok(None);
        }
        x.raise(self.system.metric.as_ref())?;
        Ok(Some(x))
    }

    /// Whether the penalty is ⟨x, x̂⟩, which a solver can handle without the penalty's block.
    pub fn has_unit_penalty(&self) -> bool {
        matches!(self.penalty, PenaltyBlock::Unit { mask: None, .. })
    }

    /// u ← [B; L]·v − αu and z ← [B; L]ᵀM·u, with or without L. Returns ‖u‖²_M for each block.
    /// One reduction.
    pub fn step(&mut self, v: &Pair<V>, alpha: f64, z: &mut V, with_penalty: bool) -> Result<[f64; 2]> {
        let fit = self.fit.step(v.primal(), alpha, z)?;
        let penalty = if with_penalty { self.step_penalty(v, alpha, z)? } else { 0.0 };
        self.settle(fit, penalty)
    }

    fn step_penalty(&mut self, v: &Pair<V>, alpha: f64, z: &mut V) -> Result<f64> {
        let (square, pulled_back): (f64, &V) = match &mut self.penalty {
            PenaltyBlock::None => return Ok(0.0),
            PenaltyBlock::Term { term, z } => (term.step(v.primal(), alpha, z)?, z),
            PenaltyBlock::Unit { u, mask } => {
                u.axpby(1.0, v, -alpha);
                let dual: &V = match mask {
                    None => &u.dual,
                    Some((mask, masked)) => {
                        masked.set_product(mask, &u.dual);
                        masked
                    }
                };
                (dot(u.primal(), dual)?, dual)
            }
        };
        z.axpby(1.0, pulled_back, 1.0);
        Ok(square)
    }

    fn settle(&self, fit: f64, penalty: f64) -> Result<[f64; 2]> {
        let System { rows, cols, .. } = self.system;
        let [fit, penalty] = rows.sum_beside(fit, cols, penalty)?;
        let penalty = match &self.penalty {
            PenaltyBlock::Term { term, .. } => term.settle(penalty, cols)?,
            _ => ensure_no_overflow(penalty).map(|()| penalty.max(0.0))?,
        };
        Ok([self.fit.settle(fit, rows)?, penalty])
    }

    /// q ← H·p, for the normal equations of a least-squares system. Returns ⟨p, Hp⟩. One reduction.
    pub fn curvature(&mut self, p: &Pair<V>, q: &mut V) -> Result<f64> {
        let Kind::Symmetric(shift) = self.system.kind else {
            if !self.has_unit_penalty() {
                return Ok(self.step(p, 0.0, q, true)?.iter().sum());
            }
            let fit = self.fit.step(p.primal(), 0.0, q)?;
            q.axpby(1.0, &p.dual, 1.0);
            return Ok(self.settle(fit, dot(p.primal(), &p.dual)?)?.iter().sum());
        };
        self.fit.operator.apply(p.primal(), q)?;
        if let Shift::InverseMetric(..) = shift {
            q.axpby(1.0, &p.dual, 1.0);
        }
        let [curvature] = self.system.cols.sum([dot(p.primal(), q)?])?;
        ensure_no_overflow(curvature).map(|()| curvature)
    }

    /// Sets `gradient` at `x` (zero if absent) from the true residual, which stays in u for LSQR.
    pub fn measure(&mut self, x: Option<&Pair<V>>, gradient: &mut Pair<V>) -> Result<Sizes> {
        let (metric, cols) = (self.system.metric.as_ref(), &self.system.cols);
        let mut sizes = Sizes::default();
        if let Some(x) = x {
            let [square, gross] = cols.sum(x.squares(metric)?)?;
            (sizes.iterate, sizes.gross) = (square.max(0.0).sqrt(), gross.sqrt());
        }
        sizes.answer = sizes.iterate;
        self.fit.u.axpby(if x.is_some() { 1.0 } else { -1.0 } / self.data_unit, self.system.data, 0.0);
        match (&self.system.kind, x) {
            (Kind::Symmetric(_), None) => gradient.dual.axpby(1.0, &self.fit.u, 0.0),
            (Kind::Symmetric(shift), Some(x)) => {
                self.fit.operator.apply(x.primal(), &mut gradient.dual)?;
                let terms = [Dot::of(x.primal(), &gradient.dual), Dot::of(x.primal(), &self.fit.u)];
                let [mut curvature, along_data] = cols.dots(terms)?;
                if let Shift::InverseMetric(..) = shift {
                    sizes.answer = curvature.max(0.0).sqrt();
                    curvature += sizes.iterate.powi(2);
                    gradient.dual.axpby(1.0, &x.dual, 1.0);
                }
                gradient.dual.axpby(-1.0, &self.fit.u, 1.0);
                sizes.worse_than_zero = curvature > 2.0 * along_data;
            }
            (Kind::LeastSquares(_), None) => {
                self.fit.pull_back(Some(&mut gradient.dual))?;
                sizes.residual = self.data_norm;
                match &mut self.penalty {
                    PenaltyBlock::None => {}
                    PenaltyBlock::Unit { u, .. } => u.scale(0.0),
                    PenaltyBlock::Term { term, .. } => term.u.scale(0.0),
                }
            }
            (Kind::LeastSquares(_), Some(x)) => {
                let fit = self.fit.step(x.primal(), 1.0, &mut gradient.dual)?;
                let penalty = self.step_penalty(x, 0.0, &mut gradient.dual)?;
                let [fit, penalty] = self.settle(fit, penalty)?;
                (sizes.residual, sizes.penalty) = ((fit + penalty).sqrt(), penalty.sqrt());
                sizes.misfit = fit.sqrt();
                sizes.worse_than_zero = sizes.residual > self.data_norm;
            }
        }
        if x.is_none() {
            sizes.misfit = sizes.residual;
        }
        sizes.gradient = self.length_of(gradient)?;
        Ok(sizes)
    }

    fn length_of(&self, pair: &mut Pair<V>) -> Result<Length> {
        let (metric, cols) = (self.system.metric.as_ref(), &self.system.cols);
        pair.raise(metric)?;
        Length::new(cols.sum(pair.squares(metric)?)?, pair, metric, cols)
    }

    /// This process's part of ⟨x, y⟩ for the working data y of a symmetric system.
    pub fn along_data(&self, x: &V) -> Result<f64> {
        Ok(dot(x, self.system.data)? / self.data_unit)
    }

    /// ‖H‖ from one step of the power method, for solves too short to reveal it.
    pub fn probe_norm(&self) -> Result<f64> {
        let (mut p, mut q) = (self.zeros()?, self.zeros()?);
        let held = self.system.cols.held();
        p.dual = Probes::from_offset(held.start).next(self.system.data, held.len())?;
        let length = self.length_of(&mut p)?.at_most();
        if length == 0.0 {
            return Ok(0.0);
        }
        p.scale(1.0 / length);
        // The products overwrite u, which holds the measured residual.
        let curvature = Self::new(self.system, self.identity)?.curvature(&p, &mut q.dual)?;
        Ok(if curvature > 0.0 { self.length_of(&mut q)?.value.powi(2) / curvature } else { 0.0 })
    }

    /// (y − Bx)/gain at the last measurement of a least-squares system.
    pub fn into_residual(mut self) -> V::Owned {
        self.fit.u.scale(-self.data_unit);
        self.fit.u
    }
}
