//! Drives a run of CG or LSQR, and decides at its checkpoints: go on, precondition, take a head
//! start, or hand over to a factorisation.

use std::ops::ControlFlow;

use super::factored::takes_over;
use super::head_start::HeadStart;
use super::{Method, Ran, Request};
use crate::Result;
use crate::formulation::{Form, Posed};
use crate::krylov::{Guess, Kind, Limits, Pause, Penalty, Run, Solved, Solver, System};
use crate::precondition::{Preconditioning, Setting, Strategy};
use crate::vector::Vector;

/// Iterations by one method on one form.
pub(super) struct Iteration<'a, 'b, V: Vector + ?Sized> {
    pub request: &'a Request<'a, 'b, V>,
    pub form: Form,
    pub method: Method,
    pub posed: Posed<'a, V>,
}

impl<V: Vector + ?Sized> Iteration<'_, '_, V> {
    /// Solves the form's `system`, or one that is derived from it.
    pub async fn run(
        &self,
        mut system: System<'_, V>,
        mut limits: Limits<'_>,
    ) -> Result<(Solved<V>, Ran)> {
        let may_be_singular = system.may_be_singular();
        system
            .start
            .take_if(|start| may_be_singular && !start.is_safe);
        system.acceleration.steps_by_newton = self.request.choices.method.is_none();
        let solver = if self.method == Method::Cg {
            Solver::Cg
        } else {
            Solver::Lsqr
        };
        let strategy = self.strategy(&system)?;
        let mut head_start = (self.form == Form::Constrained)
            .then(|| HeadStart::new(self.request, self.posed))
            .flatten();
        let mut ahead: Option<V::Owned> = None;
        let mut solved = 'start: loop {
            let mut system = system.copied();
            if let Some(x) = &ahead {
                system.start = Some(Guess { x, is_safe: true });
            }
            strategy.equip(&mut system);
            let mut run = Run::new(system, solver, limits.clone());
            loop {
                match run.advance().await? {
                    ControlFlow::Break(solved) => break 'start solved,
                    ControlFlow::Continue(Pause::Cancellation) => {
                        run.set_gross_norm(self.posed.data.gross_norm()?)
                    }
                    ControlFlow::Continue(Pause::Checkpoint {
                        iterations,
                        forecast,
                    }) => {
                        if takes_over(self.request, self.form, iterations)? {
                            run.end();
                        } else if forecast.map_or(Ok(false), |forecast| strategy.weigh(forecast))? {
                            self.request.count_iterations(iterations);
                            limits = limits.after(iterations);
                            continue 'start;
                        } else if let Some(due) =
                            head_start.take_if(|head| head.is_due(iterations, &limits))
                        {
                            let (start, own) = due.solve(&limits.after(iterations))?;
                            // If time has run out, this run's iterate is the one to give.
                            if limits.is_late() {
                                continue;
                            }
                            drop(run);
                            ahead = Some(start);
                            self.request.count_iterations(iterations + own);
                            limits = limits.after(iterations + own);
                            continue 'start;
                        }
                    }
                }
            }
        };
        self.request.count_iterations(solved.summary.iterations);
        let (method, preconditioning) = if solved.is_by_newton {
            (Method::Cholesky, Preconditioning::None)
        } else if ahead.is_some() && solved.warm {
            solved.warm = system.start.is_some();
            (Method::Cg, Preconditioning::Vecchia)
        } else {
            (self.method, strategy.preconditioning())
        };
        Ok((
            solved,
            Ran {
                form: self.form,
                method,
                preconditioning,
                rank: None,
            },
        ))
    }

    fn strategy(&self, system: &System<'_, V>) -> Result<Strategy<'_, V>> {
        let Request { batch, choices, .. } = self.request;
        let is_served = self.form.rules().may_precondition
            && matches!(system.kind, Kind::LeastSquares(Penalty::Unit));
        let is_on_host = batch.model.like.as_host().is_some();
        let is_named = choices.acceleration.names_a_preconditioner();
        if is_named && (!is_served || !is_on_host || choices.preconditioner.is_some()) {
            choices.ensure_no_preconditioner(self.form)?;
        }
        let setting = Setting {
            acceleration: choices.acceleration,
            given: choices.preconditioner.as_ref(),
            store: (is_served && is_on_host).then_some(&batch.learnt.preconditioners),
            solves: batch.solves,
            width: batch.width,
        };
        Strategy::new(self.posed, setting)
    }
}
