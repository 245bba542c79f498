//! The unchecked sparse loops never see an index that does not exist, nor their own padding.

use std::cell::Cell;
use std::ops::Deref;

use weightspace::ErrorKind;
use weightspace::operator::*;
use weightspace::sprs::CsMatBase;

use crate::support::*;

/// Storage that shows sprs valid indices, and then the library others.
struct TwoFaced<'a> {
    faces: [Vec<usize>; 2],
    shown: &'a Cell<usize>,
}

impl Deref for TwoFaced<'_> {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.faces[self.shown.get()]
    }
}

#[test]
fn indices_that_sprs_never_checked_are_refused() {
    // Short rows go in panels, and long ones one by one, with neighbours in pairs.
    for (rows, cols, per_line) in [(100, 100, 2), (100, 100, 50), (3, 100, 3)] {
        for by_rows in [true, false] {
            let (lines, limit) = if by_rows { (rows, cols) } else { (cols, rows) };
            let valid: Vec<usize> = (0..lines).flat_map(|_| 0..per_line).collect();
            for wrong in [limit, limit + 1, usize::MAX] {
                let shown = Cell::new(0);
                let mut invalid = valid.clone();
                invalid[per_line - 1] = wrong;
                let indices = TwoFaced {
                    faces: [valid.clone(), invalid],
                    shown: &shown,
                };
                let starts: Vec<usize> = (0..=lines).map(|line| line * per_line).collect();
                let build = if by_rows {
                    CsMatBase::new
                } else {
                    CsMatBase::new_csc
                };
                let matrix = build((rows, cols), starts, indices, vec![1.0; valid.len()]);
                Sparse::new(&matrix).unwrap();
                shown.set(1);
                assert_fails(
                    Sparse::new(&matrix),
                    ErrorKind::InvalidInput,
                    &["indices", "out of range"],
                );
            }
        }
    }
}

#[test]
fn a_nan_reaches_only_the_rows_and_columns_that_have_an_entry_for_it() {
    let matrix = Sparse::from_triplets(1, 12, (0..9).map(|column| (0, column, 1.0))).unwrap();
    for bad in [f64::NAN, f64::INFINITY] {
        let mut x = [1.0; 12];
        x[9] = bad;
        let reached = |z: &[f64]| {
            z.iter()
                .map(|z| !z.is_finite())
                .eq((0..12).map(|column| column < 9))
        };
        for width in [1, 8] {
            let (mut ys, mut zs) = (vec![0.0; width], vec![0.0; 12 * width]);
            matrix
                .apply_block(
                    &vec![&x[..]; width],
                    &mut ys.chunks_mut(1).collect::<Vec<_>>(),
                )
                .unwrap();
            assert_eq!(ys, vec![9.0; width]);
            matrix
                .apply_transpose_block(
                    &vec![&[bad][..]; width],
                    &mut zs.chunks_mut(12).collect::<Vec<_>>(),
                )
                .unwrap();
            assert!(zs.chunks(12).all(reached), "{zs:?}");
        }
        let (mut u, mut z) = ([0.0], [0.0; 12]);
        matrix
            .apply_fused(Fused {
                v: &x,
                alpha: 0.0,
                u: &mut u,
                weights: None,
                z: &mut z,
                scratch: &mut [0.0],
            })
            .unwrap();
        assert_eq!((u[0], z[8], z[9]), (9.0, 9.0, 0.0));

        x[8] = bad;
        matrix.apply(&x, &mut u).unwrap();
        assert!(!u[0].is_finite());
    }
}
