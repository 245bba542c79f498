//! A user's operator may change between two calls, and nothing that was kept makes the second wrong.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use weightspace::operator::*;
use weightspace::{
    Acceleration, BoxedOperator, ErrorKind, Form, Method, Noise, Options, Prior, Problem, Result,
};

use crate::support::*;

/// A matrix that can be replaced while it is borrowed.
struct Changing {
    matrix: RefCell<Matrix>,
    has_entries: bool,
}

impl Changing {
    fn new(matrix: &Matrix, has_entries: bool) -> Self {
        Self {
            matrix: RefCell::new(matrix.times(1.0)),
            has_entries,
        }
    }

    fn set(&self, matrix: &Matrix) {
        self.matrix.replace(matrix.times(1.0));
    }
}

impl LinearOperator for Changing {
    fn shape(&self) -> Shape {
        self.matrix.borrow().dense().shape()
    }
    fn apply(&self, x: &[f64], y: &mut [f64]) -> Result {
        self.matrix.borrow().dense().apply(x, y)
    }
    fn apply_transpose(&self, y: &[f64], x: &mut [f64]) -> Result {
        self.matrix.borrow().dense().apply_transpose(y, x)
    }
    fn entries(&self) -> Option<&dyn Entries> {
        self.has_entries.then_some(self)
    }
}

impl Entries for Changing {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        self.matrix.borrow().dense().for_each(rows, visit);
    }
    fn stored(&self) -> usize {
        self.matrix.borrow().dense().stored()
    }
    fn epsilon(&self) -> f64 {
        f64::EPSILON
    }
}

const MEAN: f64 = 280.0;

/// Holds the answer by several routes, the objective and the std against dense formulas for G, Σ and C.
#[track_caller]
fn assert_answers<G: LinearOperator, W: LinearOperator, A: LinearOperator>(
    problem: &Problem<G, W, A>,
    [g, noise, c]: [&Matrix; 3],
    routes: &[Options<'_, weightspace::Choices<'_>>],
) {
    let mean = Matrix::column(&vec![MEAN; g.cols]);
    let y = Matrix::column(&Random::new(9).vec(g.rows)).times(100.0);
    let innovation = &y - g * &mean;
    let spread = (g * c * g.t() + noise).inverse();
    let increment = c * g.t() * &spread * &innovation;
    for options in routes.iter().cloned().chain([Options::new()]) {
        let u = problem.solve_with(&y.vec(), options).unwrap().into_u();
        assert_near(&(Matrix::column(&u) - &mean).vec(), &increment.vec(), 1e-5);
    }
    let objective = problem
        .objective(&y.vec(), &(&mean + &increment).vec())
        .unwrap();
    assert_near(
        &[objective],
        &(innovation.t() * &spread * &innovation).times(0.5).vec(),
        1e-5,
    );

    let covariance = c - c * g.t() * &spread * g * c;
    let std: Vec<f64> = (0..g.cols)
        .map(|cell| covariance.at(cell, cell).sqrt())
        .collect();
    assert_near(
        &problem
            .posterior(&problem.solve(&y.vec()).unwrap())
            .unwrap()
            .std()
            .unwrap()
            .values,
        &std,
        1e-6,
    );
}

#[test]
fn a_changed_forward_operator_gives_the_new_answer() {
    let mut random = Random::new(1);
    let (first, noise, c) = (
        random.matrix(7, 5),
        Matrix::identity(7),
        Matrix::identity(5),
    );
    let one_entry = Matrix::from_fn(7, 5, |i, j| first.at(i, j) + f64::from((i, j) == (3, 2)));
    let routes = [
        Options::new().acceleration(Acceleration::Gram),
        Options::new().form(Form::ObservationSpace),
    ];
    for has_entries in [false, true] {
        let forward = Changing::new(&first, has_entries);
        let prior = Prior::std(1.0).unwrap().with_mean(MEAN).unwrap();
        let problem = Problem::new(&forward, Noise::std(1.0).unwrap(), prior).unwrap();
        for g in [&first.times(1.1), &first, &one_entry] {
            forward.set(g);
            assert_answers(
                &problem.with_noise(Noise::std(2.0).unwrap()).unwrap(),
                [g, &noise.times(4.0), &c],
                &[],
            );
            assert_answers(&problem, [g, &noise, &c], &routes);
        }
    }
}

#[test]
fn a_kept_svd_is_replaced() {
    let forward = Changing::new(&base(), true);
    let problem = Problem::new(&forward, Noise::std(1.0).unwrap(), Prior::flat()).unwrap();
    for gain in [1.0, 2.0] {
        forward.set(&base().times(gain));
        let solution = problem.solve_with(&BASE_Y, by(Method::Svd)).unwrap();
        assert_near(
            solution.u(),
            &[-11.0 / 30.0 / gain, 7.0 / 6.0 / gain],
            1e-12,
        );
    }
}

#[test]
fn a_change_that_only_the_mean_sees_is_found() {
    let forward = Changing::new(&Matrix::of(&[[1.0, 1.0]]), false);
    let prior = Prior::std([1.0, 1e-30])
        .unwrap()
        .with_mean([0.0, MEAN])
        .unwrap();
    let problem = Problem::new(&forward, Noise::std(1.0).unwrap(), prior).unwrap();
    forward.set(&Matrix::of(&[[1.0, 1.1]]));
    assert_near(&problem.solve(&[310.0]).unwrap().u()[..1], &[1.0], 1e-6);
}

type NoiseOf = fn(&Changing) -> Result<Noise<&Changing>>;
type PriorOf = for<'a> fn(&'a Changing) -> Result<Prior<BoxedOperator<'a>>>;
/// The covariance that an operator's matrix stands for.
type Meaning = fn(&Matrix) -> Matrix;

fn states(len: usize) -> [Matrix; 4] {
    let mut random = Random::new(2);
    let diagonal = Matrix::diagonal(&random.scales(len, 2.0));
    [
        random.definite(len),
        random.definite(len).times(1e3),
        diagonal,
        random.definite(len),
    ]
}

#[test]
fn a_changed_noise_gives_the_new_answer() {
    let forms: [(NoiseOf, Meaning); 4] = [
        (
            |operator| Noise::covariance(operator),
            |matrix| matrix.times(1.0),
        ),
        (
            |operator| Noise::precision(operator),
            |matrix| matrix.inverse(),
        ),
        (
            |operator| Noise::whitener(operator),
            |matrix| (matrix.t() * matrix).inverse(),
        ),
        (
            |operator| Noise::std(8.0)?.plus_low_rank(operator),
            |a| a * a.t() + Matrix::identity(4).times(64.0),
        ),
    ];
    let g = Random::new(3).matrix(4, 3);
    for (noise_of, meaning) in forms {
        for (has_entries, first) in [(false, 0), (true, 0), (true, 2)] {
            let operator = Changing::new(&states(4)[first], has_entries);
            let noise = noise_of(&operator).unwrap().scaled(3.0).unwrap();
            let build =
                || Problem::new(g.dense(), noise.clone(), Prior::std(1.0)?.with_mean(MEAN)?);
            let problem = build().unwrap();
            for state in states(4) {
                operator.set(&state);
                let parts = [&g, &meaning(&state).times(9.0), &Matrix::identity(3)];
                assert_answers(&build().unwrap(), parts, &[]);
                assert_answers(&problem, parts, &[Options::new().form(Form::WeightSpace)]);
            }
        }
    }
}

#[test]
fn a_changed_prior_gives_the_new_answer() {
    fn tested(prior: Prior<&Changing>) -> Result<Prior<&Changing>> {
        Problem::new(Identity::new(3), Noise::std(1.0)?, prior.clone()).map(|_| prior)
    }
    let by_root = [Options::new().form(Form::Pseudoinverse)];
    let forms: [(PriorOf, Meaning, &[_]); 7] = [
        (|a| Ok(Prior::factor(a)?.boxed()), |a| a * a.t(), &by_root),
        (
            |c| Ok(Prior::covariance(c)?.boxed()),
            |c| c.times(1.0),
            &by_root,
        ),
        (|q| Ok(Prior::precision(q)?.boxed()), |q| q.inverse(), &[]),
        (
            |l| Ok(Prior::regulariser(l)?.boxed()),
            |l| (l.t() * l).inverse(),
            &[],
        ),
        (
            |c| Ok(tested(Prior::covariance(c)?)?.scaled(3.0)?.boxed()),
            |c| c.times(9.0),
            &by_root,
        ),
        (
            |c| Ok(Prior::covariance(c)?.plus(Prior::std(1.0)?)?.boxed()),
            |c| c + Matrix::identity(3),
            &by_root,
        ),
        (
            |q| Ok(Prior::precision(q)?.plus(Prior::std(1.0)?)?.boxed()),
            |q| q.inverse() + Matrix::identity(3),
            &by_root,
        ),
    ];
    let g = Random::new(4).matrix(4, 3);
    for (prior_of, meaning, routes) in forms {
        for has_entries in [false, true] {
            let operator = Changing::new(&states(3)[0], has_entries);
            let prior = prior_of(&operator).unwrap().with_mean(MEAN).unwrap();
            let problem = Problem::new(g.dense(), Noise::std(1.0).unwrap(), prior).unwrap();
            for state in states(3).map(|state| state.times(1.0 / state.norm().sqrt())) {
                operator.set(&state);
                assert_answers(
                    &problem,
                    [&g, &Matrix::identity(4), &meaning(&state)],
                    routes,
                );
            }
        }
    }
}

#[test]
fn an_operator_that_has_become_invalid_is_refused_until_it_is_mended() {
    let covariance = Changing::new(&Matrix::identity(2), false);
    let problem = Problem::new(
        base().dense(),
        Noise::std(1.0).unwrap(),
        Prior::covariance(&covariance).unwrap(),
    )
    .unwrap();
    covariance.set(&Matrix::of(&[[4.0, 3.0], [1.0, 2.0]]));
    assert_fails(
        problem.solve(&BASE_Y),
        ErrorKind::NotSymmetric,
        &["the prior covariance"],
    );
    covariance.set(&Matrix::identity(2));
    assert_near(problem.solve(&BASE_Y).unwrap().u(), &BASE_U, 1e-6);

    let forward = Changing::new(&base(), false);
    let problem = problem.with_forward(&forward).unwrap();
    forward.set(&Matrix::identity(2));
    assert_fails(
        problem.solve(&[1.0, 2.0]),
        ErrorKind::Shape,
        &["`forward`", "keep its shape"],
    );
}

#[test]
fn a_posterior_does_not_mix_two_states_of_an_operator() {
    let forward = Changing::new(&base(), false);
    let problem =
        Problem::new(&forward, Noise::std(1.0).unwrap(), Prior::std(1.0).unwrap()).unwrap();
    let solution = problem.solve(&BASE_Y).unwrap();
    let posterior = problem.posterior(&solution).unwrap();
    posterior.std().unwrap();
    forward.set(&base().times(1.1));
    assert_fails(posterior.std(), ErrorKind::InvalidInput, &["has changed"]);
    assert_fails(
        posterior.samples(2),
        ErrorKind::InvalidInput,
        &["has changed"],
    );
    assert_fails(
        posterior.covariance().apply(&[1.0; 2], &mut [0.0; 2]),
        ErrorKind::InvalidInput,
        &["has changed"],
    );
}

#[test]
fn an_operator_whose_last_bits_vary_keeps_its_set_up() {
    let (matrix, runs) = (Random::new(5).matrix(300, 20).dense(), Cell::new(0));
    let varying = |x: &[f64], y: &mut [f64]| {
        let mut random = Random::new(runs.replace(runs.get() + 1) as u64);
        matrix
            .apply(x, y)
            .map(|()| y.iter_mut().for_each(|y| *y += 1e-15 * random.next()))
    };
    let forward = Closures::new(matrix.shape(), varying, |y, x| matrix.apply_transpose(y, x));
    let problem =
        Problem::new(forward, Noise::std(1.0).unwrap(), Prior::std(1.0).unwrap()).unwrap();
    let solution = problem
        .solve_with(&[1.0; 300], Options::new().acceleration(Acceleration::Gram))
        .unwrap();
    let before = runs.get();
    problem
        .solve_with(&[2.0; 300], Options::new().acceleration(Acceleration::Gram))
        .unwrap();
    assert!(runs.get() - before < 20, "the Gram matrix was formed again");
    problem.posterior(&solution).unwrap().std().unwrap();
}
