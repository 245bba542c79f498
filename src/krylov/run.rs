//! One solve as its caller drives it. It returns when it is done, and also at each [`Pause`].
//!
//! The solver never calls back. A caller that wants a preconditioner drops the run and starts
//! another, which gives the bits of a solve that had the preconditioner from the start.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use super::batch::run_alone;
use super::pause::{Exchange, Pause};
use super::refine::{Solved, Solver, refined};
use super::{Limits, Options, Outcome, System};
use crate::Result;
use crate::vector::{Vector, compiled};

pub(crate) struct Run<'a, V: Vector + ?Sized> {
    solve: Pin<Box<dyn Future<Output = Result<Solved<V>>> + 'a>>,
    exchange: Rc<Exchange>,
}

impl<'a, V: Vector + ?Sized> Run<'a, V> {
    pub fn new(system: System<'a, V>, solver: Solver, limits: Limits<'a>) -> Self {
        let exchange = Rc::<Exchange>::default();
        let own = exchange.clone();
        Self {
            solve: Box::pin(async move { refined(&system, solver, &limits, &own).await }),
            exchange,
        }
    }

    /// Runs to the end, or to the next pause.
    pub async fn advance(&mut self) -> Result<ControlFlow<Solved<V>, Pause>> {
        poll_fn(|context| {
            match (
                self.solve.as_mut().poll(context),
                self.exchange.pause.take(),
            ) {
                (Poll::Ready(solved), _) => Poll::Ready(solved.map(ControlFlow::Break)),
                (Poll::Pending, Some(pause)) => Poll::Ready(Ok(ControlFlow::Continue(pause))),
                // It waits for a product that it shares with other solves.
                (Poll::Pending, None) => Poll::Pending,
            }
        })
        .await
    }

    /// At a checkpoint: ends the run as its cap would.
    pub fn end(&self) {
        self.exchange.ends.set(true);
    }

    /// Answers [`Pause::Cancellation`].
    pub fn set_gross_norm(&self, norm: f64) {
        self.exchange.gross_norm.set(norm);
    }
}

/// A run that goes on past every pause.
pub(crate) fn solve<V: Vector + ?Sized>(
    system: &System<'_, V>,
    solver: Solver,
    limits: &Limits<'_>,
) -> Result<Solved<V>> {
    let solve = compiled!(V: fn(&System<'_, V>, Solver, &Limits<'_>) -> Result<Solved<V>> = |system, solver, limits| {
        run_alone(refined(system, solver, limits, &Exchange::default()))
    });
    solve(system, solver, limits)
}

/// Solves any [`System`] by conjugate gradients.
///
/// Not converging is an error, whose [`last_outcome`](crate::Error::last_outcome) is the last iterate.
pub fn cg<V: Vector + ?Sized>(system: System<'_, V>, options: Options<'_>) -> Result<Outcome<V>> {
    solve(&system, Solver::Cg, &options.limits)?.into_outcome()
}

/// Solves a least-squares [`System`] by LSQR.
///
/// Not converging is an error, whose [`last_outcome`](crate::Error::last_outcome) is the last iterate.
pub fn lsqr<V: Vector + ?Sized>(system: System<'_, V>, options: Options<'_>) -> Result<Outcome<V>> {
    solve(&system, Solver::Lsqr, &options.limits)?.into_outcome()
}
