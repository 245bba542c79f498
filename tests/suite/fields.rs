//! Covariances and operators for fields, against dense matrices written from their definitions.

use proptest::prelude::*;
use weightspace::field::{Convolution, Correlation, Grid, Stationary, on_sphere};
use weightspace::operator::{Kronecker, Selection, Sparse, check};
use weightspace::{ErrorKind, LinearOperator, Noise, Prior, Problem};

use crate::support::*;

/// A random grid, and the indices of its kept cells.
struct Layout {
    grid: Grid,
    shape: Vec<usize>,
    spacing: Vec<f64>,
    periodic: Vec<bool>,
    cells: Vec<Vec<usize>>,
}

impl Layout {
    fn new(random: &mut Random) -> Self {
        let dimensions = 1 + random.below(3);
        let shape: Vec<usize> = (0..dimensions)
            .map(|_| 1 + random.below([40, 12, 5][dimensions - 1]))
            .collect();
        let (spacing, periodic): (Vec<f64>, Vec<bool>) = shape
            .iter()
            .map(|_| (1.5 + random.next(), random.below(3) == 0))
            .unzip();
        let mut grid = Grid::new(&shape).unwrap().spacing(&spacing).unwrap();
        for axis in (0..dimensions).filter(|&axis| periodic[axis]) {
            grid = grid.periodic(axis).unwrap();
        }
        let masked = random.below(2) == 0;
        let kept: Vec<bool> = (0..grid.len())
            .map(|cell| !masked || cell == 0 || random.below(4) > 0)
            .collect();
        let cells = (0..grid.len())
            .filter(|&cell| kept[cell])
            .map(|cell| indices(cell, &shape))
            .collect();
        Self {
            grid: if masked {
                grid.masked(&kept).unwrap()
            } else {
                grid
            },
            shape,
            spacing,
            periodic,
            cells,
        }
    }

    /// Whether `steps` along `axis` lead from one index to the other.
    fn leads(&self, axis: usize, from: usize, steps: isize, to: usize) -> bool {
        let gap = from as isize + steps - to as isize;
        gap == 0 || self.periodic[axis] && gap % self.shape[axis] as isize == 0
    }

    /// Along `axis`, the short way round.
    fn distance(&self, axis: usize, from: f64, to: f64) -> f64 {
        let gap = (from - to).abs();
        if self.periodic[axis] {
            gap.min(self.shape[axis] as f64 - gap)
        } else {
            gap
        }
    }
}

fn indices(cell: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len())
        .map(|axis| cell / shape[axis + 1..].iter().product::<usize>() % shape[axis])
        .collect()
}

#[track_caller]
fn assert_is(operator: &impl LinearOperator, expected: &Matrix) {
    assert_eq!(
        (operator.shape().rows, operator.shape().cols),
        (expected.rows, expected.cols)
    );
    assert!((Matrix::of_operator(operator) - expected).norm() <= 1e-12 * expected.norm());
    check::adjoint(operator).unwrap();
}

/// As Gaspari and Cohn print it.
fn gaspari_cohn(r: f64) -> f64 {
    match r {
        ..=1.0 => {
            -r.powi(5) / 4.0 + r.powi(4) / 2.0 + 5.0 * r.powi(3) / 8.0 - 5.0 * r * r / 3.0 + 1.0
        }
        ..=2.0 => {
            r.powi(5) / 12.0 - r.powi(4) / 2.0 + 5.0 * r.powi(3) / 8.0 + 5.0 * r * r / 3.0 - 5.0 * r
                + 4.0
                - 2.0 / (3.0 * r)
        }
        _ => 0.0,
    }
}

proptest! {
    #![proptest_config(property())]

    #[test]
    fn a_stationary_covariance_and_its_factor_match_the_dense_matrix(seed: u64, kind in 0..4usize) {
        let mut random = Random::new(seed);
        let layout = Layout::new(&mut random);
        let (lengths, std) = (random.scales(layout.shape.len(), 2.0), random.scales(layout.cells.len(), 3.0));
        let function: fn(f64) -> f64 = [|r: f64| (-r).exp(), |r: f64| (-r * r / 2.0).exp(), gaspari_cohn, |r: f64| 1.0 / (1.0 + r * r)][kind];
        let named = [Correlation::exponential(&lengths), Correlation::gaussian(&lengths), Correlation::gaspari_cohn(&lengths), Correlation::custom(&lengths, function)];
        let expected = Matrix::from_fn(std.len(), std.len(), |i, j| {
            let along = |axis: usize| layout.distance(axis, layout.cells[i][axis] as f64, layout.cells[j][axis] as f64) * layout.spacing[axis] / lengths[axis];
            std[i] * std[j] * function((0..lengths.len()).map(|axis| along(axis).powi(2)).sum::<f64>().sqrt())
        });
        match Stationary::new(&layout.grid, named[kind].as_ref().unwrap()) {
            Err(error) => prop_assert!(error.kind() == ErrorKind::NotPositive && layout.periodic.contains(&true)),
            Ok(covariance) => {
                let covariance = covariance.with_std(&std).unwrap();
                assert_is(&covariance, &expected);
                match covariance.factor() {
                    Ok(factor) => assert_is(&weightspace::operator::LowRank::new(factor), &expected),
                    Err(error) => prop_assert!(error.kind() == ErrorKind::NotPositive && (kind != 2 || layout.periodic.contains(&true) || lengths.iter().any(|&length| length > 1.0))),
                }
            }
        }
    }

    #[test]
    fn convolution_matches_its_sum_directly_and_by_fft(seed: u64, wide: bool) {
        let mut random = Random::new(seed);
        let layout = Layout::new(&mut random);
        let side = [120, 11, 5][layout.shape.len() - 1];
        let shape: Vec<usize> = layout.shape.iter().map(|_| 1 + random.below(3) + if wide { side } else { 0 }).collect();
        let kernel = random.vec(shape.iter().product());
        let taps: Vec<_> = (0..kernel.len()).map(|tap| indices(tap, &shape)).collect();
        let expected = Matrix::from_fn(layout.cells.len(), layout.cells.len(), |i, j| {
            let reads = |tap: &[usize]| (0..shape.len()).all(|axis| layout.leads(axis, layout.cells[i][axis], (shape[axis] as isize - 1) / 2 - tap[axis] as isize, layout.cells[j][axis]));
            taps.iter().zip(&kernel).filter(|(tap, _)| reads(tap)).map(|(_, weight)| weight).sum()
        });
        assert_is(&Convolution::new(&layout.grid, &shape, &kernel).unwrap(), &expected);
    }

    #[test]
    fn differences_match_their_stencils(seed: u64, order in 1..4usize) {
        let mut random = Random::new(seed);
        let layout = Layout::new(&mut random);
        let (axis, cells) = (random.below(layout.shape.len()), &layout.cells);
        let stencil: &[f64] = [&[-1.0, 1.0][..], &[1.0, -2.0, 1.0], &[-1.0, 3.0, -3.0, 1.0]][order - 1];
        let run = |first: &Vec<usize>| -> Option<Vec<usize>> {
            let at = |step: usize| cells.iter().position(|cell| (0..cell.len()).all(|k| layout.leads(k, first[k], if k == axis { step as isize } else { 0 }, cell[k])));
            (0..=order).map(at).collect()
        };
        let runs: Vec<_> = cells.iter().filter_map(run).collect();
        let weight = |i: usize, j: usize| runs[i].iter().zip(stencil).filter(|(cell, _)| **cell == j).map(|(_, weight)| weight).sum::<f64>();
        let expected = Matrix::from_fn(runs.len(), cells.len(), |i, j| weight(i, j) / layout.spacing[axis].powi(order as i32));
        let differences: Sparse = layout.grid.differences(axis, order).unwrap();
        prop_assert!((Matrix::of_operator(&differences) - &expected).norm() <= 1e-12 * (1.0 + expected.norm()));
        if expected.norm() > 0.0 {
            check::adjoint(&differences).unwrap();
        }
    }

    #[test]
    fn interpolation_weighs_the_kept_corners_by_hat_functions(seed: u64) {
        let mut random = Random::new(seed);
        let layout = Layout::new(&mut random);
        let span = |axis: usize| (layout.shape[axis] - usize::from(!layout.periodic[axis])) as f64;
        let place: Vec<f64> = (0..layout.shape.len()).map(|axis| random.next().abs() * span(axis)).collect();
        let hat = |cell: &Vec<usize>| (0..place.len()).map(|axis| (1.0 - layout.distance(axis, place[axis], cell[axis] as f64)).max(0.0)).product();
        let weights: Vec<f64> = layout.cells.iter().map(hat).collect();
        let point: Vec<f64> = place.iter().zip(&layout.spacing).map(|(place, spacing)| 7.0 + place * spacing).collect();
        match (layout.grid.origin(7.0).unwrap().interpolation::<f64>(&[point]), weights.iter().sum::<f64>()) {
            (result, 0.0) => assert_fails(result.map(drop), ErrorKind::InvalidInput, &["point 0", "masked"]),
            (result, total) => assert_is(&result.unwrap(), &Matrix::column(&weights).t().times(1.0 / total)),
        }
    }

    #[test]
    fn scattered_points_get_every_neighbour(seed: u64, dimensions in 1..4usize) {
        let mut random = Random::new(seed);
        let count = 1 + random.below(80);
        // Some points coincide.
        let points: Vec<Vec<f64>> = (0..count).map(|_| random.coarse(dimensions, 1).times(4.0).vec()).collect();
        let (lengths, std) = (random.scales(dimensions, 1.0), random.scales(count, 2.0));
        let r = |i: usize, j: usize| (0..dimensions).map(|axis| ((points[i][axis] - points[j][axis]) / lengths[axis]).powi(2)).sum::<f64>().sqrt();
        let covariance = Correlation::gaspari_cohn(&lengths).unwrap().between(&points, &std).unwrap();
        assert_is(&covariance, &Matrix::from_fn(count, count, |i, j| std[i] * std[j] * gaspari_cohn(r(i, j))));
        Prior::covariance(covariance).unwrap();
    }

    #[test]
    fn a_kronecker_product_matches_its_blocks(seed: u64) {
        let mut random = Random::new(seed);
        let [p, q, r, s] = [(); 4].map(|()| 1 + random.below(9));
        let (a, b) = (random.matrix(p, q), random.matrix(r, s));
        let expected = Matrix::from_fn(p * r, q * s, |i, j| a.at(i / r, j / s) * b.at(i % r, j % s));
        assert_is(&Kronecker::new(a.dense(), b.sparse()).unwrap(), &expected);
    }

    #[test]
    fn a_hybrid_of_an_inflated_localised_ensemble_solves_as_its_dense_covariance(seed: u64, count in 2..7usize) {
        let mut random = Random::new(seed);
        let cells = 2 + random.below(30);
        let members = random.coarse(count, cells);
        let centred = (Matrix::identity(count) - Matrix::from_fn(count, count, |_, _| 1.0 / count as f64)) * &members;
        let (sample, mean) = ((centred.t() * &centred).times(1.0 / (count - 1) as f64), (&members - &centred).pick_rows(&[0]).t());
        let covariance = Matrix::from_fn(cells, cells, |i, j| {
            let gap = i.abs_diff(j) as f64;
            0.64 * 1.21 * sample.at(i, j) * gaspari_cohn(gap / 3.0) + 0.36 * (-gap / 5.0).exp()
        });
        let (stored, line) = (members.values::<f32>(), Grid::new(&[cells]).unwrap());
        let on_line = |correlation: weightspace::Result<Correlation>| Stationary::new(&line, &correlation.unwrap()).unwrap();
        let localised = Prior::ensemble(stored.chunks(cells)).unwrap().inflated(1.1).unwrap().localised(on_line(Correlation::gaspari_cohn(3.0))).unwrap();
        let climate = Prior::covariance(on_line(Correlation::exponential(5.0))).unwrap();
        let hybrid = localised.scaled(0.8).unwrap().plus(climate.scaled(0.6).unwrap()).unwrap();
        let (g, y) = (random.matrix(5, cells), random.matrix(5, 1));
        let expected = &mean + &covariance * exact_b(&g, &covariance, &Matrix::identity(5), &(&y - &g * &mean));
        assert_near(Problem::new(g.dense(), Noise::std(1.0).unwrap(), hybrid).unwrap().solve(&y.vec()).unwrap().u(), &expected.vec(), 1e-5);
    }
}

#[test]
fn large_grids_match_direct_sums_on_threads() {
    for shape in [vec![40_000], vec![150, 131], vec![23, 30, 35]] {
        let (grid, mut random) = (Grid::new(&shape).unwrap(), Random::new(1));
        let (x, mut y) = (random.vec(grid.len()), vec![0.0; grid.len()]);
        Stationary::new(&grid, &Correlation::exponential(9.0).unwrap())
            .unwrap()
            .apply(&x, &mut y)
            .unwrap();
        for cell in [0, grid.len() / 3, grid.len() - 1] {
            let square = |other: usize| {
                indices(cell, &shape)
                    .iter()
                    .zip(indices(other, &shape))
                    .map(|(a, b)| a.abs_diff(b).pow(2))
                    .sum::<usize>()
            };
            let sum = x
                .iter()
                .enumerate()
                .map(|(other, x)| x * (-(square(other) as f64).sqrt() / 9.0).exp())
                .sum();
            assert_near(&y[cell..=cell], &[sum], 1e-11);
        }
    }
}

#[test]
fn matern_has_the_values_of_its_bessel_function() {
    // From scipy.special.kv, at r = 0.01, 0.7 and 4.
    for (smoothness, expected) in [
        (
            0.2,
            [8.732123420791e-01, 3.397725273522e-01, 2.766762096797e-02],
        ),
        (
            1.0,
            [9.995125331274e-01, 6.061478437439e-01, 1.107073409916e-02],
        ),
        (
            1.5,
            [9.998517208526e-01, 6.581373763166e-01, 7.767733942102e-03],
        ),
        (
            2.5,
            [9.999166769600e-01, 7.069426819041e-01, 4.777084546698e-03],
        ),
        (
            7.3,
            [9.999420654870e-01, 7.581528883088e-01, 1.703908182111e-03],
        ),
        (
            40.0,
            [9.999487192982e-01, 7.784436652234e-01, 5.494113301713e-04],
        ),
    ] {
        let matern = Correlation::matern(smoothness, 1.0).unwrap();
        for (r, expected) in [0.01, 0.7, 4.0].into_iter().zip(expected) {
            assert_near(&[matern.at(r)], &[expected], 1e-11);
        }
    }
}

#[test]
fn nothing_invalid_is_clipped_or_wrapped_silently() {
    let (ring, square) = (
        Grid::new(&[20]).unwrap().periodic(0).unwrap(),
        Grid::new(&[8, 8]).unwrap(),
    );
    let stationary = |grid: &Grid, correlation: weightspace::Result<Correlation>| {
        Stationary::<f64>::new(grid, &correlation?)
    };
    assert_fails(
        stationary(&ring, Correlation::gaussian(8.0)).map(drop),
        ErrorKind::NotPositive,
        &["periodic"],
    );
    assert_fails(
        stationary(&square, Correlation::exponential(500.0))
            .unwrap()
            .factor()
            .map(drop),
        ErrorKind::NotPositive,
        &["Prior::covariance"],
    );
    assert_fails(
        stationary(&square, Correlation::exponential([1.0; 3])).map(drop),
        ErrorKind::Shape,
        &["3", "2 axes"],
    );
    assert_fails(
        stationary(&square, Correlation::custom(1.0, |r| r.sin() / r)).map(drop),
        ErrorKind::NotFinite,
        &["r = 0"],
    );
    let top_hat = stationary(&square, Correlation::custom(3.0, |r| f64::from(r < 1.0))).unwrap();
    let problem = Problem::new(
        Selection::new([0], 64).unwrap(),
        Noise::std(1.0).unwrap(),
        Prior::covariance(top_hat).unwrap(),
    );
    assert_fails(problem, ErrorKind::NotPositive, &["prior covariance"]);
    assert_fails(
        square.interpolation::<f64>(&[[1.0, 7.5]]).map(drop),
        ErrorKind::InvalidInput,
        &["axis 1", "0 to 7"],
    );
    assert_fails(
        Correlation::exponential(1.0)
            .unwrap()
            .between(&[[0.0]], 1.0)
            .map(drop),
        ErrorKind::Unsupported,
        &["Gaspari"],
    );
    assert_near(&on_sphere(30.0, 90.0, 2.0), &[0.0, 3f64.sqrt(), 1.0], 1e-15);
}

/// The figures are from dense solves in NumPy.
#[test]
fn the_glosea4_analyses_have_their_reference_errors() {
    let file = include_bytes!("../../examples/data/glosea4_2012_01.npy");
    let fields: Vec<f32> = npyz::NpyFile::new(&file[..]).unwrap().into_vec().unwrap();
    let (grid, cells) = (
        Grid::new(&[145, 192]).unwrap().periodic(1).unwrap(),
        145 * 192,
    );
    let truth: Vec<f64> = fields[..cells].iter().map(|&value| value.into()).collect();
    let observed: Vec<usize> = (0..cells)
        .filter(|cell| cell / 192 % 5 == 2 && cell % 4 == 0)
        .collect();
    let (y, prior) = (
        observed.iter().map(|&cell| truth[cell]).collect::<Vec<_>>(),
        Prior::ensemble(fields[cells..].chunks(cells)).unwrap(),
    );
    let rms = |field: &[f64]| distance(field, &truth) / (cells as f64).sqrt();

    let problem = Problem::new(
        Selection::new(observed, cells).unwrap(),
        Noise::std(0.5).unwrap(),
        prior.clone(),
    )
    .unwrap();
    let (plain, before) = (problem.solve(&y).unwrap(), rms(&prior.mean().to_vec(cells)));
    let localised = prior
        .localised(Stationary::new(&grid, &Correlation::gaspari_cohn(8.0).unwrap()).unwrap())
        .unwrap();
    let after = rms(problem
        .with_prior(localised)
        .unwrap()
        .solve(&y)
        .unwrap()
        .u());
    assert_near(
        &[before, rms(plain.u()), plain.report().penalty.sqrt(), after],
        &[1.83644, 1.59581, 1.745674, 0.67892],
        3e-6,
    );
}
