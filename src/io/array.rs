//! A dense array, in the precision and order that a file stores it in.

use crate::Result;
use crate::error::{ensure, ensure_len};
use crate::vector::convert;

/// Numbers in the precision that a file stores them in. Integers become `f64`.
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    /// Single precision.
    F32(Vec<f32>),
    /// Double precision.
    F64(Vec<f64>),
}

/// Evaluates `$body` for the vector in either variant of [`Values`].
macro_rules! with_values {
    ($values:expr, $name:ident => $body:expr) => {
        match $values {
            $crate::io::Values::F32($name) => $body,
            $crate::io::Values::F64($name) => $body,
        }
    };
}
pub(super) use with_values;

impl Values {
    /// The numbers as `f64`.
    pub fn into_f64(self) -> Vec<f64> {
        match self {
            Self::F32(values) => convert(&values),
            Self::F64(values) => values,
        }
    }
}

/// A dense array with any number of axes.
#[derive(Clone, Debug)]
pub struct Array {
    pub(super) shape: Vec<usize>,
    /// Whether the first axis runs fastest, and not the last.
    pub(super) fortran_order: bool,
    pub(super) values: Values,
}

impl From<Vec<f64>> for Array {
    fn from(values: Vec<f64>) -> Self {
        Self {
            shape: vec![values.len()],
            fortran_order: false,
            values: Values::F64(values),
        }
    }
}

impl Array {
    /// An array whose last axis runs fastest, as in C and NumPy.
    pub fn new(shape: &[usize], values: Vec<f64>) -> Result<Self> {
        let given = values.len();
        let needed = shape
            .iter()
            .try_fold(1usize, |count, &len| count.checked_mul(len));
        ensure!(
            needed == Some(given),
            Shape,
            "{given} values do not fill an array of shape {shape:?}"
        );
        Ok(Self {
            shape: shape.to_vec(),
            ..values.into()
        })
    }

    /// A matrix with these columns, or a vector if there is just one.
    pub fn from_columns(columns: &[impl AsRef<[f64]>]) -> Result<Self> {
        let rows = columns.first().map_or(0, |column| column.as_ref().len());
        columns.iter().try_for_each(|column| {
            ensure_len("a column", column.as_ref().len(), rows, "rows of the first")
        })?;
        let values: Vec<f64> = columns.iter().flat_map(AsRef::as_ref).copied().collect();
        Ok(if columns.len() == 1 {
            values.into()
        } else {
            Self::new(&[columns.len(), rows], values)?.transposed()
        })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The array with its axes reversed. Nothing is copied.
    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.fortran_order = !self.fortran_order;
        self
    }

    /// The numbers with the last axis running fastest. They are copied only if stored otherwise.
    pub fn into_values(self) -> Values {
        if !self.fortran_order || self.shape.iter().filter(|&&len| len > 1).count() < 2 {
            return self.values;
        }
        let shape = self.shape;
        let mut values = self.values;
        with_values!(&mut values, values => *values = with_axes_reversed(values, &shape));
        values
    }

    /// The position, along each axis, of the number stored at `offset`.
    pub(super) fn index_of(&self, mut offset: usize) -> Vec<usize> {
        let mut index = vec![0; self.shape.len()];
        for step in 0..index.len() {
            let axis = if self.fortran_order {
                step
            } else {
                index.len() - 1 - step
            };
            index[axis] = offset % self.shape[axis];
            offset /= self.shape[axis];
        }
        index
    }
}

/// From Fortran's order to C's.
fn with_axes_reversed<T: Copy>(values: &[T], shape: &[usize]) -> Vec<T> {
    fn append<T: Copy>(values: &[T], shape: &[usize], stride: usize, out: &mut Vec<T>) {
        match shape {
            [] => {}
            [len] => out.extend(values.iter().step_by(stride).take(*len)),
            [len, rest @ ..] => {
                (0..*len).for_each(|i| append(&values[i * stride..], rest, stride * len, out))
            }
        }
    }
    let mut out = Vec::with_capacity(values.len());
    if !values.is_empty() {
        append(values, shape, 1, &mut out);
    }
    out
}
