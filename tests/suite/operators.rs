//! Every operator, in every product, against plain loops over its matrix.

use std::cell::Cell;
use std::sync::Arc;

use proptest::prelude::*;
use weightspace::operator::*;
use weightspace::sprs::TriMatI;
use weightspace::vector::Real;
use weightspace::{ErrorKind, Noise, Prior, Problem, Result};

use crate::support::*;

type Triplets = Vec<(usize, usize, f64)>;

#[track_caller]
fn assert_entries_are<T: Real>(
    operator: &dyn LinearOperator<[T]>,
    shape: Shape,
    triplets: &Triplets,
) {
    let Shape { rows, cols } = shape;
    assert_eq!(operator.shape(), shape);
    let mut random = Random::new(7);
    let mut draw = |len| Matrix::column(&random.vec(len)).values::<T>();
    let (x, y, weights) = (draw(cols), draw(rows), draw(rows));
    let wide = |values: &[T]| Matrix::column(values).vec();
    let product = |input: &[f64], transposed: bool| {
        let mut output = vec![0.0; if transposed { cols } else { rows }];
        for &(i, j, value) in triplets {
            let (to, from) = if transposed { (j, i) } else { (i, j) };
            output[to] += value * input[from];
        }
        output
    };
    let size = triplets.iter().fold(1.0, |norm, entry| entry.2.hypot(norm));
    let agree = |found: &[T], expected: &[f64], size: f64| {
        assert!(
            distance(found, expected) <= 100.0 * T::EPSILON * size,
            "{:e} of {size:e}",
            distance(found, expected)
        );
    };
    let unset = |len| vec![T::nan(); len];
    let (forward, back) = (product(&wide(&x), false), product(&wide(&y), true));

    let (mut ys, mut xs) = (
        [unset(rows), unset(rows), unset(rows)],
        [unset(cols), unset(cols), unset(cols)],
    );
    let ([y0, y1, y2], [x0, x1, x2]) = (&mut ys, &mut xs);
    let (minus_x, minus_y): (Vec<T>, Vec<T>) = (
        x.iter().map(|&x| -x).collect(),
        y.iter().map(|&y| -y).collect(),
    );
    operator.apply(&x, y0).unwrap();
    operator.apply_transpose(&y, x0).unwrap();
    operator
        .apply_block(&[&x, &minus_x], &mut [y1, y2])
        .unwrap();
    operator
        .apply_transpose_block(&[&y, &minus_y], &mut [x1, x2])
        .unwrap();
    y2.iter_mut().chain(x2).for_each(|value| *value = -*value);
    ys.iter().for_each(|y| agree(y, &forward, size));
    xs.iter().for_each(|x| agree(x, &back, size));

    for (alpha, weights) in [(0.0, None), (0.75, None), (0.75, Some(&weights[..]))] {
        let (mut u, mut z) = (
            if alpha == 0.0 { unset(rows) } else { y.clone() },
            unset(cols),
        );
        operator
            .apply_fused(Fused {
                v: &x,
                alpha,
                u: &mut u,
                weights,
                z: &mut z,
                scratch: &mut unset(rows),
            })
            .unwrap();
        agree(
            &u,
            &(0..rows)
                .map(|i| forward[i] - alpha * y[i].as_f64())
                .collect::<Vec<_>>(),
            size + (rows as f64).sqrt(),
        );
        let weighted: Vec<f64> = (0..rows)
            .map(|i| u[i].as_f64() * weights.map_or(1.0, |w| w[i].as_f64()))
            .collect();
        let largest = weighted.iter().fold(1.0, |most, u| u.abs().max(most));
        agree(&z, &product(&weighted, true), size * largest * 4.0);
    }

    if let Some(entries) = operator.entries() {
        let mut by_rows = vec![0.0; rows];
        for block in [0..rows / 3, rows / 3..rows + 5] {
            entries.for_each(block, &mut |i, j, value| {
                by_rows[i] += value * x[j].as_f64()
            });
        }
        agree(&Matrix::column(&by_rows).values::<T>(), &forward, size);
    }
    assert_eq!(
        operator
            .apply(&unset(cols + 1), &mut unset(rows))
            .map_err(|e| e.kind())
            .err(),
        Some(ErrorKind::Shape)
    );
}

#[track_caller]
fn assert_is<T: Real>(operator: &dyn LinearOperator<[T]>, matrix: &Matrix) {
    assert_entries_are(
        operator,
        Shape::new(matrix.rows, matrix.cols),
        &matrix.triplets().collect(),
    );
}

fn assert_dense_forms_are(matrix: &Matrix) {
    let (rows, cols, by_columns) = (matrix.rows, matrix.cols, matrix.t());
    assert_is(
        &Dense::row_major(rows, cols, &matrix.vec()[..]).unwrap(),
        matrix,
    );
    assert_is(
        &Dense::column_major(rows, cols, by_columns.vec()).unwrap(),
        matrix,
    );
    for narrow in [
        matrix.dense_in::<f32>(),
        Dense::column_major(rows, cols, by_columns.values::<f32>()).unwrap(),
    ] {
        assert_is(&narrow, matrix);
        assert_is(&narrow.widened(), matrix);
    }
}

fn assert_sparse_forms_are(rows: usize, cols: usize, triplets: &Triplets) {
    let (shape, mut narrow) = (
        Shape::new(rows, cols),
        TriMatI::<f32, u32>::new((rows, cols)),
    );
    triplets
        .iter()
        .for_each(|&(i, j, value)| narrow.add_triplet(i, j, value as f32));
    assert_entries_are(
        &Sparse::from_triplets(rows, cols, triplets.clone()).unwrap(),
        shape,
        triplets,
    );
    assert_entries_are(
        &Sparse::new(&narrow.to_csr::<u64>()).unwrap(),
        shape,
        triplets,
    );
    assert_entries_are(
        &Sparse::new(&narrow.to_csc::<i32>().view())
            .unwrap()
            .widened(),
        shape,
        triplets,
    );
}

/// Unsorted, with repeats.
fn scattered(rows: usize, cols: usize, count: usize, random: &mut Random) -> Triplets {
    let count = if rows * cols == 0 { 0 } else { count };
    (0..count)
        .map(|_| {
            (
                random.below(rows),
                random.below(cols),
                (random.next() * 64.0).round() / 64.0,
            )
        })
        .collect()
}

fn on_threads<R: Send>(threads: usize, work: impl FnOnce() -> R + Send) -> R {
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .unwrap()
        .install(work)
}

proptest! {
    #![proptest_config(property())]

    #[test]
    fn stored_matrices_match_plain_loops(seed: u64, rows in 0..40usize, cols in 0..70usize, count in 0..1500usize) {
        let mut random = Random::new(seed);
        assert_dense_forms_are(&random.coarse(rows, cols));
        assert_sparse_forms_are(rows, cols, &scattered(rows, cols, count, &mut random));
    }

    #[test]
    fn algebra_matches_matrix_algebra(seed: u64, n in 1..9usize, d in 1..9usize, k in 1..9usize) {
        let mut random = Random::new(seed);
        let (a, b, c, e) = (random.coarse(n, d), random.coarse(d, k), random.coarse(n, d), random.coarse(n, k));
        assert_is(&Product::new(a.dense(), opaque(&b)).unwrap(), &(&a * &b));
        assert_is(&Scaled::new(-2.5, a.sparse()).unwrap(), &a.times(-2.5));
        assert_is(&Transpose::new(a.dense()), &a.t());
        assert_is(&LowRank::new(opaque(&a)), &(&a * a.t()));
        assert_is(&Stack::sum((a.dense(), c.sparse(), a.sparse())).unwrap(), &(&a + &c + &a));
        assert_is(&Stack::vertical([a.dense(), c.dense()]).unwrap(), &a.above(&c));
        assert_is(&Stack::horizontal((a.dense(), opaque(&e), c.sparse())).unwrap(), &a.beside(&e).beside(&c));
        let boxed: Vec<Box<dyn LinearOperator>> = vec![Box::new(a.dense()), Box::new(b.sparse())];
        assert_is(&Stack::diagonal(boxed).unwrap(), &a.then(&b));

        let (diagonal, cells) = (random.vec(d), (0..n).map(|_| random.below(d)).collect::<Vec<_>>());
        assert_is(&Diagonal::new(&diagonal[..]).unwrap(), &Matrix::diagonal(&diagonal));
        assert_is::<f32>(&Identity::new(d), &Matrix::identity(d));
        assert_is::<f64>(&Selection::new(cells.clone(), d).unwrap(), &Matrix::identity(d).pick_rows(&cells));
    }
}

#[test]
fn large_matrices_match_plain_loops_on_any_number_of_threads() {
    for threads in [1, 2, 3] {
        on_threads(threads, || {
            let mut random = Random::new(threads as u64);
            [(5003, 83), (7, 60_001)]
                .into_iter()
                .for_each(|(rows, cols)| assert_dense_forms_are(&random.coarse(rows, cols)));
            for (rows, cols) in [
                (70_001, 3001),
                (1001, 9001),
                (20_000, 3_000_000),
                (3, 200_000),
                (6000, 2_500_000),
            ] {
                assert_sparse_forms_are(rows, cols, &scattered(rows, cols, 420_000, &mut random));
            }
        });
    }
}

#[test]
fn a_view_of_some_rows_is_those_rows() {
    let (matrix, mut triplets) = (
        Random::new(1).coarse(9, 5),
        TriMatI::<f64, u16>::new((9, 5)),
    );
    matrix
        .triplets()
        .for_each(|(i, j, value)| triplets.add_triplet(i, j, value));
    assert_is(
        &Sparse::new(&triplets.to_csr::<u16>().slice_outer(2..5)).unwrap(),
        &matrix.pick_rows(&[2, 3, 4]),
    );
}

#[test]
fn the_same_thread_count_gives_the_same_bits() {
    let mut random = Random::new(3);
    let (triplets, y) = (
        scattered(150_000, 500, 600_000, &mut random),
        random.vec(150_000),
    );
    let members: Vec<Vec<f64>> = (0..600).map(|_| random.vec(500)).collect();
    let solve = || {
        let forward = Sparse::from_triplets(150_000, 500, triplets.clone()).unwrap();
        let problem = Problem::new(
            forward,
            Noise::std(30.0).unwrap(),
            Prior::ensemble(&members).unwrap(),
        )
        .unwrap();
        problem.solve(&y).unwrap().into_u()
    };
    let first = on_threads(3, solve);
    (0..3).for_each(|_| assert_eq!(on_threads(3, solve), first));
}

/// Counts the calls that reach its own fused step and block methods.
struct Counting<'a>(Dense<'static>, &'a Cell<usize>);

impl LinearOperator for Counting<'_> {
    fn shape(&self) -> Shape {
        self.0.shape()
    }
    fn apply(&self, x: &[f64], y: &mut [f64]) -> Result {
        self.0.apply(x, y)
    }
    fn apply_transpose(&self, y: &[f64], x: &mut [f64]) -> Result {
        self.0.apply_transpose(y, x)
    }
    fn apply_fused(&self, step: Fused<'_>) -> Result {
        self.1.set(self.1.get() + 1);
        self.0.apply_fused(step)
    }
    fn apply_block(&self, xs: &[&[f64]], ys: &mut [&mut [f64]]) -> Result {
        self.1.set(self.1.get() + 100);
        self.0.apply_block(xs, ys)
    }
}

#[test]
#[expect(
    clippy::arc_with_non_send_sync,
    reason = "the pointer type is what is tested"
)]
fn wrappers_pass_on_the_fused_step_and_the_blocks() {
    let (calls, matrix) = (Cell::new(0), Random::new(1).coarse(3, 3));
    let counting = || Counting(matrix.dense(), &calls);
    let calls_through = |operator: &dyn LinearOperator, matrix: &Matrix| {
        assert_is(operator, matrix);
        calls.replace(0)
    };
    assert_eq!(
        calls_through(&&Box::new(Arc::new(counting())), &matrix),
        103
    );
    assert_eq!(
        calls_through(&InexactAdjoint::new(counting(), 0.1).unwrap(), &matrix),
        103
    );
    assert_eq!(
        calls_through(&Scaled::new(2.0, counting()).unwrap(), &matrix.times(2.0)),
        103
    );
    assert_eq!(
        calls_through(
            &Product::new(counting(), Identity::new(3)).unwrap(),
            &matrix
        ),
        103
    );
    assert_eq!(
        calls_through(
            &Stack::vertical([counting(), counting()]).unwrap(),
            &matrix.above(&matrix)
        ),
        206
    );
    assert_eq!(
        calls_through(
            &Stack::horizontal([counting(), counting()]).unwrap(),
            &matrix.beside(&matrix)
        ),
        203
    );

    let noise = Noise::std([1.0, 2.0, 3.0]).unwrap();
    let problem = Problem::new(counting(), noise, Prior::factor(matrix.dense()).unwrap()).unwrap();
    calls.set(0);
    let solution = problem
        .solve_with(
            &[1.0, 2.0, 3.0],
            weightspace::Options::new().missing(&[false, true, false]),
        )
        .unwrap();
    assert!(
        calls.get() > solution.report().iterations,
        "missing data must keep the fused step"
    );
}

#[test]
fn bad_matrices_are_refused_with_the_place() {
    let drop = |_: Dense| ();
    assert_fails(
        Dense::row_major(2, 2, vec![1.0; 3]).map(drop),
        ErrorKind::Shape,
        &["3 values", "2 × 2"],
    );
    assert_fails(
        Dense::row_major(usize::MAX, 2, vec![]).map(drop),
        ErrorKind::Shape,
        &[],
    );
    assert_fails(
        Dense::from_rows(&[vec![1.0], vec![]]).map(drop),
        ErrorKind::Shape,
        &["row 1"],
    );
    let values = [1.0, f64::NAN, 1.0, 1.0];
    assert_fails(
        Dense::row_major(2, 2, &values).map(drop),
        ErrorKind::NotFinite,
        &["row 0, column 1"],
    );
    assert_fails(
        Dense::column_major(2, 2, &values).map(drop),
        ErrorKind::NotFinite,
        &["row 1, column 0"],
    );
    let sparse = |rows, cols, entry| Sparse::from_triplets(rows, cols, [entry]).map(|_| ());
    assert_fails(
        sparse(2, 3, (1, 2, f64::INFINITY)),
        ErrorKind::NotFinite,
        &["inf", "row 1, column 2"],
    );
    assert_fails(
        sparse(2, 3, (2, 0, 1.0)),
        ErrorKind::Shape,
        &["triplet 0", "2 × 3"],
    );
    assert_fails(
        sparse(1 << 50, 3, (0, 0, 1.0)),
        ErrorKind::Unsupported,
        &["rows"],
    );
    assert_fails(
        sparse(2, 1 << 40, (0, 0, 1.0)),
        ErrorKind::Unsupported,
        &["columns"],
    );
    assert_fails(
        Selection::<f64>::new([0, 3], 3),
        ErrorKind::Shape,
        &["entry 1", "cell 3"],
    );
    assert_fails(
        Diagonal::new([1.0, f64::NAN]),
        ErrorKind::NotFinite,
        &["index 1"],
    );
    assert_fails(
        Product::new(base().dense(), base().dense()).map(|_| ()),
        ErrorKind::Shape,
        &["3 × 2"],
    );
    assert_fails(
        Stack::vertical([base().dense(), base().t().dense()]).map(|_| ()),
        ErrorKind::Shape,
        &["block 1"],
    );
}
