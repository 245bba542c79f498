//! What the solvers can be asked to solve.

use super::{BasisLimits, Metric, Preconditioner};
use crate::Result;
use crate::copy::copy_borrowing;
use crate::debug::debug_as;
use crate::error::{ensure, ensure_len, fail};
use crate::krylov::batch::Operand;
use crate::operator::LinearOperator;
use crate::vector::{Space, Vector, ensure_finite};

/// A least-squares problem or a symmetric system, for [`cg`](super::cg()) and [`lsqr`](super::lsqr()).
///
/// Unlike a [`Problem`](crate::Problem), these do not test the operator: see
/// [`check`](crate::operator::check).
#[must_use]
pub struct System<'a, V: Vector + ?Sized = [f64]> {
    pub(crate) matrix: Matrix<'a, V>,
    pub(crate) right: RightHandSide<'a, V>,
    pub(crate) kind: Kind<'a, V>,
    /// The caller vouches that the penalty leaves nothing undetermined.
    pub(crate) is_definite: bool,
    pub(crate) weighting: Weighting<'a, V>,
    /// With a metric K, the solvers iterate on x̂, and the answer is x = K·x̂.
    pub(crate) metric: Option<Metric<'a, V>>,
    pub(crate) start: Option<Guess<'a, V>>,
    pub(crate) rounding: Rounding,
    pub(crate) acceleration: Acceleration<'a, V>,
    pub(crate) rows: Space<'a>,
    pub(crate) cols: Space<'a>,
}

/// B, or H, is `factor` times the operand.
pub(crate) struct Matrix<'a, V: Vector + ?Sized> {
    pub operand: Operand<'a, V>,
    pub factor: f64,
    /// Whom to blame for a NaN.
    pub name: &'a str,
}

pub(crate) struct RightHandSide<'a, V: Vector + ?Sized> {
    /// y is `gain`·`data`, a product that need not fit in a `V`.
    pub data: &'a V,
    pub gain: f64,
    /// Added to the right-hand side of a least-squares system's normal equations. By CG only.
    pub normal: Option<&'a V>,
    /// The t of a penalty ‖Lx − t‖² or ⟨x − t, Q(x − t)⟩. Zero if absent.
    pub in_penalty: Option<&'a V>,
}

/// A guess at x̂.
pub(crate) struct Guess<'a, V: Vector + ?Sized> {
    pub x: &'a V,
    /// The caller vouches that it has no part that the equations leave undetermined.
    pub is_safe: bool,
}

/// The errors that a system has beyond the rounding of each product.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rounding {
    /// The relative error of the products. Unless it is zero, there is no bound.
    pub inexact: f64,
    pub weighting: WeightingRounding,
    /// B is a product G·A. Rounding in G(Aw) grows with ‖G‖·‖A‖, which exceeds ‖GA‖ by far when G
    /// removes most of the prior's variance, as a difference does of a smooth field.
    pub may_cancel: bool,
}

/// What saves iterations. None of it changes the answer.
pub(crate) struct Acceleration<'a, V: Vector + ?Sized> {
    pub preconditioner: Option<Preconditioner<'a, V>>,
    /// Whether a preconditioner that is a factor of H replaces the solver, by Newton's steps.
    pub steps_by_newton: bool,
    pub basis: BasisLimits,
    /// Whether checkpoints carry a forecast, for a caller that may still build a preconditioner.
    pub wants_forecasts: bool,
}

pub(crate) enum Kind<'a, V: Vector + ?Sized> {
    /// Minimise ‖y − Bx‖²_M + penalty.
    LeastSquares(Penalty<'a, V>),
    /// Solve Hx = y.
    Symmetric(Shift<'a>),
}

pub(crate) enum Penalty<'a, V: Vector + ?Sized> {
    None,
    /// ⟨x, x̂⟩, which is ‖x‖² without a metric.
    Unit,
    /// The same, over the entries where this mask of ones and zeros is one.
    Masked(&'a V),
    /// ‖Lx‖².
    Regulariser(&'a dyn LinearOperator<V>),
    /// ⟨x, Qx⟩, for a definite Q.
    Precision(&'a dyn LinearOperator<V>),
}

/// What is known of H from below. A name says whom to blame if that proves false.
#[derive(Clone, Copy)]
pub(crate) enum Shift<'a> {
    /// H is the operator, and positive definite.
    Unknown(&'a str),
    /// H is the operator, and has no eigenvalue below this.
    AtLeast(f64),
    /// H = T + K⁻¹ for the semidefinite operator T, stored with the given ε. Errors are measured
    /// as in observation space: ‖w‖² is ⟨x, Tx⟩.
    InverseMetric(&'a str, f64),
}

/// The M of a norm ‖r‖²_M.
pub(crate) enum Weighting<'a, V: Vector + ?Sized> {
    Diagonal(Option<&'a V>),
    Full(&'a dyn LinearOperator<V>, &'a str),
}

/// The error, in posterior standard deviations, that the data and an ill-conditioned M add to an answer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WeightingRounding {
    /// Per unit of ‖y − Bx‖_M, from the rounding of M.
    pub per_misfit: f64,
    /// Per unit of ‖y‖_M, from rounding the residual before M weights it.
    pub per_data: f64,
    /// From the rounding of y itself, where that is a difference.
    pub in_data: f64,
}

impl<'a, V: Vector + ?Sized> System<'a, V> {
    /// Minimise ‖y − Bx‖² + ‖x‖², to an error bound. Scale B and y to change the balance.
    pub fn ridge(operator: &'a impl LinearOperator<V>, data: &'a V) -> Self {
        Self::new(operator, data, Kind::LeastSquares(Penalty::Unit))
    }

    /// The shortest x that minimises ‖y − Bx‖², with an error estimate.
    pub fn minimum_norm(operator: &'a impl LinearOperator<V>, data: &'a V) -> Self {
        Self::new(operator, data, Kind::LeastSquares(Penalty::None))
    }

    /// Solve Hx = y for a symmetric positive definite H, by CG, with an error estimate.
    pub fn symmetric(operator: &'a impl LinearOperator<V>, data: &'a V) -> Self {
        Self::new(
            operator,
            data,
            Kind::Symmetric(Shift::Unknown("the operator")),
        )
    }

    /// Solve Hx = y for a symmetric H with no eigenvalue below `least` > 0, by CG, to a bound on
    /// ‖x − x*‖_H/√`least` and so on ‖x − x*‖.
    pub fn symmetric_above(operator: &'a impl LinearOperator<V>, data: &'a V, least: f64) -> Self {
        Self::new(operator, data, Kind::Symmetric(Shift::AtLeast(least)))
    }

    pub(crate) fn new(operator: &'a dyn LinearOperator<V>, data: &'a V, kind: Kind<'a, V>) -> Self {
        let shape = operator.shape();
        Self {
            matrix: Matrix {
                operand: Operand::alone(operator),
                factor: 1.0,
                name: "the operator",
            },
            right: RightHandSide {
                data,
                gain: 1.0,
                normal: None,
                in_penalty: None,
            },
            kind,
            is_definite: false,
            weighting: Weighting::Diagonal(None),
            metric: None,
            start: None,
            rounding: Rounding::default(),
            acceleration: Acceleration {
                preconditioner: None,
                steps_by_newton: false,
                basis: BasisLimits::default(),
                wants_forecasts: false,
            },
            rows: Space::whole(shape.rows),
            cols: Space::whole(shape.cols),
        }
    }

    /// Says how the data (`rows`) and the unknown (`cols`) are split over processes. The operator
    /// maps this process's part of one to its part of the other, and does its own exchange.
    ///
    /// The solve becomes collective, with two reductions an iteration. A time budget or an observer
    /// stops all processes. An operator's error does not: see the `mpi` module for that.
    pub fn split(self, rows: Space<'a>, cols: Space<'a>) -> Self {
        Self { rows, cols, ..self }
    }

    /// Iterates with `inverse`, a symmetric positive definite operator near H⁻¹, where H is
    /// I + BᵀB for a ridge system. It changes the work, not the answer or the bound's validity.
    /// A minimum-norm system refuses it.
    pub fn preconditioner(mut self, inverse: &'a impl LinearOperator<V>) -> Self {
        self.acceleration.preconditioner = Some(Preconditioner::given(inverse));
        self
    }

    /// Keeps the search directions orthogonal while they fit in `bytes`. That saves iterations,
    /// and pays if the operator costs more than reading them. It needs whole vectors on the host.
    pub fn reorthogonalised(mut self, bytes: usize) -> Self {
        self.acceleration.basis = BasisLimits {
            bytes,
            iteration_work: f64::INFINITY,
        };
        self
    }

    /// Starts from `guess`, which changes the work and not the answer. A minimum-norm system
    /// refuses it, because the guess's part in the null space would stay.
    pub fn start(mut self, guess: &'a V) -> Self {
        self.start = Some(Guess {
            x: guess,
            is_safe: false,
        });
        self
    }

    /// A copy that borrows the same vectors and operators.
    pub(crate) fn copied(&self) -> Self {
        Self {
            rows: self.rows.clone(),
            cols: self.cols.clone(),
            ..*self
        }
    }

    /// Whether the equations can leave part of x undetermined.
    pub(crate) fn may_be_singular(&self) -> bool {
        !self.is_definite
            && matches!(
                self.kind,
                Kind::LeastSquares(Penalty::None | Penalty::Masked(_) | Penalty::Regulariser(_))
            )
    }

    /// The most steps that exact arithmetic could need.
    pub(super) fn dimension(&self) -> usize {
        match self.kind {
            Kind::LeastSquares(Penalty::None | Penalty::Unit) => {
                self.rows.total().min(self.cols.total())
            }
            _ => self.cols.total(),
        }
    }

    pub(super) fn validate(&self) -> Result {
        let shape = self.matrix.operand.operator.shape();
        ensure_len(
            "the data",
            self.right.data.len(),
            shape.rows,
            "rows of the operator",
        )?;
        ensure_len(
            "the row space",
            self.rows.held().len(),
            shape.rows,
            "rows of the operator",
        )?;
        ensure_len(
            "the column space",
            self.cols.held().len(),
            shape.cols,
            "columns of the operator",
        )?;
        ensure_finite_everywhere("the data", self.right.data, &self.rows)?;
        if let Some(Guess { x: start, is_safe }) = self.start {
            ensure_len(
                "the start",
                start.len(),
                shape.cols,
                "columns of the operator",
            )?;
            ensure_finite_everywhere("the start", start, &self.cols)?;
            ensure!(
                is_safe || !self.may_be_singular(),
                Unsupported,
                "a start could change the minimum-norm answer, as its part in the null space would stay; leave it out"
            );
        }
        if let Some(preconditioner) = &self.acceleration.preconditioner {
            let given = preconditioner.inverse.operator.shape();
            ensure!(
                given.rows == shape.cols && given.cols == shape.cols,
                Shape,
                "the preconditioner is {given}, but the solver has {} unknowns",
                shape.cols
            );
            ensure!(
                !self.may_be_singular(),
                Unsupported,
                "a preconditioner could change which of several answers is found; leave it out, or give a proper prior"
            );
            ensure!(
                self.metric.is_none(),
                Unsupported,
                "this form has a covariance as its preconditioner already; use the weight-space or the precision form"
            );
        }
        if let Kind::Symmetric(shift) = self.kind {
            ensure!(
                shape.rows == shape.cols,
                Shape,
                "a symmetric system must be square, but the operator is {shape}"
            );
            if let Shift::AtLeast(least) = shift {
                ensure!(
                    least.is_normal() && least > 0.0,
                    InvalidInput,
                    "the least eigenvalue is {least}; it must be positive and finite"
                );
            }
        }
        Ok(())
    }
}

fn ensure_finite_everywhere<V: Vector + ?Sized>(what: &str, x: &V, space: &Space<'_>) -> Result {
    if !space.max_abs(x)?.is_finite() {
        ensure_finite(what, &x.to_host()?)?;
        fail!(NotFinite, "{what} is not finite on another process");
    }
    Ok(())
}

debug_as!([V: Vector + ?Sized] System<'_, V>, |this| shape: this.matrix.operand.operator.shape());

copy_borrowing!(
    Matrix,
    RightHandSide,
    Guess,
    Acceleration,
    Kind,
    Penalty,
    Weighting
);
