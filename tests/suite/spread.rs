//! A seeded differential test of the spread: every noise and prior, in harsh units, with gaps, with a prior up to
//! 10¹² times the noise, and on both sides of each size limit, against formulas in double-double arithmetic.
//!
//! The formulas work on a problem in plain units. The library gets the same one with its rows and columns
//! multiplied by powers of two. `PROPTEST_CASES` sets how many cases run, and `SPREAD_SEED` picks one.

use weightspace::posterior::{Criterion, Figures, Posterior, Tuning};
use weightspace::{BoxedOperator, ErrorKind, Noise, Options, Prior, Problem};

use crate::support::*;

type Any = BoxedOperator<'static>;
type Verdict = Result<(), String>;

const EXACT: f64 = 1e-6;
const PRIORS: [&str; 11] = [
    "one std",
    "std",
    "factor",
    "user's factor",
    "covariance",
    "user's covariance",
    "precision",
    "factor, flat",
    "covariance, flat",
    "regulariser",
    "flat",
];

/// u = `factor`·x with the penalty xᵀ·`penalty`·x, and y = `g`·u + noise, without the missing rows.
struct Plain {
    g: Matrix,
    noise: Matrix,
    factor: Matrix,
    penalty: Matrix,
    is_proper: bool,
}

struct Case {
    name: String,
    plain: Plain,
    problem: Problem<Any, Any, Any>,
    kept: Vec<usize>,
    row_units: Vec<f64>,
    cell_units: Vec<f64>,
    /// About log₂ of the prior's std over the noise's.
    bits: i32,
}

fn forward(random: &mut Random, n: usize, d: usize) -> (&'static str, Matrix) {
    match random.below(4) {
        0 => {
            let cells: Vec<usize> = (0..n).map(|_| random.below(d)).collect();
            ("selection", Matrix::identity(d).pick_rows(&cells))
        }
        1 => {
            let rank = 1 + random.below(n.min(d));
            ("low rank", random.coarse(n, rank) * random.coarse(rank, d))
        }
        _ => ("dense", random.matrix(n, d)),
    }
}

/// The prior in the cells' `units`, and its factor and penalty in plain ones. `scales` multiply its stds.
fn prior(
    name: &str,
    random: &mut Random,
    units: &[f64],
    scales: &[f64],
) -> (Prior<Any>, Matrix, Matrix) {
    let d = units.len();
    let proper = if name.ends_with(", flat") { d - 1 } else { d };
    let stds = Matrix::diagonal(&scales[..proper]);
    let to_units = Matrix::diagonal(&units[..proper]);
    let columns = 1 + random.below(proper + 1);
    let mut a = random.coarse(proper, columns);
    // Rounding a singular C by ε would let its large cells say something else of its small ones.
    if name.contains("covariance") && scales.iter().any(|&scale| scale != scales[0]) {
        a = a.beside(&Matrix::identity(proper).times(0.5));
    }
    let a = &stds * a;
    let rank = a.cols;
    let given = &to_units * &a;
    let covariance = &given * given.t();
    let from_units = (&to_units * &stds).inverse();
    let identity = Matrix::identity(d);
    let of_factor = |prior| (prior, a.clone(), Matrix::identity(rank));
    let with_flat = |prior: Prior<Any>| {
        let prior = prior
            .followed_by(Prior::flat().with_len(1).unwrap())
            .unwrap()
            .boxed();
        (
            prior,
            a.then(&Matrix::identity(1)),
            Matrix::identity(rank).then(&Matrix::diagonal(&[0.0])),
        )
    };
    match name {
        "one std" => (
            Prior::std(scales[0] * units[0]).unwrap().boxed(),
            stds,
            identity,
        ),
        "std" => (
            Prior::std((&to_units * &stds).diagonal_entries())
                .unwrap()
                .boxed(),
            stds,
            identity,
        ),
        "factor" => of_factor(Prior::factor(given.dense()).unwrap().boxed()),
        "user's factor" => of_factor(Prior::factor(opaque(&given)).unwrap().boxed()),
        "covariance" => of_factor(Prior::covariance(covariance.dense()).unwrap().boxed()),
        "user's covariance" => of_factor(Prior::covariance(opaque(&covariance)).unwrap().boxed()),
        "factor, flat" => with_flat(Prior::factor(given.dense()).unwrap().boxed()),
        "covariance, flat" => with_flat(Prior::covariance(covariance.dense()).unwrap().boxed()),
        "precision" => {
            let q = random.definite(d);
            (
                Prior::precision((&from_units * &q * &from_units).sparse())
                    .unwrap()
                    .boxed(),
                stds,
                q,
            )
        }
        "regulariser" => {
            let slopes =
                Matrix::from_fn(d - 1, d, |i, j| f64::from(j == i + 1) - f64::from(j == i));
            (
                Prior::regulariser((&slopes * from_units).sparse())
                    .unwrap()
                    .boxed(),
                stds,
                slopes.t() * &slopes,
            )
        }
        _ => (Prior::flat().boxed(), identity.clone(), identity.times(0.0)),
    }
}

impl Case {
    /// With a prior of at most 2^`most_bits` times the noise.
    fn new(random: &mut Random, most_bits: i32) -> Self {
        let n = 2 + random.below(8);
        let d = 2 + random.below(10);
        let prior_name = PRIORS[random.below(PRIORS.len())];
        let is_uniform = prior_name == "one std";
        let harshness = [0.0, 40.0][random.below(2)];
        let row_units = random.scales(n, harshness);
        let cell_units = if is_uniform {
            random.scales(1, harshness).repeat(d)
        } else {
            random.scales(d, harshness)
        };
        let bits = [
            -most_bits / 4,
            0,
            most_bits / 4,
            most_bits / 2,
            3 * most_bits / 4,
            most_bits,
        ][random.below(6)];
        let is_graded = !is_uniform && random.below(3) == 0;
        let scales: Vec<f64> = (0..d)
            .map(|_| {
                2f64.powi(if is_graded && random.next() < 0.0 {
                    0
                } else {
                    bits
                })
            })
            .collect();
        let (prior, factor, penalty) = prior(prior_name, random, &cell_units, &scales);

        let (forward_name, g) = forward(random, n, d);
        let to_rows = Matrix::diagonal(&row_units);
        let given = &to_rows * &g * Matrix::diagonal(&cell_units).inverse();
        let operator: Any = match random.below(3) {
            0 => Box::new(given.dense()),
            1 => Box::new(given.sparse()),
            _ => Box::new(opaque(&given)),
        };
        let std: Vec<f64> = random
            .scales(n, 1.0)
            .iter()
            .zip(&row_units)
            .map(|(std, unit)| std * unit)
            .collect();
        let (mut covariance, mut all) = noises(&std, &(&to_rows * random.coarse(n, 2)));
        let (noise_name, noise) = match random.below(2 * all.len()) {
            place if place < all.len() => all.swap_remove(place),
            _ => {
                covariance = Matrix::diagonal(&std) * Matrix::diagonal(&std);
                ("independent", Noise::std(std).unwrap().boxed())
            }
        };
        let gap = random.below(2 * n);
        let kept: Vec<usize> = (0..n).filter(|&row| row != gap).collect();
        let plain = Plain {
            g: g.pick_rows(&kept),
            noise: (to_rows.inverse() * covariance * to_rows.inverse()).pick(&kept, &kept),
            factor,
            penalty,
            is_proper: !prior_name.ends_with("flat") && prior_name != "regulariser",
        };
        let name = format!(
            "{forward_name} {}/{n} × {d}, noise {noise_name}, prior {prior_name} at 2^{bits}{}, units to 2^{harshness}",
            kept.len(),
            if is_graded { " in part" } else { "" }
        );
        Self {
            name,
            plain,
            problem: Problem::new(operator, noise, prior).unwrap(),
            kept,
            row_units,
            cell_units,
            bits,
        }
    }

    /// The plain data `y` as the library gets them.
    fn data(&self, y: &Matrix) -> Vec<f64> {
        let mut data = vec![f64::NAN; self.row_units.len()];
        self.kept
            .iter()
            .enumerate()
            .for_each(|(i, &row)| data[row] = y.at(i, 0) * self.row_units[row]);
        data
    }

    fn with_posterior(
        &self,
        limit: usize,
        check: impl FnOnce(Posterior<'_>) -> Verdict,
    ) -> Verdict {
        let zeros = self.data(&Matrix::column(&vec![0.0; self.kept.len()]));
        let solution = self
            .problem
            .solve_with(&zeros, Options::new().missing_value(f64::NAN))
            .map_err(refused)?;
        let posterior = self
            .problem
            .posterior(&solution)
            .map_err(refused)?
            .dense_up_to(limit);
        check(posterior).map_err(|fault| format!("dense up to {limit}: {fault}"))
    }

    /// Limits under which all is dense, only the observations' side may be, and nothing is.
    fn limits(&self) -> [usize; 3] {
        [usize::MAX, self.kept.len(), 0]
    }

    fn in_plain_units(&self, field: &[f64]) -> Vec<f64> {
        field
            .iter()
            .zip(&self.cell_units)
            .map(|(value, unit)| value / unit)
            .collect()
    }
}

impl Plain {
    fn fit(&self) -> Matrix {
        let b = &self.g * &self.factor;
        b.t() * self.noise.solve(&b)
    }

    /// Whether the data see all that the prior leaves free.
    fn is_determined(&self) -> bool {
        let sum = self.fit() + &self.penalty;
        let lengths = Matrix::diagonal(
            &sum.diagonal_entries()
                .iter()
                .map(|square| square.sqrt())
                .collect::<Vec<_>>(),
        );
        self.is_proper || (&lengths * sum.inverse() * &lengths).norm() < 1e28
    }

    /// Of the weights, with the prior's std times `scale`.
    fn hessian(&self, scale: f64) -> Matrix {
        self.fit() + self.penalty.times(1.0 / scale).times(1.0 / scale)
    }

    /// The posterior covariance of `functions`·u.
    fn covariance_of(&self, functions: &Matrix) -> Matrix {
        let of_weights = functions * &self.factor;
        &of_weights * self.hessian(1.0).solve(&of_weights.t())
    }

    fn weight_gain(&self, scale: f64) -> Matrix {
        self.hessian(scale)
            .solve(&self.noise.solve(&(&self.g * &self.factor)).t())
    }

    /// χ², the misfit, the observations less the degrees of freedom, and ln det of the data's covariance.
    fn figures(&self, y: &Matrix, scale: f64) -> [f64; 4] {
        let (b, gain) = (&self.g * &self.factor, self.weight_gain(scale));
        let weights = &gain * y;
        let residual = y - &b * &weights;
        let misfit = (residual.t() * self.noise.solve(&residual)).at(0, 0);
        let penalty = (weights.t() * &self.penalty * &weights).at(0, 0) / scale / scale;
        let unexplained = (Matrix::identity(y.rows) - b * gain)
            .diagonal_entries()
            .iter()
            .sum();
        let of_prior = self
            .hessian(scale)
            .times(scale)
            .times(scale)
            .wide_log_determinant()
            - self.penalty.wide_log_determinant();
        [
            misfit + penalty,
            misfit,
            unexplained,
            of_prior + self.noise.wide_log_determinant(),
        ]
    }

    /// Data from a truth of about the prior's size times `scale`.
    fn simulate(&self, random: &mut Random, scale: f64) -> Matrix {
        let truth = &self.factor * random.matrix(self.factor.cols, 1).times(1.7 * scale);
        (&self.g * truth + self.noise.cholesky() * random.matrix(self.g.rows, 1).times(1.7))
            .rounded::<f64>()
    }
}

fn refused(error: weightspace::Error) -> String {
    format!("refused: {error}")
}

fn within(what: &str, found: &[f64], expected: &[f64], allowed: impl Fn(usize) -> f64) -> Verdict {
    let is_near = |i: &usize| (found[*i] - expected[*i]).abs() <= allowed(*i);
    match (0..expected.len()).find(|i| !is_near(i)) {
        Some(i) => Err(format!(
            "{what} {i} is {:e}, not {:e} ± {:.1e}",
            found[i],
            expected[i],
            allowed(i)
        )),
        None => Ok(()),
    }
}

fn roots(covariance: &Matrix) -> Vec<f64> {
    covariance
        .diagonal_entries()
        .iter()
        .map(|variance| variance.max(0.0).sqrt())
        .collect()
}

/// Runs `check` on one case for every `share` that are asked for, and reports all that fail.
fn for_cases(share: u32, most_bits: i32, check: impl Fn(&Case, &mut Random) -> Verdict) {
    let picked = std::env::var("SPREAD_SEED")
        .ok()
        .map(|seed| seed.parse::<u64>().unwrap());
    let seeds = picked.map_or(0..u64::from(property().cases / share), |seed| {
        seed..seed + 1
    });
    let fault_of = |seed: u64| {
        let mut random = Random::new(seed);
        let case = Case::new(&mut random, most_bits);
        check(&case, &mut random)
            .err()
            .map(|fault| format!("seed {seed}: {}: {fault}", case.name))
    };
    let faults: Vec<String> = seeds.filter_map(fault_of).collect();
    assert!(
        faults.is_empty(),
        "{} faults:\n{}",
        faults.len(),
        faults[..faults.len().min(40)].join("\n")
    );
}

/// The std, the resolution and the leverage under this `limit`. Only a sampled figure may be off, by six standard errors.
fn check_diagonals(case: &Case, limit: usize, may_sample: bool) -> Verdict {
    let plain = &case.plain;
    case.with_posterior(limit, |posterior| {
        let posterior = posterior.sampling_error(0.1);
        if !plain.is_determined() {
            return match posterior.std() {
                Err(error)
                    if error.kind() == ErrorKind::Unsupported
                        && error.to_string().contains("improper") =>
                {
                    Ok(())
                }
                other => Err(format!("an infinite spread gave {other:?}")),
            };
        }
        let checked = |figures: weightspace::Result<Figures>| match figures.map_err(refused)? {
            figures if figures.samples > 0 && !may_sample => {
                Err("sampled, though it is small".to_string())
            }
            figures => Ok(figures),
        };
        let std = checked(posterior.std())?;
        let expected = roots(&plain.covariance_of(&Matrix::identity(plain.g.cols)));
        let share = |i: usize| {
            if std.standard_errors[i] > 0.0 {
                6.0 * std.standard_errors[i] / std.values[i]
            } else {
                0.0
            }
        };
        within("std", &case.in_plain_units(&std.values), &expected, |i| {
            (EXACT + share(i)) * expected[i]
        })?;
        if std.samples > 0 {
            return Ok(());
        }
        let gain = &plain.factor * plain.weight_gain(1.0);
        let leverage = checked(posterior.leverage())?.values;
        let of_kept: Vec<f64> = case.kept.iter().map(|&row| leverage[row]).collect();
        within(
            "leverage",
            &of_kept,
            &(&plain.g * &gain).diagonal_entries(),
            |_| EXACT,
        )?;
        let resolution = &gain * &plain.g;
        // An entry is a sum, whose terms can be far larger than it is under a prior of mixed sizes.
        let terms = |i: usize| {
            (0..plain.g.rows)
                .map(|row| (gain.at(i, row) * plain.g.at(row, i)).abs())
                .sum::<f64>()
        };
        let found = checked(posterior.resolution_diagonal())?.values;
        within("resolution", &found, &resolution.diagonal_entries(), |i| {
            EXACT * terms(i).max(1.0)
        })
    })
}

/// Whether the observations' side can serve.
fn has_covariance(case: &Case) -> bool {
    case.plain.is_proper || case.name.contains(", flat")
}

#[test]
fn exact_diagonals_are_exact_from_the_weights_side() {
    for_cases(1, 40, |case, _| check_diagonals(case, usize::MAX, false));
}

#[test]
fn exact_diagonals_are_exact_from_the_observations_side() {
    for_cases(1, 40, |case, _| {
        if has_covariance(case) {
            check_diagonals(case, case.kept.len(), false)
        } else {
            Ok(())
        }
    });
}

#[test]
fn a_sampled_std_is_within_its_standard_error() {
    for_cases(4, 40, |case, _| check_diagonals(case, 0, true));
}

/// Each cell, and each function that the data see.
fn cells_and_observations(plain: &Plain) -> Matrix {
    Matrix::identity(plain.g.cols).above(&plain.g)
}

#[test]
fn linear_functions_have_their_std() {
    for_cases(2, 40, |case, random| {
        let functions = cells_and_observations(&case.plain);
        let function = functions.pick_rows(&[random.below(functions.rows)]);
        if !case.plain.is_determined() {
            return Ok(());
        }
        let expected = roots(&case.plain.covariance_of(&function));
        case.with_posterior(usize::MAX, |posterior| {
            let std = posterior
                .linear(&case.in_plain_units(&function.vec()))
                .map_err(refused)?
                .std;
            within("linear", &[std], &expected, |_| 2.0 * EXACT * expected[0])
        })
    });
}

#[test]
fn samples_have_the_spread_of_the_cells_and_of_what_the_data_see() {
    const COUNT: usize = 200;
    for_cases(4, 40, |case, random| {
        if !case.plain.is_determined() {
            return Ok(());
        }
        let functions = cells_and_observations(&case.plain);
        let expected = roots(&case.plain.covariance_of(&functions));
        case.with_posterior(case.limits()[random.below(3)], |posterior| {
            let samples: Vec<_> = posterior
                .samples(COUNT)
                .map_err(refused)?
                .iter()
                .map(|u| case.in_plain_units(u))
                .collect();
            let values = &functions * Matrix::from_fn(functions.cols, COUNT, |i, j| samples[j][i]);
            let found = roots(&(&values * values.t()).times(1.0 / COUNT as f64));
            within("the samples' std", &found, &expected, |i| {
                5.5 * expected[i] / (2.0 * COUNT as f64).sqrt()
            })
        })
    });
}

fn tuning(limit: usize) -> Tuning {
    Tuning::new().missing_value(f64::NAN).dense_up_to(limit)
}

#[test]
fn the_evidence_is_exact_or_within_its_standard_error() {
    for_cases(2, 40, |case, random| {
        let plain = &case.plain;
        if !plain.is_proper {
            return Ok(());
        }
        // Data that are 2^k times the noise hold the noise only to 2^(k − 53).
        let y = plain.simulate(random, 2f64.powi((20 - case.bits).min(0)));
        let [chi_square, _, unexplained, log_determinant] = plain.figures(&y, 1.0);
        let n = y.rows as f64;
        let of_units: f64 = case.kept.iter().map(|&row| case.row_units[row].ln()).sum();
        let expected = [
            -0.5 * (chi_square + log_determinant + n * std::f64::consts::TAU.ln()) - of_units,
            n - unexplained,
        ];
        case.limits().into_iter().try_for_each(|limit| {
            let evidence = case
                .problem
                .evidence_with(&[case.data(&y)], tuning(limit).probes(100))
                .map_err(refused)?;
            let found = [evidence.log_evidence, evidence.degrees_of_freedom];
            let allowed = |i: usize| {
                if limit > 0 {
                    10.0 * EXACT
                } else {
                    6.0 * found[i].standard_error + 1e-3
                }
            };
            within(
                &format!("dense up to {limit}: evidence"),
                &found.map(|figure| figure.value),
                &expected,
                allowed,
            )
        })
    });
}

#[test]
fn tuning_finds_the_best_of_all_scales() {
    for_cases(2, 16, |case, random| {
        let plain = &case.plain;
        let criteria = [
            Criterion::CrossValidation,
            Criterion::Discrepancy,
            Criterion::Evidence,
            Criterion::EvidenceWithNoise,
        ];
        let criterion = criteria[random.below(if plain.is_proper { 4 } else { 2 })];
        if case.name.contains("prior flat") || !plain.is_determined() || case.kept.len() < 3 {
            return Ok(());
        }
        let strength = 2f64.powf(6.0 * random.next());
        let y = plain.simulate(random, strength);
        let n = y.rows as f64;
        let cost = |scale: f64| {
            let [chi_square, misfit, unexplained, log_determinant] = plain.figures(&y, scale);
            match criterion {
                Criterion::Evidence => chi_square + log_determinant,
                Criterion::EvidenceWithNoise => n * chi_square.ln() + log_determinant,
                Criterion::CrossValidation => n * (misfit / unexplained.powi(2)).ln(),
                _ => n * (misfit / n).ln().abs(),
            }
        };
        let costs: Vec<f64> = (-60..=50)
            .map(|step| cost(2f64.powf(f64::from(step) / 2.0 - f64::from(case.bits.max(0)))))
            .collect();
        let least = costs.iter().copied().fold(f64::INFINITY, f64::min);
        let at_ends = costs[0].min(costs[costs.len() - 1]);
        let limit = case.limits()[random.below(if has_covariance(case) { 2 } else { 1 })];
        match case
            .problem
            .tune_with(&[case.data(&y)], tuning(limit).criterion(criterion))
        {
            Ok(tuned) => {
                let found = cost(tuned.prior_scale / tuned.noise_scale);
                // A finite optimum is kept unless zero or infinity is clearly better.
                let allowed = if at_ends <= least + 1e-6 { 2.01 } else { 1e-2 };
                if found <= least + allowed {
                    Ok(())
                } else {
                    Err(format!("{criterion:?} costs {found}, not {least}"))
                }
            }
            Err(error)
                if error.to_string().contains("scale")
                    && at_ends <= least + 1e-6 * least.abs().max(1.0) =>
            {
                Ok(())
            }
            Err(error) => Err(format!(
                "{criterion:?} has {least} within and {at_ends} at the ends, but was {}",
                refused(error)
            )),
        }
    });
}
