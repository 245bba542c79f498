//! What a form has to say of itself, and what it has to do.

use std::pin::Pin;

use super::{Answer, Operators, Posed, Start, Wanted, least_squares};
use crate::Result;
use crate::gaussian::Role;
use crate::krylov::{Accuracy, Solved, System};
use crate::model::LinearModel;
use crate::operator::{LinearOperator, SharedOperator};
use crate::vector::Vector;

/// When a form serves, and what may be done with it.
pub(crate) struct Rules {
    pub name: &'static str,
    /// Completes "it needs a prior with …".
    pub needs: &'static str,
    pub serves: fn(Inputs) -> bool,
    /// Whether it is the library's pick. That is true of exactly one form.
    pub is_default: fn(Inputs) -> bool,
    pub splitting: Splitting,
    /// Whether H ⪰ I under a proper prior, so that iterations end with a bound.
    pub is_above_identity: bool,
    /// A symmetric system, and not a least-squares one. Only CG solves it, and without a preconditioner.
    pub is_symmetric: bool,
    /// Whether a factorisation of its own H may stand in for iterations.
    pub may_factor: bool,
    /// Whether the library builds preconditioners for it.
    pub may_precondition: bool,
}

/// What the choice of a form goes by.
#[derive(Clone, Copy)]
pub(crate) struct Inputs {
    /// That of the prior's operator. Independent unknowns have a factor, and a flat prior has none.
    pub role: Option<Role>,
    pub has_flat_part: bool,
    /// Whether the prior is a std whose every entry has a reciprocal.
    pub has_positive_std: bool,
    /// Whether Σ⁻¹ would take an inner solve, and the form may avoid that.
    pub avoids_noise_inverse: bool,
}

/// The most that may be split over processes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Splitting {
    Nothing,
    Observations,
    State,
}

/// The end of a solve, whose products may be shared with other solves.
pub(super) type Decoding<'a, V> = Pin<Box<dyn Future<Output = Result<Answer<V>>> + 'a>>;

/// The provided methods are those of a least-squares form.
pub(crate) trait Formulation<V: Vector + ?Sized> {
    /// What all data vectors share. It may spend `budget` bytes. Collective.
    fn operators<'a>(&self, model: &'a LinearModel<'a, V>, budget: f64)
    -> Result<Operators<'a, V>>;

    /// The matrix of the system.
    fn matrix<'a>(&self, posed: Posed<'a, V>) -> Result<SharedOperator<'a, V>> {
        Ok(posed.operators.matrix.clone())
    }

    /// The system on that `matrix`, with all that limits its accuracy. Collective.
    fn system<'a>(
        &self,
        posed: Posed<'a, V>,
        matrix: &'a dyn LinearOperator<V>,
    ) -> Result<System<'a, V>> {
        least_squares::system(posed, matrix)
    }

    /// The solver's unknown for a `start`. `None` if that is of no use. Collective.
    fn encode(&self, posed: Posed<'_, V>, start: &Start<'_>) -> Result<Option<V::Owned>>;

    /// The answer that the solver's unknown stands for. Collective.
    fn decode<'a>(&self, posed: Posed<'a, V>, solved: Solved<V>, wanted: Wanted)
    -> Decoding<'a, V>;

    /// The error of a converged `answer`, where the solver's own figure does not hold for it.
    fn error(&self, _posed: Posed<'_, V>, _answer: &Answer<V>) -> Result<Option<Accuracy>> {
        Ok(None)
    }
}
