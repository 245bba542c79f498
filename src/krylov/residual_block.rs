//! One term ‖Bx − y‖²_M of an objective, with its block of LSQR's left vector u.

use super::Weighting;
use super::metric::{ensure_no_overflow, ensure_only_rounding};
use crate::Result;
use crate::krylov::batch::Operand;
use crate::vector::ensure_finite_output;
use crate::vector::{Space, Vector, dot, epsilon, weighted_dot};

/// B is the operand times a factor. An ordinary factor is folded into the scalars, which saves two
/// passes over the unknown. One so extreme that the products could overflow scales the vectors.
pub(super) struct ResidualBlock<'a, V: Vector + ?Sized> {
    operand: Operand<'a, V>,
    name: &'a str,
    weighting: Weighting<'a, V>,
    /// The true u is this times the stored one.
    pub folded: f64,
    /// The factor if it is not folded, with room for the scaled input.
    extreme: Option<(f64, V::Owned)>,
    pub u: V::Owned,
    scratch: V::Owned,
}

impl<'a, V: Vector + ?Sized> ResidualBlock<'a, V> {
    pub fn new(
        operand: Operand<'a, V>,
        name: &'a str,
        weighting: Weighting<'a, V>,
        like: &V,
    ) -> Result<Self> {
        let rows = operand.operator.shape().rows;
        let u = like.zeros_like(rows)?;
        let scratch = like.zeros_like(rows)?;
        Ok(Self {
            operand,
            name,
            weighting,
            folded: 1.0,
            extreme: None,
            u,
            scratch,
        })
    }

    /// Sets the factor. The stored u is then void.
    pub fn with_factor(mut self, factor: f64) -> Result<Self> {
        let ordinary = factor.log2().abs() <= -epsilon::<V>().log2() / 2.0;
        self.folded = if ordinary { factor } else { 1.0 };
        self.extreme = (!ordinary)
            .then(|| self.u.zeros_like(self.operand.operator.shape().cols))
            .transpose()?
            .map(|room| (factor, room));
        Ok(self)
    }

    /// The true z is this times what `step` and `apply_adjoint` leave.
    pub fn z_scale(&self) -> f64 {
        self.folded * self.folded
    }

    /// y ← B·x/`folded`.
    pub async fn apply(&mut self, x: &V, y: &mut V) -> Result {
        self.operand
            .apply(scaled_input(&mut self.extreme, x), y)
            .await
    }

    /// u ← B·v − αu and z ← BᵀM·u. Returns this process's part of ‖u‖²_M.
    pub async fn step(&mut self, v: &V, alpha: f64, z: &mut V) -> Result<f64> {
        let v = scaled_input(&mut self.extreme, v);
        let Weighting::Diagonal(weights) = self.weighting else {
            self.operand.apply(v, &mut self.scratch).await?;
            self.u.axpby(1.0, &self.scratch, -alpha);
            return self.apply_adjoint(Some(z)).await;
        };
        self.operand
            .apply_fused(v, alpha, &mut self.u, &mut self.scratch, weights, z)
            .await?;
        self.finish(weighted_dot(&*self.u, &self.u, weights)?, Some(z))
    }

    /// z ← BᵀM·u, if wanted. Returns this process's part of ‖u‖²_M.
    pub async fn apply_adjoint(&mut self, mut z: Option<&mut V>) -> Result<f64> {
        match self.weighting {
            Weighting::Diagonal(None) => {}
            Weighting::Diagonal(Some(weights)) => self.scratch.set_product(weights, &self.u),
            Weighting::Full(precision, _) => precision.apply(&self.u, &mut self.scratch)?,
        }
        let weighted = if matches!(self.weighting, Weighting::Diagonal(None)) {
            &self.u
        } else {
            &self.scratch
        };
        if let Some(z) = &mut z {
            self.operand.apply_transpose(weighted, z).await?;
        }
        self.finish(dot(&*self.u, weighted)?, z)
    }

    fn finish(&self, square: f64, z: Option<&mut V>) -> Result<f64> {
        if !square.is_finite() {
            ensure_finite_output("apply", &*self.u).map_err(|error| error.at(self.name))?;
        }
        z.zip(self.extreme.as_ref())
            .into_iter()
            .for_each(|(z, (factor, _))| z.scale(*factor));
        Ok(self.z_scale() * square)
    }

    /// Names the operator if the `z` of its last step is what made a sum fail.
    pub fn blame(&self, z: &V, error: crate::Error) -> crate::Error {
        ensure_finite_output("apply_transpose", z)
            .map_or_else(|cause| cause.at(self.name), |()| error)
    }

    /// The global ‖u‖²_M, refused if M has proved invalid.
    pub fn settle(&self, square: f64, space: &Space<'_>) -> Result<f64> {
        ensure_no_overflow(square)?;
        if let Weighting::Full(_, name) = self.weighting
            && square < 0.0
        {
            ensure_only_rounding(
                square / self.z_scale(),
                &*self.u,
                &*self.scratch,
                space,
                name,
            )?;
        }
        Ok(square.max(0.0))
    }
}

fn scaled_input<'a, V: Vector + ?Sized>(
    extreme: &'a mut Option<(f64, V::Owned)>,
    x: &'a V,
) -> &'a V {
    let Some((factor, room)) = extreme else {
        return x;
    };
    room.axpby(*factor, x, 0.0);
    room
}
