//! Each optional method of a user's operator is held against `apply` before it is trusted.

use std::ops::Range;

use weightspace::operator::*;
use weightspace::{Acceleration, ErrorKind, Noise, Options, Prior, Problem, Pseudoinverse, Result};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Block,
    TransposeBlock,
    /// Only from the ninth vector of a block on.
    WideBlock,
    UnweightedStep,
    WeightedStep,
    StepWithoutOldU,
    FusedBlock,
    Entry,
    EntryOutside,
    EntriesOfAllRows,
    Diagonal,
    RowSquares,
    ColumnSquares,
}

/// A matrix with every optional method, of which one is wrong in its last row or column.
#[derive(Debug)]
struct Complete {
    matrix: Dense<'static>,
    triplets: Vec<(usize, usize, f64)>,
    fault: Fault,
    has_entries: bool,
}

impl Complete {
    fn new(matrix: &Matrix, fault: Fault) -> Self {
        Self {
            matrix: matrix.dense(),
            triplets: matrix.triplets().collect(),
            fault,
            has_entries: true,
        }
    }

    fn without_entries(self) -> Self {
        Self {
            has_entries: false,
            ..self
        }
    }

    fn spoil(&self, fault: Fault, values: &mut [f64]) {
        if self.fault == fault {
            values[values.len() - 1] *= if fault == Fault::ColumnSquares {
                1e-9
            } else {
                1.001
            };
        }
    }

    fn sums(
        &self,
        len: usize,
        fault: Fault,
        term: impl Fn(usize, usize, f64) -> (usize, f64),
    ) -> Vec<f64> {
        let mut sums = vec![0.0; len];
        self.triplets
            .iter()
            .map(|&(i, j, value)| term(i, j, value))
            .for_each(|(index, term)| sums[index] += term);
        self.spoil(fault, &mut sums);
        sums
    }
}

impl LinearOperator for Complete {
    fn shape(&self) -> Shape {
        self.matrix.shape()
    }
    fn apply(&self, x: &[f64], y: &mut [f64]) -> Result {
        self.matrix.apply(x, y)
    }
    fn apply_transpose(&self, y: &[f64], x: &mut [f64]) -> Result {
        self.matrix.apply_transpose(y, x)
    }
    fn apply_block(&self, xs: &[&[f64]], ys: &mut [&mut [f64]]) -> Result {
        self.matrix.apply_block(xs, ys)?;
        ys.iter_mut()
            .skip(1)
            .for_each(|y| self.spoil(Fault::Block, y));
        ys.iter_mut()
            .skip(8)
            .for_each(|y| self.spoil(Fault::WideBlock, y));
        Ok(())
    }
    fn apply_transpose_block(&self, ys: &[&[f64]], xs: &mut [&mut [f64]]) -> Result {
        self.matrix
            .apply_transpose_block(ys, xs)
            .map(|()| self.spoil(Fault::TransposeBlock, xs[0]))
    }
    fn apply_fused(&self, step: Fused<'_>) -> Result {
        let Fused {
            v,
            alpha,
            u,
            weights,
            z,
            scratch,
        } = step;
        self.matrix.apply_fused(Fused {
            v,
            alpha,
            u,
            weights,
            z,
            scratch,
        })?;
        self.spoil(
            if weights.is_some() {
                Fault::WeightedStep
            } else {
                Fault::UnweightedStep
            },
            z,
        );
        if alpha == 0.0 {
            self.spoil(Fault::StepWithoutOldU, u);
        }
        Ok(())
    }
    fn apply_fused_block(&self, steps: &mut [Fused<'_>]) -> Result {
        self.matrix.apply_fused_block(steps)?;
        steps
            .iter_mut()
            .for_each(|step| self.spoil(Fault::FusedBlock, step.z));
        steps
            .iter_mut()
            .skip(8)
            .for_each(|step| self.spoil(Fault::WideBlock, step.z));
        Ok(())
    }
    fn diagonal(&self) -> Option<Vec<f64>> {
        Some(
            self.sums(self.shape().rows, Fault::Diagonal, |i, j, value| {
                (i, if i == j { value } else { 0.0 })
            }),
        )
    }
    fn row_squares(&self) -> Option<Vec<f64>> {
        Some(
            self.sums(self.shape().rows, Fault::RowSquares, |i, _, value| {
                (i, value * value)
            }),
        )
    }
    fn column_squares(&self, weights: Option<&[f64]>) -> Result<Option<Vec<f64>>> {
        let term = |i: usize, j, value: f64| {
            (j, weights.map_or(1.0, |weights| weights[i]) * value * value)
        };
        Ok(Some(self.sums(
            self.shape().cols,
            Fault::ColumnSquares,
            term,
        )))
    }
    fn entries(&self) -> Option<&dyn Entries> {
        self.has_entries.then_some(self)
    }
}

impl Entries for Complete {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        let last = self.triplets.len() - 1;
        for (index, &(i, j, value)) in self.triplets.iter().enumerate() {
            match self.fault {
                Fault::EntriesOfAllRows => visit(i, j, value),
                _ if !rows.contains(&i) => {}
                Fault::Entry if index == last => visit(i, j, 1.001 * value),
                Fault::EntryOutside if index == last => visit(i, j + 1, value),
                _ => visit(i, j, value),
            }
        }
    }
    fn stored(&self) -> usize {
        self.triplets.len()
    }
    fn epsilon(&self) -> f64 {
        f64::EPSILON
    }
}

fn unit() -> Noise {
    Noise::std(1.0).unwrap()
}

const FAULTS_OF_PRODUCTS: [(Fault, ErrorKind, &str); 9] = [
    (Fault::Block, ErrorKind::Inconsistent, "`apply_block`"),
    (
        Fault::TransposeBlock,
        ErrorKind::Inconsistent,
        "`apply_transpose_block`",
    ),
    (
        Fault::UnweightedStep,
        ErrorKind::WrongFusedStep,
        "without weights",
    ),
    (
        Fault::WeightedStep,
        ErrorKind::WrongFusedStep,
        "with weights",
    ),
    (Fault::StepWithoutOldU, ErrorKind::WrongFusedStep, "α = 0"),
    (
        Fault::FusedBlock,
        ErrorKind::WrongFusedStep,
        "`apply_fused_block`",
    ),
    (
        Fault::Entry,
        ErrorKind::Inconsistent,
        "`entries` lists differs",
    ),
    (Fault::EntryOutside, ErrorKind::Inconsistent, "column 4"),
    (
        Fault::EntriesOfAllRows,
        ErrorKind::Inconsistent,
        "keep to those rows",
    ),
];

#[test]
fn a_wrong_route_to_a_product_is_named_in_any_units_and_behind_any_wrapper() {
    let g = Random::new(1).matrix(5, 4);
    for small in [1.0, 1e-14] {
        let (noise_std, prior_std) = ([1.0, 1.0, 1.0, 1.0, small], [1.0, 1.0, 1.0, 1.0 / small]);
        let g = Matrix::diagonal(&noise_std) * &g * Matrix::diagonal(&prior_std).inverse();
        let build = |forward: &dyn LinearOperator| {
            Problem::new(forward, Noise::std(noise_std)?, Prior::std(prior_std)?).map(drop)
        };
        build(&Complete::new(&g, Fault::None)).unwrap();
        for (fault, kind, words) in FAULTS_OF_PRODUCTS {
            let wrong = Complete::new(&g, fault);
            assert_fails(build(&wrong), kind, &["`forward`", words]);
            // A multiple makes its fused blocks from plain ones, and never calls that method.
            if fault != Fault::FusedBlock {
                assert_fails(
                    build(&Box::new(Scaled::new(2.0, &wrong).unwrap())),
                    kind,
                    &["`forward`", words],
                );
            }
            assert_fails(
                build(&InexactAdjoint::new(&wrong, 1e-6).unwrap()),
                kind,
                &["`forward`", words],
            );
        }
    }
    for (fault, kind, words) in FAULTS_OF_PRODUCTS {
        let wrong = Complete::new(&g, fault);
        let as_factor = Problem::new(Identity::new(5), unit(), Prior::factor(&wrong).unwrap());
        assert_fails(as_factor, kind, &["the prior factor", words]);
        assert_fails(Pseudoinverse::new(&wrong), kind, &[words]);
    }
}

#[test]
fn a_covariance_is_tested_in_what_is_used_of_it() {
    let c = Random::new(2).definite(4);
    let faults = [
        (Fault::Block, "`apply_block`"),
        (Fault::Entry, "`entries`"),
        (Fault::EntryOutside, "column 4"),
    ];
    for (fault, words) in faults.into_iter().chain([(Fault::Diagonal, "`diagonal`")]) {
        let wrong = Complete::new(&c, fault);
        let as_prior = |operator: &dyn LinearOperator| {
            Problem::new(
                Identity::new(operator.shape().rows),
                unit(),
                Prior::covariance(operator)?,
            )
            .map(drop)
        };
        assert_fails(
            as_prior(&wrong),
            ErrorKind::Inconsistent,
            &["the prior covariance", words],
        );
        let separable = Kronecker::new(&wrong, Identity::new(2)).unwrap();
        // A Kronecker product applies its factors by blocks, so a fault in those breaks its symmetry.
        let kind = if fault == Fault::Block {
            ErrorKind::NotSymmetric
        } else {
            ErrorKind::Inconsistent
        };
        assert_fails(as_prior(&separable), kind, &["the prior covariance"]);
        let as_noise = Noise::covariance(&wrong)
            .and_then(|noise| Problem::new(Identity::new(4), noise, Prior::flat()));
        assert_fails(
            as_noise,
            ErrorKind::Inconsistent,
            &["the noise covariance", words],
        );
    }
}

#[test]
fn wrong_variances_are_refused_in_short_lists_and_at_the_ends_of_long_ones() {
    for len in [5, 200] {
        let a = Random::new(3).matrix(len, 3);
        let build = |fault| {
            let factor = Complete::new(&a, fault).without_entries();
            Problem::new(Identity::new(len), unit(), Prior::factor(factor)?).map(drop)
        };
        build(Fault::None).unwrap();
        assert_fails(
            build(Fault::RowSquares),
            ErrorKind::Inconsistent,
            &["`row_squares`", &format!("index {}", len - 1)],
        );
    }
}

/// Its stated variances are all 1, but that of cell 123 is 1.5.
struct Mislabelled(Diagonal);

impl LinearOperator for Mislabelled {
    fn shape(&self) -> Shape {
        self.0.shape()
    }
    fn apply(&self, x: &[f64], y: &mut [f64]) -> Result {
        self.0.apply(x, y)
    }
    fn apply_transpose(&self, y: &[f64], x: &mut [f64]) -> Result {
        self.0.apply(y, x)
    }
    fn diagonal(&self) -> Option<Vec<f64>> {
        Some(vec![1.0; self.shape().rows])
    }
}

#[test]
fn an_estimate_leads_to_a_wrong_variance_inside_a_long_list() {
    let variances: Vec<f64> = (0..5000)
        .map(|cell| if cell == 123 { 1.5 } else { 1.0 })
        .collect();
    let prior = Prior::covariance(Mislabelled(Diagonal::new(variances).unwrap())).unwrap();
    assert_fails(
        Problem::new(Identity::new(5000), unit(), prior),
        ErrorKind::Inconsistent,
        &["index 123"],
    );
}

#[test]
fn a_fault_in_wide_blocks_alone_is_found_before_one_is_used() {
    let mut random = Random::new(4);
    let g = random.matrix(30, 20);
    let ys: Vec<Vec<f64>> = (0..16).map(|_| random.vec(30)).collect();
    let solve = |fault| {
        let problem = Problem::new(
            Complete::new(&g, fault).without_entries(),
            unit(),
            Prior::std(1.0)?,
        )?;
        problem.solve_many(&ys)
    };
    assert_fails(
        solve(Fault::WideBlock),
        ErrorKind::WrongFusedStep,
        &["`forward`", "`apply_fused_block`"],
    );
    let exact = (g.t() * &g + Matrix::identity(20)).solve(&(g.t() * Matrix::column(&ys[15])));
    assert_near(solve(Fault::None).unwrap()[15].u(), &exact.vec(), 1e-6);
}

#[test]
fn wrong_column_squares_are_not_used() {
    let solve = |fault, acceleration| {
        let problem = Problem::new(
            Complete::new(&base(), fault).without_entries(),
            unit(),
            Prior::std(1.0)?,
        )?;
        problem.solve_with(&BASE_Y, Options::new().acceleration(acceleration))
    };
    assert_near(
        solve(Fault::None, Acceleration::Diagonal).unwrap().u(),
        &BASE_U,
        1e-6,
    );
    assert_fails(
        solve(Fault::ColumnSquares, Acceleration::Diagonal),
        ErrorKind::Unsupported,
        &["cannot be built"],
    );
    assert_near(
        solve(Fault::ColumnSquares, Acceleration::Automatic)
            .unwrap()
            .u(),
        &BASE_U,
        1e-6,
    );
}

/// It overrides `apply_block`, wrongly, on top of an operator that does not.
struct Doubling<G>(G);

impl<G: LinearOperator> LinearOperator for Doubling<G> {
    fn shape(&self) -> Shape {
        self.0.shape()
    }
    fn apply(&self, x: &[f64], y: &mut [f64]) -> Result {
        self.0.apply(x, y)
    }
    fn apply_transpose(&self, y: &[f64], x: &mut [f64]) -> Result {
        self.0.apply_transpose(y, x)
    }
    fn apply_block(&self, xs: &[&[f64]], ys: &mut [&mut [f64]]) -> Result {
        self.0
            .apply_block(xs, ys)
            .map(|()| ys.iter_mut().for_each(|y| y[0] *= 2.0))
    }
}

#[test]
fn an_override_that_calls_another_operators_default_is_tested() {
    let problem = Problem::new(Doubling(opaque(&base())), unit(), Prior::flat());
    assert_fails(problem, ErrorKind::Inconsistent, &["`apply_block`"]);
}
