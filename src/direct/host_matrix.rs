//! A dense `f64` matrix that the library has made, as an operator on any vectors.

use std::ops::Range;

use faer::Mat;

use super::times;
use crate::Result;
use crate::operator::{Entries, LinearOperator, OnHost, Shape, Structure};
use crate::vector::Vector;

pub(crate) struct HostMatrix(pub Mat<f64>);

impl HostMatrix {
    pub fn size(&self) -> Shape {
        Shape::new(self.0.nrows(), self.0.ncols())
    }

    fn on_host(&self) -> OnHost<impl Fn(Vec<f64>, bool) -> Vec<f64>> {
        let product = |x: Vec<f64>, transposed| {
            times(
                if transposed {
                    self.0.transpose()
                } else {
                    self.0.as_ref()
                },
                &x,
            )
        };
        OnHost {
            shape: self.size(),
            product,
        }
    }
}

impl<V: Vector + ?Sized> LinearOperator<V> for HostMatrix {
    fn shape(&self) -> Shape {
        self.size()
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.on_host().apply(x, y)
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.on_host().apply_transpose(y, x)
    }

    fn entries(&self) -> Option<&dyn Entries> {
        Some(self)
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Library
    }
}

impl Entries for HostMatrix {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        for j in 0..self.0.ncols() {
            let column = self.0.col_as_slice(j);
            (rows.start..rows.end.min(column.len())).for_each(|i| visit(i, j, column[i]));
        }
    }

    fn stored(&self) -> usize {
        self.0.nrows() * self.0.ncols()
    }

    fn epsilon(&self) -> f64 {
        f64::EPSILON
    }
}
