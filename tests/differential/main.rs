//! Every noise × prior × storage × method, against exact arithmetic.
//!
//! A fault is a wrong success, a bound below the true error, or the refusal of a problem that a
//! dense solve on scaled columns gets to 1e-8. `DIFFERENTIAL_SEEDS=0..20000` sets the cases.

mod case;
mod exact;
mod truth;

use std::collections::BTreeMap;

use rayon::prelude::*;
use weightspace::{Accuracy, Form, Method, Options, Problem, Solution, Stop};

use case::{Case, Random};
use exact::Exact;
use truth::{Truth, length};

const TOLERANCE: f64 = 1e-6;
/// An estimate is a likely error, not a limit. Beyond this many times it, the answer is wrong.
const ESTIMATE_SLACK: f64 = 10.0;

/// What is wrong with a solution, converged or not.
fn fault_of(case: &Case, truth: &Truth, solution: &Solution) -> Option<String> {
    let report = solution.report();
    let increment = &Exact::column(solution.u()) - &Exact::column(&case.mean);
    let error = &increment - &truth.increment;
    let is_own_unknown = matches!(report.form, Form::Precision | Form::MinimumNorm);
    let x = if is_own_unknown {
        Some(increment)
    } else {
        solution.w().map(Exact::column)
    };

    // Without w, cells are measured in prior standard deviations; u itself is rounded once more.
    let std = |cell: usize| {
        if is_own_unknown {
            1.0
        } else {
            case.factor.row(cell).norm_l2()
        }
    };
    let standardised = |values: Vec<f64>| {
        length(
            values
                .iter()
                .enumerate()
                .map(|(k, value)| if *value == 0.0 { 0.0 } else { value / std(k) }),
        )
    };
    let stored = f64::EPSILON
        * standardised(
            case.mean
                .iter()
                .enumerate()
                .map(|(k, mean)| mean * f64::from(std(k) > 0.0))
                .collect(),
        );
    let size = length(truth.x.vec());
    let relative = match &x {
        Some(x) if !is_own_unknown => truth.errors_of(x)[0],
        _ => {
            (standardised(error.vec()) - stored).max(0.0)
                / size
                / if is_own_unknown {
                    1.0
                } else {
                    (error.rows as f64).sqrt()
                }
        }
    };
    let energy = x.map_or_else(
        || truth.information.length_of(&error),
        |x| truth.hessian.length_of(&(&x - &truth.x)),
    );

    let stated = report.accuracy.relative();
    let mut faults = Vec::new();
    match report.accuracy {
        Accuracy::Bound { absolute, .. } if energy > absolute => faults.push("the bound is broken"),
        Accuracy::Bound { .. } if stated < 0.1 && relative > stated / (1.0 - stated) => {
            faults.push("the relative bound is broken")
        }
        _ => {}
    }
    match report.stop {
        Stop::Converged if stated > TOLERANCE => faults.push("converged above the tolerance"),
        Stop::Converged | Stop::RoundingFloor
            if relative > (ESTIMATE_SLACK * stated).max(TOLERANCE) =>
        {
            faults.push("a wrong success")
        }
        Stop::ZeroAnswer if !truth.is_zero() => faults.push("a wrong zero"),
        _ => {}
    }
    (!faults.is_empty()).then(|| {
        format!("{faults:?}: off by {relative:.1e}, or {energy:.1e} posterior std\n{report}")
    })
}

/// How the case with this seed ended, or its fault.
fn run(seed: u64) -> Result<String, String> {
    let mut random = Random::new(seed);
    let (case, parts) = Case::new(&mut random);
    let truth = Truth::new(&case);
    let method = random.pick(&[None, None, Some(Method::Lsqr), Some(Method::Cg)]);
    let thresholds = random.pick(&[1.0, 1.0, 1e-2, 1e-5, 0.0]);
    let has_memory = !random.one_in(4);
    let described = |fault: String| {
        let options = format!("{method:?}, thresholds × {thresholds:e}, memory {has_memory}");
        format!("seed {seed}: {fault}\n{}; {options}", case.notes.join(", "))
    };

    let mut options = Options::new()
        .missing(&case.missing)
        .size_thresholds(thresholds);
    if let Some(method) = method {
        options = options.method(method);
    }
    if !has_memory {
        options = options.memory_budget(0);
    }
    let problem = parts.and_then(|parts| Problem::new(parts.forward, parts.noise, parts.prior));
    match problem.and_then(|problem| problem.solve_with(&case.y, options)) {
        Ok(solution) => {
            let report = solution.report();
            let kind = if report.accuracy.bound().is_some() {
                "bound"
            } else {
                "estimate"
            };
            let ending = format!("{}, {kind}, {:?}", report.method, report.stop);
            fault_of(&case, &truth, &solution).map_or(Ok(ending), |fault| Err(described(fault)))
        }
        Err(error) => {
            // With no memory there is no factorisation, and iterations have less reach than one.
            let should_solve = (has_memory || case.is_balanced) && truth.is_solved_densely();
            let fault = error
                .last_solution()
                .and_then(|last| fault_of(&case, &truth, last));
            match fault.or(should_solve.then(|| format!("refused: {error}"))) {
                Some(fault) => Err(described(fault)),
                None => Ok(format!(
                    "refused, {}",
                    if has_memory {
                        "as by a dense solve"
                    } else {
                        "with no memory"
                    }
                )),
            }
        }
    }
}

#[test]
fn no_wrong_success_no_broken_bound_and_no_needless_refusal() {
    let seeds = std::env::var("DIFFERENTIAL_SEEDS").unwrap_or("0..1500".into());
    let (first, end) = seeds
        .split_once("..")
        .expect("DIFFERENTIAL_SEEDS is a range, such as 0..20000");
    let mut endings = BTreeMap::<String, usize>::new();
    let mut faults = Vec::new();
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    for ended in seeds.into_par_iter().map(run).collect::<Vec<_>>() {
        match ended {
            Ok(ending) => *endings.entry(ending).or_default() += 1,
            Err(fault) => faults.push(fault),
        }
    }
    println!("{endings:#?}");
    assert!(
        faults.is_empty(),
        "{} faults:\n\n{}",
        faults.len(),
        faults.join("\n\n")
    );
}

#[test]
fn cases_that_long_runs_have_found_hard_come_out_right() {
    let seeds = [
        1720, 2128, 2253, 2365, 2725, 2901, 2911, 2990, 3987, 4380, 4389, 4914, 5140, 5205, 5478,
        6322, 6470, 6711, 6951, 7012, 7783, 8387, 9598, 10358, 10482, 10721, 11886, 13681, 15338,
        15427, 19555, 19942,
    ];
    let faults: Vec<String> = seeds
        .into_iter()
        .filter_map(|seed| run(seed).err())
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
