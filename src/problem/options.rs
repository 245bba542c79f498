//! The options that only a [`Problem`](super::Problem) has.

use std::rc::Rc;

use super::Solution;
use crate::formulation::{Form, Start};
use crate::krylov::Options;
use crate::operator::LinearOperator;
use crate::precondition::{Acceleration, Given};
use crate::solve::{Choices, Method};
use crate::vector::{Real, convert};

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
        self.choices.reading.missing.flags = Some(flags);
        self
    }

    /// Leave out the observations that equal `marker`, which may be NaN.
    pub fn missing_value(mut self, marker: f64) -> Self {
        self.choices.reading.missing.marker = Some(marker);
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
    /// yours, a factorisation may take 1 GiB where iterations would give no bound, and 4 GiB where they
    /// give no answer.
    pub fn memory_budget(mut self, bytes: usize) -> Self {
        self.choices.budget = Some(bytes);
        self
    }

    /// Iterate with `inverse`, a symmetric positive definite operator near H⁻¹. H is I + BᵀB on w
    /// in the weight-space form, and GᵀΣ⁻¹G + C⁻¹ in the precision form. The other forms refuse it.
    ///
    /// A poor one costs iterations, and cannot make the answer or its bound wrong.
    pub fn preconditioner<S: Real>(mut self, inverse: &'a impl LinearOperator<[S]>) -> Self {
        self.choices.preconditioner = Some(Given::new(inverse));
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
        self.choices.reading.is_innovation = true;
        self
    }
}
