//! The forms and methods, the options that pick them, and the library's own pick.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use super::Solution;
use super::observations::Missing;
use super::start::Start;
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, fail};
use crate::gaussian::{Prior, Role, Spread};
use crate::krylov::{Options, Tridiagonal};
use crate::operator::{LinearOperator, Shape};
use crate::vector::{Real, convert};

/// The equations that are solved. All give the same u; they differ in what they need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// Minimise ‖y′ − GAw‖²_Σ + ‖w‖²; u = m + Aw. Needs a factor A of C.
    WeightSpace,
    /// (GᵀΣ⁻¹GC + I)b = GᵀΣ⁻¹y′; u = m + Cb. Needs products with C.
    Constrained,
    /// (GCGᵀ + Σ)z = y′; u = m + CGᵀz. Needs products with C, and no Σ⁻¹. By CG only.
    ObservationSpace,
    /// (GᵀΣ⁻¹G + C⁻¹)(u − m) = GᵀΣ⁻¹y′. Needs a precision, a regulariser or a std above zero.
    Precision,
    /// Minimise with C† over m + range(C). Forms C and its eigenvectors, for up to 2,048 unknowns.
    Pseudoinverse,
    /// The least-squares solution nearest to m, for a flat prior.
    MinimumNorm,
}

/// The algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// LSQR, which loses the fewest digits to rounding.
    Lsqr,
    /// Conjugate gradients.
    Cg,
    /// A truncated singular value decomposition, for an ill-posed matrix with no prior. Asking for it
    /// asks for [`Lu`](Self::Lu), which turns to the SVD where its pivots show no rank.
    Svd,
    /// Newton steps with a Cholesky factor of the Hessian, dense or sparse.
    Cholesky,
    /// Dense Gaussian elimination with complete pivoting, which serves any rank and any weights.
    Lu,
}

impl Method {
    pub(super) fn is_factorisation(self) -> bool {
        !matches!(self, Self::Lsqr | Self::Cg)
    }
}

/// The preconditioner that CG or LSQR ran with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preconditioning {
    /// There was none.
    None,
    /// Columns were scaled.
    Diagonal,
    /// A Cholesky factor of the Hessian.
    Cholesky,
    /// A randomised approximation of this rank.
    Nystrom(usize),
    /// The one from [`Options::preconditioner`].
    Given,
}

impl fmt::Display for Preconditioning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Diagonal => f.write_str("diagonal"),
            Self::Cholesky => f.write_str("Cholesky"),
            Self::Nystrom(rank) => write!(f, "Nyström, rank {rank}"),
            Self::Given => f.write_str("given"),
        }
    }
}

/// How iterations are saved. None changes the answer or weakens its bound.
///
/// The preconditioners serve the weight-space form without flat blocks. One that is asked for and
/// cannot serve, or does not fit in the memory budget, is an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acceleration {
    /// Whichever the operators' sizes and the first iterations show to pay.
    #[default]
    Automatic,
    /// Plain CG or LSQR.
    None,
    /// Keep the search directions orthogonal. It serves every form.
    Reorthogonalised,
    /// Scale by the diagonal of H. Needs a std prior and [column squares](crate::LinearOperator::column_squares).
    Diagonal,
    /// Factor H, or its counterpart in observation space if that is smaller.
    Gram,
    /// Remove the largest eigenvalues of H by a randomised approximation of this rank.
    Nystrom(usize),
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WeightSpace => "weight-space",
            Self::Constrained => "constrained",
            Self::ObservationSpace => "observation-space",
            Self::Precision => "precision",
            Self::Pseudoinverse => "pseudoinverse",
            Self::MinimumNorm => "minimum-norm",
        })
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lsqr => "LSQR",
            Self::Cg => "CG",
            Self::Svd => "SVD",
            Self::Cholesky => "Cholesky",
            Self::Lu => "LU",
        })
    }
}

/// The part of [`Options`] that only a [`Problem`](super::Problem) has. Set it through `Options`.
#[derive(Clone, Default)]
pub struct Choices<'a> {
    pub(crate) form: Option<Form>,
    pub(crate) method: Option<Method>,
    pub(crate) start: Option<Start<'a>>,
    /// A start may leave its mark on what the problem leaves undetermined.
    pub(crate) start_may_persist: bool,
    pub(crate) missing: Missing<'a>,
    pub(crate) innovation: bool,
    pub(crate) acceleration: Acceleration,
    pub(crate) budget: Option<usize>,
    pub(crate) preconditioner: Option<Given<'a>>,
    /// A factor on Σ^(-½), which acts on u as one on the prior's std does.
    pub(crate) strength: Option<f64>,
    size_thresholds: Option<f64>,
    /// Receives the Lanczos matrix of the solve.
    pub(crate) trace: Option<&'a RefCell<Tridiagonal>>,
}

/// A user's preconditioner, whose precision the options' type does not show.
#[derive(Clone)]
pub(crate) struct Given<'a> {
    pub shape: Shape,
    pub product: Rc<WideProduct<'a>>,
}

type WideProduct<'a> = dyn Fn(&[f64]) -> Result<Vec<f64>> + 'a;

impl<'a> Options<'_, Choices<'a>> {
    /// Solve in this form, not the one that the library would pick.
    pub fn form(mut self, form: Form) -> Self {
        self.choices.form = Some(form);
        self
    }

    /// Solve by this method, not the one that the library would pick.
    pub fn method(mut self, method: Method) -> Self {
        self.choices.method = Some(method);
        self
    }

    /// Start from an earlier solution with the same unknowns, of this problem or a related one.
    ///
    /// A start changes the work, never the answer. So it is set aside if it is worse than the prior
    /// mean, or if a flat prior or a regulariser could keep part of it: with those, it must come
    /// from the same forward operator and prior, and from no observation that is now missing.
    pub fn start<S: Real>(mut self, earlier: &'a Solution<S>) -> Self {
        self.choices.start = Some(Start::Solution(earlier));
        self
    }

    /// Start from a guess at u, as with [`start`](Self::start). A prior with a factor or a
    /// covariance refuses this: u cannot be turned back into w or b.
    pub fn start_at<S: Real>(mut self, u: &[S]) -> Self {
        self.choices.start = Some(Start::Point(Rc::new(convert(u))));
        self
    }

    /// Leave out the observations whose flag is true. Their values are not read.
    pub fn missing(mut self, flags: &'a [bool]) -> Self {
        self.choices.missing.flags = Some(flags);
        self
    }

    /// Leave out the observations that equal `marker`, which may be NaN.
    pub fn missing_value(mut self, marker: f64) -> Self {
        self.choices.missing.marker = Some(marker);
        self
    }

    /// Save iterations in this way, not the one that the library would pick.
    pub fn acceleration(mut self, acceleration: Acceleration) -> Self {
        self.choices.acceleration = acceleration;
        self
    }

    /// The memory that may go to saving work: a preconditioner, a basis, the product GA, and the
    /// vectors of solves that run together. Zero still solves.
    ///
    /// The default is a quarter of the stored matrices, from 64 MiB to 2 GiB. Without a budget of
    /// yours, a problem that iterations cannot solve may take up to 4 GiB for a factorisation.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.choices.budget = Some(bytes);
        self
    }

    /// Iterate with `inverse`, a symmetric positive definite operator near H⁻¹. H is I + BᵀB on w
    /// in the weight-space form, and GᵀΣ⁻¹G + C⁻¹ in the precision form. The other forms refuse it.
    ///
    /// A poor one costs iterations, and cannot make the answer or its bound wrong.
    pub fn preconditioner<S: Real>(mut self, inverse: &'a impl LinearOperator<[S]>) -> Self {
        let product = |x: &[f64]| Ok(convert(&super::product(inverse, &convert::<_, S>(x)[..])?));
        self.choices.preconditioner = Some(Given { shape: inverse.shape(), product: Rc::new(product) });
        self
    }

    /// Multiplies the sizes at which one method takes over from another, so that tests can reach both
    /// sides of each with small problems.
    #[doc(hidden)]
    pub fn size_thresholds(mut self, factor: f64) -> Self {
        self.choices.size_thresholds = Some(factor);
        self
    }

    /// The data is y′ = y − G·m already.
    pub fn innovation(mut self) -> Self {
        self.choices.innovation = true;
        self
    }
}

impl Choices<'_> {
    /// The factor on the size thresholds.
    pub(super) fn sizes(&self) -> f64 {
        self.size_thresholds.unwrap_or(1.0)
    }

    /// Refuses a preconditioner that was asked for, where `form` cannot have one.
    pub(super) fn ensure_no_preconditioner(&self, form: Form) -> Result {
        let asked = matches!(self.acceleration, Acceleration::Diagonal | Acceleration::Gram | Acceleration::Nystrom(_));
        ensure!(
            !asked && self.preconditioner.is_none(),
            Unsupported,
            "this preconditioner cannot serve the {form} form with this prior; leave the acceleration to the library"
        );
        Ok(())
    }

    /// The form and method to use. `noise_has_inverse` is false for a Σ known by products alone.
    pub(super) fn pick<A, T: Real>(&self, prior: &Prior<A, T>, noise_has_inverse: bool) -> Result<(Form, Method)> {
        let role = prior.spread.role();
        let allows_cg = self.method.is_none_or(|method| method == Method::Cg);
        let avoids_inner_solves = !noise_has_inverse && !prior.has_flat_part() && allows_cg;
        let form = self.form.unwrap_or(match role {
            None => Form::MinimumNorm,
            Some(Role::Precision | Role::Regulariser) => Form::Precision,
            Some(_) if avoids_inner_solves => Form::ObservationSpace,
            Some(Role::Factor) => Form::WeightSpace,
            Some(Role::Covariance) => Form::Constrained,
        });
        let has_covariance = !matches!(role, None | Some(Role::Regulariser));
        let (serves, needs) = match form {
            Form::WeightSpace => (role == Some(Role::Factor), "a std, a factor or an ensemble"),
            Form::Constrained => (has_covariance, "a covariance"),
            Form::ObservationSpace => (has_covariance && !prior.has_flat_part(), "a covariance and no flat block"),
            Form::Pseudoinverse => (
                matches!(role, Some(Role::Factor | Role::Covariance)) && !prior.has_flat_part(),
                "a covariance or a factor, and no flat block",
            ),
            Form::Precision => (
                match &prior.spread {
                    Spread::Std(std) => std.values().iter().all(|std| std.recip().is_finite()),
                    _ => matches!(role, Some(Role::Precision | Role::Regulariser)),
                },
                "a precision, a regulariser, or a std above zero",
            ),
            Form::MinimumNorm => (role.is_none(), "no spread at all, which is `Prior::flat`"),
        };
        ensure!(serves, Unsupported, "the {form} form needs a prior with {needs}; leave the form to the library");
        let method = match (self.method, form) {
            (Some(Method::Svd), Form::MinimumNorm) => Method::Svd,
            (Some(Method::Svd), _) => fail!(Unsupported, "the SVD serves only a flat prior; use LSQR or CG"),
            (Some(Method::Lsqr), Form::ObservationSpace) => {
                fail!(
                    Unsupported,
                    "the observation-space form is a symmetric system, which LSQR does not solve; use CG"
                )
            }
            (Some(method), _) => method,
            (None, Form::ObservationSpace) => Method::Cg,
            (None, _) => Method::Lsqr,
        };
        Ok((form, method))
    }
}

debug_as!([] Choices<'_>, |this| form: this.form, method: this.method, acceleration: this.acceleration);
