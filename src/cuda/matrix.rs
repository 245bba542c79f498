//! A stored matrix on the device, as an operator.

use std::ops::Range;

use super::buffer::Buffer;
use super::dense::DenseMatrix;
use super::sparse::SparseMatrix;
use super::{Device, DeviceVector};
use crate::Result;
use crate::debug::debug_as;
use crate::error::{ensure_len, fail};
use crate::operator::kernel::{Form, with_kernel};
use crate::operator::{Entries, Fused, LinearOperator, Origin, Shape};
use crate::vector::parallel::blocks;
use crate::vector::{Real, Vector, convert};

/// About the entries that come to the host at a time.
const ENTRIES_AT_ONCE: usize = 1 << 22;

/// A dense, sparse, diagonal or selection matrix, or an ensemble's factor, on a GPU. See [`Device::matrix`].
pub struct DeviceMatrix<T: Real = f64> {
    storage: Storage<T>,
    /// The rounding unit of the entries on the host.
    epsilon: f64,
}

enum Storage<T> {
    Dense(DenseMatrix<T>),
    Sparse(SparseMatrix<T>),
}

impl Device {
    /// A copy of one of the library's stored matrices on this device. The original can be dropped.
    pub fn matrix<T: Real>(self, host: &impl LinearOperator<[T]>) -> Result<DeviceMatrix<T>> {
        DeviceMatrix::upload(self, host)
    }
}

impl<T: Real> DeviceMatrix<T> {
    fn upload(device: Device, host: &dyn LinearOperator<[T]>) -> Result<Self> {
        let entries = host.entries().filter(|_| !host.origin().involves_user());
        let epsilon = entries.map_or(T::EPSILON, Entries::epsilon);
        let dense = with_kernel(host, |kernel| match kernel.form() {
            // An ensemble has no entries. Once it is centred, its `f32` members are no longer exact in `f32`.
            Form::Dense(rows) => Some(DenseMatrix::upload(device, rows, entries.is_some() && kernel.entry_bytes() == 4)),
            Form::Sparse(_) => None,
        });
        let storage = match (dense.flatten(), entries) {
            (Some(dense), _) => Storage::Dense(dense?),
            (None, Some(entries)) => Storage::Sparse(SparseMatrix::upload(device, host.shape(), entries)?),
            (None, None) => fail!(
                Unsupported,
                "only a stored matrix or an ensemble can be moved to a GPU, and this {} operator is neither; \
                 solve on the host, or implement it for `DeviceVector`",
                host.shape()
            ),
        };
        Ok(Self { storage, epsilon })
    }

    /// Where it is.
    pub fn device(&self) -> Device {
        match &self.storage {
            Storage::Dense(dense) => dense.values.device,
            Storage::Sparse(sparse) => sparse.device(),
        }
    }
}

pub(super) fn ensure_weights_fit<T: Real>(weights: Option<&DeviceVector<T>>, shape: Shape) -> Result {
    ensure_len("the weights", weights.map_or(shape.rows, Vector::len), shape.rows, "rows of the operator")
}

/// Some entries of a matrix, which are `f32` if they are `narrow`.
pub(super) fn read_values<T: Real>(values: &Buffer<u8>, narrow: bool, range: Range<usize>) -> Result<Vec<T>> {
    if narrow { values.read::<f32>(range).map(|values| convert(&values)) } else { values.read(range) }
}

impl<T: Real> LinearOperator<DeviceVector<T>> for DeviceMatrix<T> {
    fn shape(&self) -> Shape {
        match &self.storage {
            Storage::Dense(dense) => dense.shape,
            Storage::Sparse(sparse) => sparse.shape,
        }
    }

    fn apply(&self, x: &DeviceVector<T>, y: &mut DeviceVector<T>) -> Result {
        match &self.storage {
            Storage::Dense(dense) => dense.apply(x, y),
            Storage::Sparse(sparse) => sparse.apply(x, 0.0, y),
        }
    }

    fn apply_transpose(&self, y: &DeviceVector<T>, x: &mut DeviceVector<T>) -> Result {
        match &self.storage {
            Storage::Dense(dense) => dense.apply_transpose(y, x),
            Storage::Sparse(sparse) => sparse.apply_transpose(y, x),
        }
    }

    fn apply_fused(&self, mut step: Fused<'_, DeviceVector<T>>) -> Result {
        step.ensure_fits(self.shape())?;
        match &self.storage {
            Storage::Dense(dense) if dense.fuse(&mut step)? => return Ok(()),
            Storage::Dense(_) => step.update_u(self)?,
            Storage::Sparse(sparse) => sparse.apply(step.v, -step.alpha, step.u)?,
        }
        let Some(weights) = step.weights else { return self.apply_transpose(step.u, step.z) };
        step.scratch.set_product(weights, step.u);
        self.apply_transpose(step.scratch, step.z)
    }

    fn apply_fused_block(&self, steps: &mut [Fused<'_, DeviceVector<T>>]) -> Result {
        steps.iter_mut().try_for_each(|step| self.apply_fused(step.again()))
    }

    fn work(&self) -> Option<f64> {
        let cost = if matches!(self.storage, Storage::Sparse(_)) { 3.0 } else { 1.0 };
        Some(cost * self.stored() as f64)
    }

    fn column_squares(&self, weights: Option<&DeviceVector<T>>) -> Result<Option<Vec<f64>>> {
        match &self.storage {
            Storage::Dense(dense) => dense.column_squares(weights).map(Some),
            Storage::Sparse(sparse) => sparse.column_squares(weights).map(Some),
        }
    }

    fn entries(&self) -> Option<&dyn Entries> {
        Some(self)
    }

    fn origin(&self) -> Origin<'_, DeviceVector<T>> {
        Origin::Library
    }
}

impl<T: Real> Entries for DeviceMatrix<T> {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        let all = self.shape().rows;
        let height = (ENTRIES_AT_ONCE / (self.stored() / all.max(1)).max(1)).max(1);
        let listed = blocks(rows.start.min(all)..rows.end.min(all), height).try_for_each(|rows| match &self.storage {
            Storage::Dense(dense) => dense.for_each(rows, visit),
            Storage::Sparse(sparse) => sparse.for_each(rows, visit),
        });
        self.device().defer(listed);
    }

    fn stored(&self) -> usize {
        match &self.storage {
            Storage::Dense(dense) => dense.shape.rows * dense.shape.cols,
            Storage::Sparse(sparse) => sparse.stored(),
        }
    }

    fn epsilon(&self) -> f64 {
        self.epsilon
    }
}

debug_as!([T: Real] DeviceMatrix<T>, |this| shape: this.shape(), device: this.device());
