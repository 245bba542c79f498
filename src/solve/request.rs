//! One solve: what is asked of it, and what it finds.

use std::cell::Cell;
use std::time::Instant;

use super::{Batch, Choices, Method};
use crate::Result;
use crate::error::ensure_len;
use crate::formulation::{Answer, Form, Operators, Posed, Wanted};
use crate::krylov::{Limits, Options, Tolerance};
use crate::model::Data;
use crate::precondition::Preconditioning;
use crate::vector::Vector;

pub(crate) struct Request<'a, 'b, V: Vector + ?Sized> {
    pub(super) batch: &'a Batch<'b, V>,
    pub data: Data<'a, V>,
    pub wanted: Wanted,
    /// A right-hand side v of the normal equations in place of the data's. The increment is then the
    /// posterior covariance times v.
    pub rhs: Option<V::Owned>,
    pub(super) choices: Choices<'a>,
    limits: Limits<'a>,
    /// Those of all methods so far.
    iterations: Cell<usize>,
}

pub(crate) struct Found<V: Vector + ?Sized> {
    pub answer: Answer<V>,
    pub ran: Ran,
}

/// How an answer was found.
#[derive(Clone, Copy)]
pub(crate) struct Ran {
    pub form: Form,
    pub method: Method,
    pub preconditioning: Preconditioning,
    pub rank: Option<usize>,
}

impl<'a, 'b, V: Vector + ?Sized> Request<'a, 'b, V> {
    /// For the whole answer to `y`. `factors` multiply the weights of the observations. Collective.
    pub fn new(
        batch: &'a Batch<'b, V>,
        y: &'a [V::Scalar],
        options: Options<'a, Choices<'a>>,
        factors: Option<&[V::Scalar]>,
    ) -> Result<Self> {
        let Options {
            mut limits,
            choices,
        } = options;
        limits.began.get_or_insert_with(Instant::now);
        Tolerance::validate(limits.tolerance, true)?;
        let data = Data::new(batch.model, y, choices.reading, factors)?;
        if let Some(start) = &choices.start {
            ensure_len(
                "the start",
                start.unknowns(),
                batch.model.forward.shape().cols,
                "columns of `forward`",
            )?;
        }
        Ok(Self {
            batch,
            data,
            wanted: Wanted::Everything,
            rhs: None,
            choices,
            limits,
            iterations: Cell::new(0),
        })
    }

    pub(super) fn posed<'s>(&'s self, operators: &'s Operators<'s, V>) -> Posed<'s, V> {
        Posed {
            operators,
            data: &self.data,
            is_batched: self.batch.width > 1,
        }
    }

    /// The user's start as the unknown of a `form`, if it is of use. Collective.
    pub(super) fn start(&self, form: Form, posed: Posed<'_, V>) -> Result<Option<V::Owned>> {
        let start = self
            .choices
            .start
            .as_ref()
            .map_or(Ok(None), |start| form.formulation().encode(posed, start))?;
        let is_everywhere = self.data.model.spaces.everywhere(start.is_some())?;
        Ok(start.filter(|_| is_everywhere))
    }

    /// Whether iterations on a `form` know that H ⪰ I.
    pub(super) fn has_bound(&self, form: Form) -> bool {
        form.rules().is_above_identity && !self.data.model.prior.has_flat_part()
    }

    pub(super) fn tolerance(&self) -> Option<Tolerance> {
        self.limits.tolerance
    }

    /// The user's limits, less the iterations that have been taken.
    pub(super) fn limits(&self) -> Limits<'a> {
        self.limits.after(self.iterations.get())
    }

    pub(super) fn iterations(&self) -> usize {
        self.iterations.get()
    }

    pub(super) fn count_iterations(&self, iterations: usize) {
        self.iterations.set(self.iterations.get() + iterations);
    }
}
