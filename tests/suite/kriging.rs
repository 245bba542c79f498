//! Precise readings of a smooth field, which take thousands of plain iterations.

use weightspace::field::{Correlation, Grid, Stationary};
use weightspace::operator::Sparse;
use weightspace::vector::Real;
use weightspace::{
    Acceleration, LinearOperator, Noise, Options, Preconditioning, Prior, Problem, Solution, Stop,
};

use crate::support::*;

const SIDE: usize = 48;
const STATIONS: usize = 900;
const LENGTH: f64 = 4.0;

struct Survey {
    grid: Grid,
    is_periodic: bool,
    /// Each station's two cells, side by side, with their weights. Some stations repeat.
    stations: Vec<[(usize, f64); 2]>,
    stds: Vec<f64>,
    y: Vec<f64>,
}

impl Survey {
    fn new(seed: u64, is_periodic: bool) -> Self {
        let mut random = Random::new(seed);
        let mut grid = Grid::new(&[SIDE, SIDE]).unwrap();
        if is_periodic {
            grid = grid.periodic(1).unwrap();
        }
        let station = |random: &mut Random| {
            let cell = random.below(SIDE) * SIDE + random.below(SIDE - 1);
            let share = random.below(4) as f64 / 4.0;
            [(cell, 1.0 - share), (cell + 1, share)]
        };
        Self {
            grid,
            is_periodic,
            stations: (0..STATIONS).map(|_| station(&mut random)).collect(),
            stds: (0..SIDE * SIDE)
                .map(|cell| 1.0 + (cell / SIDE) as f64 / 64.0)
                .collect(),
            y: random.vec(STATIONS),
        }
    }

    fn covariance(&self, a: usize, b: usize) -> f64 {
        let mut across = (a % SIDE).abs_diff(b % SIDE);
        if self.is_periodic {
            across = across.min(SIDE - across);
        }
        let down = (a / SIDE).abs_diff(b / SIDE);
        let r = 3f64.sqrt() * (across as f64).hypot(down as f64) / LENGTH;
        9.0 * self.stds[a] * (1.0 + r) * (-r).exp() * self.stds[b]
    }

    /// CGᵀ(GCGᵀ + Σ)⁻¹y for the stations that are `kept`.
    fn mean(&self, noise_std: f64, kept: impl Fn(usize) -> bool) -> Vec<f64> {
        use faer::linalg::solvers::Solve;
        let kept: Vec<usize> = (0..STATIONS).filter(|&i| kept(i)).collect();
        let with_cell = |i: usize, cell: usize| -> f64 {
            let terms = self.stations[kept[i]].iter();
            terms
                .map(|&(own, weight)| weight * self.covariance(own, cell))
                .sum()
        };
        let system = faer::Mat::from_fn(kept.len(), kept.len(), |i, j| {
            let terms = self.stations[kept[j]].iter();
            let signal: f64 = terms
                .map(|&(cell, weight)| weight * with_cell(i, cell))
                .sum();
            signal + f64::from(i == j) * noise_std * noise_std
        });
        let y = faer::Col::from_fn(kept.len(), |i| self.y[kept[i]]);
        let z = system.llt(faer::Side::Lower).unwrap().solve(y);
        let at = |cell| (0..kept.len()).map(|i| z[i] * with_cell(i, cell)).sum();
        (0..SIDE * SIDE).map(at).collect()
    }

    fn problem<T: Real>(
        &self,
        noise_std: f64,
    ) -> Problem<Sparse<T>, weightspace::operator::NoOperator, impl LinearOperator<[T]>, [T]> {
        let rows = self.stations.iter().enumerate();
        let entries =
            rows.flat_map(|(i, terms)| terms.map(|(cell, weight)| (i, cell, T::of(weight))));
        let forward = Sparse::from_triplets(STATIONS, SIDE * SIDE, entries).unwrap();
        let field = Stationary::new(&self.grid, &Correlation::matern(1.5, LENGTH).unwrap());
        let stds: Vec<T> = self.stds.iter().map(|&std| T::of(std)).collect();
        let prior = Prior::covariance(field.unwrap().with_std(stds).unwrap()).unwrap();
        let noise = Noise::std(T::of(noise_std)).unwrap();
        Problem::new(forward, noise, prior.scaled(3.0).unwrap()).unwrap()
    }

    /// No cell is off by more than the bound times its prior std.
    fn assert_within_bound<T: Real>(&self, solution: &Solution<T>, mean: &[f64]) {
        let bound = solution.report().accuracy.bound().unwrap();
        for (cell, (found, exact)) in solution.u().iter().zip(mean).enumerate() {
            let error = (found.as_f64() - exact).abs();
            assert!(
                error <= bound * 3.0 * self.stds[cell],
                "{}",
                solution.report()
            );
        }
    }
}

#[test]
fn stations_are_preconditioned_by_their_neighbours_and_the_bound_holds() {
    for (seed, is_periodic) in [(1, false), (2, true)] {
        let survey = Survey::new(seed, is_periodic);
        let problem = survey.problem::<f64>(0.02);
        let mean = survey.mean(0.02, |_| true);
        let first = problem.solve(&survey.y).unwrap();
        let again = problem.solve(&survey.y).unwrap();
        for solution in [&first, &again] {
            let report = solution.report();
            assert_eq!(
                (report.stop, report.preconditioning),
                (Stop::Converged, Preconditioning::Vecchia)
            );
            assert!(!report.warm_start);
            assert_near(solution.u(), &mean, 1e-6);
            survey.assert_within_bound(solution, &mean);
        }
        let plain = Options::new().acceleration(Acceleration::None);
        let plain = problem.solve_with(&survey.y, plain).unwrap();
        assert!(10 * again.report().iterations < plain.report().iterations);

        let warm = problem
            .solve_with(&survey.y, Options::new().start(&first))
            .unwrap();
        assert!(warm.report().warm_start);

        // Gaps get a factor of their own.
        let gaps: Vec<bool> = (0..STATIONS).map(|i| i % 7 == 0).collect();
        let with_gaps = problem
            .solve_with(&survey.y, Options::new().missing(&gaps))
            .unwrap();
        assert_eq!(with_gaps.report().preconditioning, Preconditioning::Vecchia);
        survey.assert_within_bound(&with_gaps, &survey.mean(0.02, |i| !gaps[i]));
    }
}

#[test]
fn kriging_keeps_to_budgets_and_to_what_was_asked() {
    let survey = Survey::new(3, false);
    let problem = survey.problem::<f64>(0.1);
    let mean = survey.mean(0.1, |_| true);
    for options in [
        Options::new().iteration_budget(60),
        Options::new().memory_budget(0),
        Options::new().acceleration(Acceleration::None),
    ] {
        let solution = problem.solve_with(&survey.y, options).unwrap();
        assert_eq!(solution.report().preconditioning, Preconditioning::None);
        survey.assert_within_bound(&solution, &mean);
    }
}

#[test]
fn kriging_in_f32_is_within_its_bound() {
    let mut survey = Survey::new(4, false);
    let y: Vec<f32> = survey.y.iter().map(|&y| y as f32).collect();
    survey.y = y.iter().map(|&y| y.into()).collect();
    let problem = survey.problem::<f32>(0.25);
    let mean = survey.mean(0.25, |_| true);
    for _ in 0..2 {
        survey.assert_within_bound(&problem.solve(&y).unwrap(), &mean);
    }
}
