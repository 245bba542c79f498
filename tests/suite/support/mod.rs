//! What the tests share.

mod exact;

use std::fmt::Debug;

pub use exact::{Matrix, exact_b, exact_by_precision};
use proptest::test_runner::{Config, RngSeed};
use rand::{Rng, SeedableRng};
use weightspace::operator::{Closures, Dense};
use weightspace::vector::Real;
use weightspace::{
    BoxedOperator, Choices, ErrorKind, Form, LinearOperator, Method, Noise, Options, Result,
};

pub const BASE_Y: [f64; 3] = [1.0, 2.0, 4.0];
pub const BASE_U: [f64; 2] = [-7.0 / 47.0, 46.0 / 47.0];
pub const SOLVERS: [Method; 2] = [Method::Lsqr, Method::Cg];

pub fn base() -> Matrix {
    Matrix::of(&[[2.0, 1.0], [1.0, 3.0], [0.0, 1.0]])
}

pub fn by(method: Method) -> Options<'static, Choices<'static>> {
    Options::new().method(method)
}

/// Every way to solve with a prior that has a factor.
pub fn routes() -> impl Iterator<Item = Options<'static, Choices<'static>>> {
    let both = [Form::WeightSpace, Form::Constrained]
        .into_iter()
        .flat_map(|form| SOLVERS.map(|method| by(method).form(form)));
    both.chain([Form::ObservationSpace, Form::Pseudoinverse].map(|form| Options::new().form(form)))
}

/// Seeded, and `PROPTEST_CASES` runs more.
pub fn property() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    }
}

pub struct Random(rand_xoshiro::Xoshiro256PlusPlus);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(SeedableRng::seed_from_u64(seed))
    }

    /// Uniform in −1..1.
    pub fn next(&mut self) -> f64 {
        self.0.next_u64() as i64 as f64 / i64::MAX as f64
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.0.next_u64() % limit as u64) as usize
    }

    pub fn vec(&mut self, len: usize) -> Vec<f64> {
        (0..len).map(|_| self.next()).collect()
    }

    pub fn matrix(&mut self, rows: usize, cols: usize) -> Matrix {
        Matrix::from_fn(rows, cols, |_, _| self.next())
    }

    /// Entries of few bits, so that products of two such matrices are exact.
    pub fn coarse(&mut self, rows: usize, cols: usize) -> Matrix {
        Matrix::from_fn(rows, cols, |_, _| (self.next() * 16.0).round() / 16.0)
    }

    /// Powers of two from 2^−`bits` to 2^`bits`.
    pub fn scales(&mut self, len: usize, bits: f64) -> Vec<f64> {
        (0..len)
            .map(|_| (self.next() * bits).round().exp2())
            .collect()
    }

    pub fn definite(&mut self, n: usize) -> Matrix {
        let root = self.coarse(n, n);
        &root * root.t() + Matrix::identity(n).times(0.25)
    }

    pub fn rotation(&mut self, n: usize) -> Matrix {
        let random = self.matrix(n, n);
        let (skew, identity) = (&random - random.t(), Matrix::identity(n));
        (&identity + &skew).solve(&(&identity - &skew))
    }
}

/// The matrix as a user's operator, which shows no entries.
pub fn opaque(matrix: &Matrix) -> impl LinearOperator + Clone + Send + Sync + use<> {
    with_transpose(matrix, &matrix.t())
}

pub fn with_transpose(
    matrix: &Matrix,
    transpose: &Matrix,
) -> impl LinearOperator + Clone + Send + Sync + use<> {
    let product = |matrix: Dense<'static>| move |x: &[f64], y: &mut [f64]| matrix.apply(x, y);
    Closures::new(
        matrix.dense().shape(),
        product(matrix.dense()),
        product(transpose.dense()),
    )
}

/// Every way to give Σ = diag(`std`²) + `factor`·`factor`ᵀ, by name.
pub fn noises(
    std: &[f64],
    factor: &Matrix,
) -> (Matrix, Vec<(&'static str, Noise<BoxedOperator<'static>>)>) {
    let covariance = Matrix::diagonal(std) * Matrix::diagonal(std) + factor * factor.t();
    let list = vec![
        (
            "dense",
            Noise::covariance(covariance.dense()).unwrap().boxed(),
        ),
        (
            "sparse",
            Noise::covariance(covariance.sparse()).unwrap().boxed(),
        ),
        (
            "low rank",
            Noise::std(std)
                .unwrap()
                .plus_low_rank(opaque(factor))
                .unwrap()
                .boxed(),
        ),
        (
            "whitener",
            Noise::whitener(opaque(&covariance.cholesky().inverse()))
                .unwrap()
                .boxed(),
        ),
        (
            "precision",
            Noise::precision(opaque(&covariance.inverse()))
                .unwrap()
                .boxed(),
        ),
        (
            "products",
            Noise::covariance(opaque(&covariance)).unwrap().boxed(),
        ),
    ];
    (covariance, list)
}

pub fn distance<T: Real>(found: &[T], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    (Matrix::column(found) - Matrix::column(expected)).norm()
}

#[track_caller]
pub fn assert_near<T: Real>(found: &[T], expected: &[f64], relative: f64) {
    let (error, size) = (distance(found, expected), Matrix::column(expected).norm());
    let shown = found.len().min(8);
    assert!(
        error <= relative * size,
        "off by {:e}: {:?} is not {:?}",
        error / size,
        &found[..shown],
        &expected[..shown]
    );
}

/// Asserts an error of this kind whose message has all these words.
#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = result.expect_err("this should fail");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        words.iter().all(|word| error.to_string().contains(word)),
        "{words:?} are not all in: {error}"
    );
}
