//! A [`System`] at work: its products and its true residual, in units where the data is near 1.

use super::metric::{Length, Metric, Pair, ensure_no_overflow};
use super::residual_block::ResidualBlock;
use super::stopping::Sizes;
use super::{Kind, Penalty, Preconditioner, Shift, System, Weighting};
use crate::Result;
use crate::krylov::batch::Operand;
use crate::operator::Identity;
use crate::vector::{Dot, Probes, Vector, dot, epsilon, power_of_two_near};

/// The penalty's block of the operator [B; L] and of u.
enum PenaltyBlock<'a, V: Vector + ?Sized> {
    None,
    Unit {
        u: Pair<V>,
        mask: Option<(&'a V, V::Owned)>,
    },
    Rows {
        block: ResidualBlock<'a, V>,
        z: V::Owned,
    },
}

pub(super) struct Equations<'a, V: Vector + ?Sized> {
    pub system: &'a System<'a, V>,
    /// The true x is this times the working one.
    pub x_unit: f64,
    /// The true residual is this times the working one, and the system's gain.
    pub data_unit: f64,
    /// The length of the working data, or of the right-hand side of the normal equations.
    pub data_norm: f64,
    /// The same, as it would be without cancellation in a singular metric.
    pub gross_data_norm: f64,
    pub preconditioner: Option<Preconditioner<'a, V>>,
    /// The working right-hand side of the normal equations is this times the system's.
    rhs_factor: f64,
    identity: &'a Identity<V>,
    fit: ResidualBlock<'a, V>,
    penalty: PenaltyBlock<'a, V>,
}

impl<'a, V: Vector + ?Sized> Equations<'a, V> {
    /// `identity` is what a precision weights.
    pub async fn new(system: &'a System<'a, V>, identity: &'a Identity<V>) -> Result<Self> {
        let data = system.right.data;
        let cols = system.matrix.operand.operator.shape().cols;
        let largest = system
            .right
            .normal
            .map_or_else(|| system.rows.max_abs(data), |rhs| system.cols.max_abs(rhs))?;
        let in_penalty = system
            .right
            .in_penalty
            .map_or(Ok(0.0), |target| system.cols.max_abs(target))?;
        let data_unit = power_of_two_near(largest.max(in_penalty / system.right.gain));
        let mut fit = ResidualBlock::new(
            system.matrix.operand,
            system.matrix.name,
            system.weighting,
            data,
        )?
        .with_factor(system.matrix.factor)?;
        fit.u.axpby(1.0 / data_unit / fit.folded, data, 0.0);

        // Without a unit penalty nothing fixes the size of B, and its square may be out of range.
        let free_scale = matches!(
            system.kind,
            Kind::LeastSquares(Penalty::None | Penalty::Regulariser(_) | Penalty::Precision(_))
        );
        let free_scale = free_scale && system.right.in_penalty.is_none();
        let mut gradient = free_scale.then(|| data.zeros_like(cols)).transpose()?;
        let [square] = system
            .rows
            .sum([fit.apply_adjoint(gradient.as_deref_mut()).await?])?;
        let data_norm = fit.settle(square, &system.rows)?.sqrt();
        let factor = match (&system.kind, gradient) {
            (Kind::Symmetric(Shift::AtLeast(least)), _) => 1.0 / least,
            (_, Some(gradient)) => {
                let size = power_of_two_near(fit.z_scale() * system.cols.max_abs(&*gradient)?);
                if size.log2().abs() > -epsilon::<V>().log2() {
                    1.0 / size
                } else {
                    1.0
                }
            }
            _ => 1.0,
        };
        let fit = fit.with_factor(factor * system.matrix.factor)?;

        let unit = |mask: Option<&'a V>| -> Result<_> {
            let mask = mask
                .map(|mask| data.zeros_like(cols).map(|masked| (mask, masked)))
                .transpose()?;
            Ok(PenaltyBlock::Unit {
                u: Pair::zeros(data, cols, system.metric.is_some())?,
                mask,
            })
        };
        let block = |operator, name, weighting| -> Result<_> {
            let block = ResidualBlock::new(Operand::alone(operator), name, weighting, data)?
                .with_factor(factor)?;
            Ok(PenaltyBlock::Rows {
                block,
                z: data.zeros_like(cols)?,
            })
        };
        const PRECISION: &str = "the prior precision";
        let penalty = match system.kind {
            Kind::Symmetric(_) | Kind::LeastSquares(Penalty::None) => PenaltyBlock::None,
            Kind::LeastSquares(Penalty::Unit) => unit(None)?,
            Kind::LeastSquares(Penalty::Masked(mask)) => unit(Some(mask))?,
            Kind::LeastSquares(Penalty::Regulariser(l)) => {
                block(l, "the regulariser", Weighting::Diagonal(None))?
            }
            Kind::LeastSquares(Penalty::Precision(q)) => {
                block(identity, PRECISION, Weighting::Full(q, PRECISION))?
            }
        };
        let x_unit = data_unit * system.right.gain * factor;
        let rhs_factor = factor / data_unit / system.right.gain;
        let mut equations = Self {
            system,
            x_unit,
            data_unit,
            data_norm,
            gross_data_norm: data_norm,
            preconditioner: None,
            rhs_factor,
            identity,
            fit,
            penalty,
        };
        if system.right.in_penalty.is_some() {
            let sizes = equations
                .measure(Some(&equations.zeros()?), &mut equations.zeros()?)
                .await?;
            equations.data_norm = sizes.residual;
            equations.gross_data_norm = sizes.residual;
        }
        if let Some(rhs) = system.right.normal {
            let mut pair = equations.zeros()?;
            pair.dual.axpby(rhs_factor, rhs, 0.0);
            let length = equations.length_of(&mut pair).await?;
            equations.data_norm = length.at_most();
            equations.gross_data_norm = length.gross::<V>();
        }
        Ok(equations)
    }

    pub fn zeros(&self) -> Result<Pair<V>> {
        Pair::zeros(
            self.system.right.data,
            self.system.cols.held().len(),
            self.system.metric.is_some(),
        )
    }

    /// What turns a gradient into a direction: the metric or the preconditioner.
    pub fn preconditioning(&self) -> Option<Metric<'a, V>> {
        let of = |preconditioner: Preconditioner<'a, V>| Metric {
            operand: preconditioner.inverse,
            name: "the preconditioner",
            magnitudes: None,
            stored_epsilon: epsilon::<V>(),
        };
        self.system.metric.or(self.preconditioner.map(of))
    }

    /// The system's start, in working units.
    pub async fn start(&self) -> Result<Option<Pair<V>>> {
        let Some(start) = self.system.start else {
            return Ok(None);
        };
        let mut x = self.zeros()?;
        x.dual.axpby(1.0 / self.x_unit, start.x, 0.0);
        // So far off that the products could overflow, it is no use.
        if !(self.system.cols.max_abs(&*x.dual)? * epsilon::<V>().powi(-2)).is_finite() {
            return Ok(None);
        }
        x.apply_metric(self.system.metric.as_ref()).await?;
        Ok(Some(x))
    }

    /// Whether the penalty is ⟨x, x̂⟩ in the solver's own geometry, which needs no block of u.
    pub fn has_unit_penalty(&self) -> bool {
        matches!(self.penalty, PenaltyBlock::Unit { mask: None, .. })
            && self.preconditioner.is_none()
    }

    /// u ← [B; L]·v − αu and z ← [B; L]ᵀM·u, with or without L. Returns ‖u‖²_M for each block, and
    /// the factor that z still lacks. One reduction.
    pub async fn step(
        &mut self,
        v: &Pair<V>,
        alpha: f64,
        z: &mut V,
        with_penalty: bool,
    ) -> Result<([f64; 2], f64)> {
        let fit = self.fit.step(v.primal(), alpha, z).await?;
        let (penalty, z_scale) = if with_penalty {
            (self.step_penalty(v, alpha, z).await?, 1.0)
        } else {
            (0.0, self.fit.z_scale())
        };
        Ok((self.settle(fit, penalty)?, z_scale))
    }

    /// Adds the penalty's part to the z that the fit left, which then lacks no factor.
    async fn step_penalty(&mut self, v: &Pair<V>, alpha: f64, z: &mut V) -> Result<f64> {
        let (square, scale, adjoint): (f64, f64, &V) = match &mut self.penalty {
            PenaltyBlock::None => {
                z.scale(self.fit.z_scale());
                return Ok(0.0);
            }
            PenaltyBlock::Rows { block, z } => {
                (block.step(v.primal(), alpha, z).await?, block.z_scale(), z)
            }
            PenaltyBlock::Unit { u, mask: None } => (u.axpby_square(1.0, v, -alpha)?, 1.0, &u.dual),
            PenaltyBlock::Unit {
                u,
                mask: Some((mask, masked)),
            } => {
                u.axpby(1.0, v, -alpha);
                masked.set_product(mask, &u.dual);
                (dot(u.primal(), masked)?, 1.0, masked)
            }
        };
        z.axpby(scale, adjoint, self.fit.z_scale());
        Ok(square)
    }

    fn settle(&self, fit: f64, penalty: f64) -> Result<[f64; 2]> {
        let System { rows, cols, .. } = self.system;
        let [fit, penalty] = rows.sum_beside(fit, cols, penalty)?;
        let penalty = match &self.penalty {
            PenaltyBlock::Rows { block, .. } => block.settle(penalty, cols)?,
            _ => ensure_no_overflow(penalty).map(|()| penalty.max(0.0))?,
        };
        Ok([self.fit.settle(fit, rows)?, penalty])
    }

    /// Names the operator if its transposed product, in `z`, is the cause of `error`.
    pub fn blame(&self, z: &V, error: crate::Error) -> crate::Error {
        self.fit.blame(z, error)
    }

    /// q ← H·p, for the normal equations of a least-squares system. Returns ⟨p, Hp⟩. One reduction.
    pub async fn curvature(&mut self, p: &Pair<V>, q: &mut V) -> Result<f64> {
        let Kind::Symmetric(shift) = self.system.kind else {
            if !self.has_unit_penalty() {
                return Ok(self.step(p, 0.0, q, true).await?.0.iter().sum());
            }
            let fit = self.fit.step(p.primal(), 0.0, q).await?;
            q.axpby(1.0, &p.dual, self.fit.z_scale());
            return Ok(self.settle(fit, dot(p.primal(), &p.dual)?)?.iter().sum());
        };
        self.fit.apply(p.primal(), q).await?;
        match shift {
            Shift::InverseMetric(..) => q.axpby(1.0, &p.dual, self.fit.folded),
            _ if self.fit.folded != 1.0 => q.scale(self.fit.folded),
            _ => {}
        }
        let [curvature] = self.system.cols.sum([dot(p.primal(), q)?])?;
        ensure_no_overflow(curvature).map(|()| curvature)
    }

    /// Sets `gradient` at `x` (zero if absent) from the true residual, which stays in u for LSQR.
    pub async fn measure(&mut self, x: Option<&Pair<V>>, gradient: &mut Pair<V>) -> Result<Sizes> {
        let metric = self.system.metric.as_ref();
        let cols = &self.system.cols;
        // The short cut at zero has no room for the penalty's data.
        let zero = (x.is_none() && self.system.right.in_penalty.is_some())
            .then(|| self.zeros())
            .transpose()?;
        let x = x.or(zero.as_ref());
        let mut sizes = Sizes::default();
        if let Some(x) = x {
            let [square, gross] = cols.sum(x.squares(metric)?)?;
            sizes.iterate = square.max(0.0).sqrt();
            sizes.gross = gross.sqrt();
        }
        sizes.answer = sizes.iterate;
        let folded = self.fit.folded;
        let z = &mut *gradient.dual;
        self.fit.u.axpby(
            if x.is_some() { 1.0 } else { -1.0 } / self.data_unit / folded,
            self.system.right.data,
            0.0,
        );
        match (&self.system.kind, x) {
            (Kind::Symmetric(_), None) => z.axpby(folded, &self.fit.u, 0.0),
            (Kind::Symmetric(shift), Some(x)) => {
                self.fit.apply(x.primal(), z).await?;
                let terms = [Dot::of(x.primal(), z), Dot::of(x.primal(), &self.fit.u)];
                let [mut curvature, along_data] = cols.dots(terms)?.map(|dot| folded * dot);
                z.axpby(-folded, &self.fit.u, folded);
                if let Shift::InverseMetric(..) = shift {
                    sizes.answer = curvature.max(0.0).sqrt();
                    curvature += sizes.iterate.powi(2);
                    z.axpby(1.0, &x.dual, 1.0);
                }
                sizes.worse_than_zero = curvature > 2.0 * along_data;
            }
            (Kind::LeastSquares(_), None) => {
                self.fit.apply_adjoint(Some(z)).await?;
                z.scale(self.fit.z_scale());
                sizes.residual = self.data_norm;
                sizes.misfit = self.data_norm;
                match &mut self.penalty {
                    PenaltyBlock::None => {}
                    PenaltyBlock::Unit { u, .. } => u.scale(0.0),
                    PenaltyBlock::Rows { block, .. } => block.u.scale(0.0),
                }
            }
            (Kind::LeastSquares(_), Some(x)) => {
                let fit = self.fit.step(x.primal(), 1.0, z).await?;
                let mut target_share = 0.0;
                if let (PenaltyBlock::Rows { block, .. }, Some(target)) =
                    (&mut self.penalty, self.system.right.in_penalty)
                {
                    block.u.axpby(
                        1.0 / self.data_unit / self.system.right.gain / block.folded,
                        target,
                        0.0,
                    );
                    target_share = 1.0;
                }
                let penalty = self.step_penalty(x, target_share, z).await?;
                let [fit, penalty] = self.settle(fit, penalty)?;
                sizes.residual = (fit + penalty).sqrt();
                sizes.misfit = fit.sqrt();
                sizes.penalty = penalty.sqrt();
                sizes.worse_than_zero = zero.is_none() && sizes.residual > self.data_norm;
            }
        }
        self.system
            .right
            .normal
            .inspect(|rhs| z.axpby(-self.rhs_factor, rhs, 1.0));
        sizes.gradient = self
            .length_of(gradient)
            .await
            .map_err(|error| self.blame(&gradient.dual, error))?;
        Ok(sizes)
    }

    /// Sets the primal of a gradient, and returns its length.
    pub async fn length_of(&self, pair: &mut Pair<V>) -> Result<Length> {
        Ok(self.length_beside(pair, None, [], 0).await?.0)
    }

    /// The same, if ⟨dual, dual⟩ may be `known`. The one reduction also completes `others`, whose
    /// last `votes` are counted on every process.
    pub async fn length_beside<const N: usize>(
        &self,
        pair: &mut Pair<V>,
        known: Option<f64>,
        others: [f64; N],
        votes: usize,
    ) -> Result<(Length, [f64; N])> {
        let preconditioning = self.preconditioning();
        let cols = &self.system.cols;
        pair.set_paired(preconditioning.is_some())?;
        pair.apply_metric(preconditioning.as_ref()).await?;
        let plain = if self.system.metric.is_some() {
            0.0
        } else {
            known.map_or_else(|| dot(&*pair.dual, &pair.dual), Ok)?
        };
        let [square, gross] = if preconditioning.is_some() {
            pair.squares(preconditioning.as_ref())?
        } else {
            [plain, 0.0]
        };
        let mut sums = [0.0; 12];
        let sums = &mut sums[..3 + N];
        sums[..3].copy_from_slice(&[square, gross, plain]);
        sums[3..].copy_from_slice(&others);
        cols.sum_with_votes(sums, 3 + N - votes)?;
        let mut length = Length::new([sums[0], sums[1]], pair, preconditioning.as_ref(), cols)?;
        if self.preconditioner.is_some() {
            length.plain = sums[2].sqrt();
            length.noise = 0.0;
        }
        Ok((length, std::array::from_fn(|k| sums[3 + k])))
    }

    /// This process's part of ⟨x, y⟩ for the working data y of a symmetric system.
    pub fn along_data(&self, x: &V) -> Result<f64> {
        Ok(dot(x, self.system.right.data)? / self.data_unit)
    }

    /// ‖H‖ from one step of the power method, for solves that do not reveal it.
    pub async fn probe_norm(&self) -> Result<f64> {
        // The products overwrite u, which holds the measured residual.
        let mut plain = Self::new(self.system, self.identity).await?;
        let mut p = self.zeros()?;
        let mut q = self.zeros()?;
        let held = self.system.cols.held();
        p.dual = Probes::from_offset(held.start).next(self.system.right.data, held.len())?;
        let length = plain.length_of(&mut p).await?.at_most();
        if length == 0.0 {
            return Ok(0.0);
        }
        p.scale(1.0 / length);
        let curvature = plain.curvature(&p, &mut q.dual).await?;
        Ok(if curvature > 0.0 {
            plain.length_of(&mut q).await?.value.powi(2) / curvature
        } else {
            0.0
        })
    }

    /// (y − Bx)/gain at the last measurement of a least-squares system.
    pub fn into_residual(mut self) -> V::Owned {
        self.fit.u.scale(-self.data_unit * self.fit.folded);
        self.fit.u
    }
}
