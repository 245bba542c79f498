//! What a run did: as JSON, and as a summary for the terminal.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};
use weightspace::{Report, Solution};

use crate::Result;
use crate::arguments::Arguments;

pub struct Seconds {
    pub read: f64,
    pub setup: f64,
    pub solve: f64,
}

pub struct Run<'a> {
    /// At least one.
    pub solutions: &'a [Solution],
    pub prior_scale: Option<f64>,
    pub seconds: Seconds,
}

fn as_json(report: &Report) -> Value {
    let bound = report.accuracy.bound();
    let relative = report.accuracy.relative();
    json!({
        "converged": report.stop.converged(),
        "stop": report.stop.to_string(),
        "method": report.method.to_string().to_lowercase(),
        "preconditioner": report.preconditioning.to_string(),
        "rank": report.rank,
        "form": report.form.to_string(),
        "iterations": report.iterations,
        "error_bound": bound.map(|_| relative),
        "error_bound_in_posterior_std": bound,
        "error_estimate": bound.is_none().then_some(relative),
        "operator_applications": report.applications,
        "observations": report.observations,
        "misfit": report.misfit,
        "penalty": report.penalty,
        "chi_square": report.chi_square(),
        "warm_start": report.warm_start,
    })
}

impl Run<'_> {
    fn reports(&self) -> impl Iterator<Item = &Report> {
        self.solutions.iter().map(Solution::report)
    }

    pub fn converged(&self) -> bool {
        self.reports().all(|report| report.stop.converged())
    }

    /// The column that is furthest from its answer.
    fn worst(&self) -> &Report {
        let distance = |report: &Report| (!report.stop.converged(), report.accuracy.relative());
        self.reports()
            .fold(self.solutions[0].report(), |worst, report| {
                if distance(report) > distance(worst) {
                    report
                } else {
                    worst
                }
            })
    }

    pub fn write(&self, path: &Path) -> Result {
        let mut report = as_json(self.worst());
        let Seconds { read, setup, solve } = &self.seconds;
        report["iterations"] = json!(self.reports().map(|report| report.iterations).max());
        report["seconds"] = json!({ "read": read, "setup": setup, "solve": solve });
        report["columns"] = self.reports().map(as_json).collect();
        if let Some(scale) = self.prior_scale {
            report["prior_scale"] = json!(scale);
        }
        Ok(weightspace::io::write_atomically(path, |file| {
            writeln!(file, "{report:#}")
        })?)
    }

    pub fn summary(&self, arguments: &Arguments) -> String {
        let mut lines = Vec::new();
        if self.solutions.len() > 1 {
            lines.push(format!(
                "solved  {} columns; the least accurate is:",
                self.solutions.len()
            ));
        }
        lines.push(self.worst().to_string());
        lines.extend(
            self.prior_scale
                .map(|scale| format!("prior   its std was multiplied by {scale:.4e}")),
        );
        if arguments.start.is_some() && !self.reports().all(|report| report.warm_start) {
            lines.push(
                "start   set aside: it was no better than the prior mean, or could have changed the answer".into(),
            );
        }
        lines.push(format!("wrote   {}", arguments.out.display()));
        lines.join("\n")
    }
}
