//! What the user has chosen for a solve, and the library's pick of the rest.

use num_traits::Float;

use super::Method;
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure, fail};
use crate::formulation::{Form, Inputs, Splitting, Start};
use crate::gaussian::Spread;
use crate::model::{LinearModel, Reading};
use crate::precondition::{Acceleration, Given};
use crate::vector::Vector;

/// The part of [`Options`](crate::Options) that only a [`Problem`](crate::Problem) has. Set it through `Options`.
#[derive(Clone, Default)]
pub struct Choices<'a> {
    pub(crate) reading: Reading<'a>,
    pub(crate) form: Option<Form>,
    pub(crate) method: Option<Method>,
    pub(crate) start: Option<Start<'a>>,
    /// A start may leave its mark on what the problem leaves undetermined.
    pub(crate) start_may_persist: bool,
    pub(crate) acceleration: Acceleration,
    pub(crate) preconditioner: Option<Given<'a>>,
    pub(crate) budget: Option<usize>,
    pub(crate) size_thresholds: Option<f64>,
}

impl Choices<'_> {
    /// The factor on the size thresholds.
    pub(super) fn sizes(&self) -> f64 {
        self.size_thresholds.unwrap_or(1.0)
    }

    /// Whether the user has not asked for iterations of one particular kind.
    pub(super) fn leave_iterations_open(&self) -> bool {
        self.acceleration == Acceleration::Automatic && self.preconditioner.is_none()
    }

    /// Refuses a preconditioner that was asked for, where `form` cannot have one.
    pub(super) fn ensure_no_preconditioner(&self, form: Form) -> Result {
        ensure!(
            !self.acceleration.names_a_preconditioner() && self.preconditioner.is_none(),
            Unsupported,
            "this preconditioner cannot serve the {form} form with this prior; leave the acceleration to the library"
        );
        Ok(())
    }

    /// The form and the method. With `spares_inner_solves`, a form that needs no Σ⁻¹ comes first.
    pub(super) fn pick<V: Vector + ?Sized>(
        &self,
        model: &LinearModel<'_, V>,
        spares_inner_solves: bool,
    ) -> Result<(Form, Method)> {
        let prior = &model.prior;
        let allows_cg = self.method.is_none_or(|method| method == Method::Cg);
        let inputs = Inputs {
            role: prior.spread.role(),
            has_flat_part: prior.has_flat_part(),
            has_positive_std: match &prior.spread {
                Spread::Std(std) => std.values().iter().all(|&std| std.recip().is_finite()),
                _ => false,
            },
            avoids_noise_inverse: spares_inner_solves && allows_cg && !prior.has_flat_part(),
        };
        let default = || {
            Form::ALL
                .iter()
                .copied()
                .find(|form| (form.rules().is_default)(inputs))
        };
        let form = self
            .form
            .or_else(default)
            .expect("every prior has a default form");
        let rules = form.rules();
        ensure!(
            (rules.serves)(inputs),
            Unsupported,
            "the {form} form needs a prior with {}; leave the form to the library",
            rules.needs
        );
        let method = match self.method {
            Some(Method::Svd) if inputs.role.is_some() => {
                fail!(
                    Unsupported,
                    "the SVD serves only a flat prior; use LSQR or CG"
                )
            }
            Some(Method::Lsqr) if rules.is_symmetric => {
                fail!(
                    Unsupported,
                    "the {form} form is a symmetric system, which LSQR does not solve; use CG"
                )
            }
            Some(method) => method,
            None if rules.is_symmetric => Method::Cg,
            None => Method::Lsqr,
        };
        let needs_one_process = method.is_factorisation() || rules.splitting == Splitting::Nothing;
        ensure!(
            model.spaces.group.is_none() || !needs_one_process,
            Unsupported,
            "{method} on the {form} form cannot work on split vectors; leave the choice to the library"
        );
        ensure!(
            !model.spaces.state.is_split() || rules.splitting == Splitting::State,
            Unsupported,
            "the {form} form cannot work on a split state; leave the form to the library"
        );
        if method.is_factorisation() || rules.is_symmetric {
            self.ensure_no_preconditioner(form)?;
        }
        Ok((form, method))
    }
}

debug_as!([] Choices<'_>, |this| form: this.form, method: this.method, acceleration: this.acceleration);
