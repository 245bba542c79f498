//! What a solve did, in figures and in words.

use std::fmt;
use std::time::Duration;

use crate::formulation::Form;
use crate::krylov::{Accuracy, Stop};
use crate::precondition::Preconditioning;
use crate::solve::Method;

/// How a solve went. Print it for a summary.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The equations that were solved.
    pub form: Form,
    /// The algorithm that found the answer.
    pub method: Method,
    /// Its preconditioner.
    pub preconditioning: Preconditioning,
    /// The rank, if a factorisation found it to be below the number of unknowns.
    pub rank: Option<usize>,
    /// Why it stopped.
    pub stop: Stop,
    /// The iterations that it took.
    pub iterations: usize,
    /// The error bound, or an estimate where there is none.
    pub accuracy: Accuracy,
    /// Products with G plus products with Gᵀ. Those of the problem's set-up are not counted.
    pub applications: usize,
    /// The number of observations that were not missing.
    pub observations: usize,
    /// ‖y − Gu‖²_Σ.
    pub misfit: f64,
    /// ‖w‖², or whatever stands for it in this form.
    pub penalty: f64,
    /// Whether a start was given and used.
    pub warm_start: bool,
    /// The time of this solve.
    pub time: Duration,
}

impl Report {
    /// χ² = misfit + penalty. If Σ and C describe the data, it is near the number of observations n,
    /// give or take √(2n).
    pub fn chi_square(&self) -> f64 {
        self.misfit + self.penalty
    }
}

/// Four digits, with an exponent only where one is needed.
struct Figure(f64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0.0 => f.write_str("0"),
            value @ 0.01..1e7 => write!(
                f,
                "{value:.*}",
                (3.0 - value.log10().floor()).max(0.0) as usize
            ),
            value => write!(f, "{value:.3e}"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            form,
            method,
            stop,
            iterations,
            accuracy,
            applications,
            observations,
            time,
            ..
        } = self;
        let plural = if *iterations == 1 { "" } else { "s" };
        let start = if self.warm_start {
            ", from a warm start"
        } else {
            ""
        };
        write!(f, "method  {method}")?;
        if self.preconditioning != Preconditioning::None {
            write!(f, " (preconditioner: {})", self.preconditioning)?;
        }
        writeln!(f, " on the {form} form: {stop}")?;
        if let Some(rank) = self.rank {
            writeln!(
                f,
                "rank    {rank}, so many answers fit equally well: this one is nearest to the prior mean"
            )?;
        }
        writeln!(
            f,
            "work    {iterations} iteration{plural}{start}, {applications} operator applications, {time:.2?}"
        )?;
        writeln!(f, "error   {accuracy}")?;
        let chi_square = Figure(self.chi_square());
        let misfit = Figure(self.misfit);
        let penalty = Figure(self.penalty);
        write!(
            f,
            "fit     χ² = {chi_square} for {observations} observations (misfit {misfit} + ‖w‖² {penalty})"
        )
    }
}
