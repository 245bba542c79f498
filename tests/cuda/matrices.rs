//! Every product of a device matrix, against plain loops over its entries.

use weightspace::cuda::{Device, DeviceMatrix};
use weightspace::operator::{Dense, Diagonal, Fused, Identity, Selection, Sparse};
use weightspace::vector::{Real, Vector};
use weightspace::{LinearOperator, Prior, Shape};

use crate::on_gpu;
use crate::support::Random;

type Triplet = (usize, usize, f64);

/// Entries of few bits, whose sums here are exact even in `f32`, in any order.
fn coarse(random: &mut Random, len: usize) -> Vec<f64> {
    (0..len).map(|_| random.below(5) as f64 - 2.0).collect()
}

fn cast<T: Real>(values: &[f64]) -> Vec<T> {
    values.iter().map(|&value| T::of(value)).collect()
}

/// `triplets` has no position twice.
fn assert_products<T: Real>(gpu: Device, matrix: &DeviceMatrix<T>, triplets: &[Triplet]) {
    let shape @ Shape { rows, cols } = matrix.shape();
    let mut random = Random::new(2);
    let [v, y, weights] = [cols, rows, rows].map(|len| coarse(&mut random, len));
    let upload = |values: &[f64]| gpu.vector(&cast::<T>(values)).unwrap();
    let poisoned = |len| upload(&vec![f64::NAN; len]);
    let sum = |len: usize, term: &dyn Fn(Triplet) -> (usize, f64)| {
        let mut sums = vec![(0.0, 0.0); len];
        for (place, term) in triplets.iter().map(|&triplet| term(triplet)) {
            sums[place] = (sums[place].0 + term, sums[place].1 + term.abs());
        }
        sums
    };
    let assert_same = |what: &str, found: Vec<T>, expected: &[(f64, f64)]| {
        assert_eq!(found.len(), expected.len());
        for (k, (found, (expected, size))) in found.into_iter().zip(expected).enumerate() {
            let error = (found.as_f64() - expected).abs();
            assert!(
                error <= 8.0 * T::EPSILON * size,
                "{what} of {shape}: {found} is not {expected} at {k}"
            );
        }
    };

    let image = sum(rows, &|(i, j, entry)| (i, entry * v[j]));
    let mut out = poisoned(rows);
    matrix.apply(&upload(&v), &mut out).unwrap();
    assert_same("apply", out.to_host().unwrap(), &image);
    let mut out = poisoned(cols);
    matrix.apply_transpose(&upload(&y), &mut out).unwrap();
    assert_same(
        "apply_transpose",
        out.to_host().unwrap(),
        &sum(cols, &|(i, j, entry)| (j, entry * y[i])),
    );

    for (alpha, weights) in [(0.0, None), (2.0, Some(&weights))] {
        let weight = |i: usize| weights.map_or(1.0, |weights| weights[i]);
        let weights = weights.map(|weights| upload(weights));
        let weights = weights.as_ref();
        let mut u = if alpha == 0.0 {
            poisoned(rows)
        } else {
            upload(&y)
        };
        let mut z = poisoned(cols);
        let step = Fused {
            v: &upload(&v),
            alpha,
            u: &mut u,
            weights,
            z: &mut z,
            scratch: &mut poisoned(rows),
        };
        matrix.apply_fused(step).unwrap();
        let expected: Vec<_> = (0..rows)
            .map(|i| (image[i].0 - alpha * y[i], image[i].1 + 4.0))
            .collect();
        let u = u.to_host().unwrap();
        let pulled_back = sum(cols, &|(i, j, entry)| {
            (j, entry * weight(i) * u[i].as_f64())
        });
        assert_same("the fused u", u, &expected);
        assert_same("the fused z", z.to_host().unwrap(), &pulled_back);
        let squares = cast(&matrix.column_squares(weights).unwrap().unwrap());
        assert_same(
            "column_squares",
            squares,
            &sum(cols, &|(i, j, entry)| (j, weight(i) * entry * entry)),
        );
    }

    // An ensemble has none, as on the host.
    if let Some(entries) = matrix.entries() {
        let mut listed = vec![0.0; rows];
        entries.for_each(0..rows + 1, &mut |i, j, entry| listed[i] += entry * v[j]);
        assert_same("entries", cast(&listed), &image);
    }
}

#[test]
fn dense_matrices_of_every_width_and_order() {
    // One thread to a row, part of a warp, several warps, a whole block, and too wide for one pass.
    let widths = [
        (0, 3),
        (3, 0),
        (1, 1),
        (70_001, 3),
        (3001, 100),
        (700, 777),
        (301, 5000),
        (140, 6144),
    ];
    on_gpu(|gpu| {
        for (rows, cols) in widths
            .into_iter()
            .chain([(37, 6145), (3, 70_001), (2, 2_200_001)])
        {
            let values = coarse(&mut Random::new(3), rows * cols);
            let by_rows: Vec<_> = values
                .iter()
                .enumerate()
                .map(|(k, &entry)| (k / cols, k % cols, entry))
                .collect();
            let by_columns: Vec<_> = values
                .iter()
                .enumerate()
                .map(|(k, &entry)| (k % rows, k / rows, entry))
                .collect();
            assert_products(
                gpu,
                &gpu.matrix(&Dense::row_major(rows, cols, &values).unwrap())
                    .unwrap(),
                &by_rows,
            );
            assert_products(
                gpu,
                &gpu.matrix(&Dense::column_major(rows, cols, &values).unwrap())
                    .unwrap(),
                &by_columns,
            );
            let narrow = Dense::row_major(rows, cols, cast::<f32>(&values)).unwrap();
            assert_products(gpu, &gpu.matrix(&narrow).unwrap(), &by_rows);
            assert_products(gpu, &gpu.matrix(&narrow.widened()).unwrap(), &by_rows);
        }
    });
}

#[test]
fn sparse_matrices_with_short_long_and_empty_lines() {
    on_gpu(|gpu| {
        let mut random = Random::new(4);
        for (rows, cols, count) in [
            (5, 4, 0),
            (1, 1, 1),
            (300, 200, 900),
            (70_000, 300, 400_000),
            (40, 70_000, 99_000),
        ] {
            let mut places: Vec<_> = (0..count)
                .map(|_| (random.below(rows), random.below(cols)))
                .collect();
            // An intercept and a sum, which are cut into pieces.
            places.extend((0..rows.min(count)).map(|i| (i, cols / 2)));
            places.extend((0..cols.min(count)).map(|j| (rows / 2, j)));
            places.sort_unstable();
            places.dedup();
            let entries = coarse(&mut random, places.len());
            let triplets: Vec<_> = places
                .iter()
                .zip(entries)
                .map(|(&(i, j), entry)| (i, j, entry))
                .collect();
            let narrow = triplets.iter().map(|&(i, j, entry)| (i, j, entry as f32));
            let narrow = Sparse::from_triplets(rows, cols, narrow).unwrap();
            assert_products(gpu, &gpu.matrix(&narrow).unwrap(), &triplets);
            assert_products(gpu, &gpu.matrix(&narrow.widened()).unwrap(), &triplets);

            // These need more bits than `f32` has, and come in two halves.
            let fine: Vec<_> = triplets
                .iter()
                .map(|&(i, j, entry)| (i, j, entry * (1.0 + 2f64.powi(-26))))
                .collect();
            let halves = fine
                .iter()
                .chain(&fine)
                .map(|&(i, j, entry)| (i, j, entry / 2.0));
            assert_products(
                gpu,
                &gpu.matrix(&Sparse::from_triplets(rows, cols, halves).unwrap())
                    .unwrap(),
                &fine,
            );
        }
    });
}

#[test]
fn diagonals_selections_and_ensembles() {
    on_gpu(|gpu| {
        let diagonal = gpu
            .matrix(&Diagonal::new([0.1, 0.0, -3.0]).unwrap())
            .unwrap();
        assert_products(gpu, &diagonal, &[(0, 0, 0.1), (2, 2, -3.0)]);
        assert_products::<f64>(
            gpu,
            &gpu.matrix(&Identity::new(2)).unwrap(),
            &[(0, 0, 1.0), (1, 1, 1.0)],
        );
        let selection = gpu
            .matrix(&Selection::<f32>::new([4, 0, 4], 6).unwrap())
            .unwrap();
        assert_products(gpu, &selection, &[(0, 4, 1.0), (1, 0, 1.0), (2, 4, 1.0)]);

        // Five members around a large mean, and a masked cell.
        let offsets = [-3.0, -1.0, 0.0, 1.0, 3.0];
        let members = offsets.map(|offset| [1e12 + offset, f64::NAN, 280.0 - 2.0 * offset]);
        let prior = Prior::<_, f64>::masked_ensemble(&members, f64::NAN).unwrap();
        let factor: Vec<_> = (0..5)
            .flat_map(|j| [(0, j, offsets[j] / 2.0), (2, j, -offsets[j])])
            .collect();
        assert_products(
            gpu,
            &gpu.matrix(prior.operator().unwrap()).unwrap(),
            &factor,
        );
    });
}
