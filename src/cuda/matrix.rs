//! A stored matrix on the device, as an operator.

use std::any::Any;
use std::ops::Range;

use faer::Mat;

use super::dense::DeviceDense;
use super::sparse::DeviceSparse;
use super::{Device, DeviceVector};
use crate::Result;
use crate::debug::debug_as;
use crate::error::fail;
use crate::operator::{
    Entries, Fused, LinearOperator, ResidentMatrix, Shape, Structure, bytes_of, dense_of,
};
use crate::vector::parallel::blocks;
use crate::vector::{Real, Vector};

/// In the fused step a sparse entry is read twice, with its index: 24 bytes, where a dense one has 8.
const SPARSE_COST: f64 = 3.0;
/// About the entries that come to the host at a time.
const ENTRIES_AT_ONCE: usize = 1 << 22;

/// A dense, sparse, diagonal or selection matrix, or an ensemble's factor, on a GPU. See [`Device::matrix`].
pub struct DeviceMatrix<T: Real = f64> {
    storage: Storage<T>,
    /// The rounding unit of the entries on the host. Absent if they were computed on their way here,
    /// as an ensemble's are, so that nothing takes them to be exact.
    epsilon: Option<f64>,
}

enum Storage<T> {
    Dense(DeviceDense<T>),
    Sparse(DeviceSparse<T>),
}

impl Device {
    /// A copy of one of the library's stored matrices on this device. The original can be dropped.
    pub fn matrix<T: Real>(self, host: &impl LinearOperator<[T]>) -> Result<DeviceMatrix<T>> {
        DeviceMatrix::upload(self, host)
    }
}

impl<T: Real> DeviceMatrix<T> {
    fn upload(device: Device, host: &dyn LinearOperator<[T]>) -> Result<Self> {
        let shape = host.shape();
        let is_own = !host.structure().involves_user();
        let entries = host.entries().filter(|_| is_own);
        let storage = match (dense_of(host).filter(|_| is_own), entries) {
            (Some(dense), _) => {
                let is_f32 = bytes_of(host) == 4.0 * shape.rows as f64 * shape.cols as f64;
                // Once they are centred or scaled, `f32` entries are no longer exact in `f32`.
                let narrow = is_f32 && entries.is_some() && dense.scale == 1.0;
                Storage::Dense(DeviceDense::upload(device, shape, dense, narrow)?)
            }
            (None, Some(entries)) => Storage::Sparse(DeviceSparse::upload(device, shape, entries)?),
            (None, None) => fail!(
                Unsupported,
                "only a stored matrix or an ensemble can be moved to a GPU, and this {shape} operator is neither; \
                 solve on the host, or implement it for `DeviceVector`"
            ),
        };
        Ok(Self {
            storage,
            epsilon: entries.map(Entries::epsilon),
        })
    }

    /// Where it is.
    pub fn device(&self) -> Device {
        match &self.storage {
            Storage::Dense(dense) => dense.values.device,
            Storage::Sparse(sparse) => sparse.device(),
        }
    }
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
            Storage::Dense(dense) => {
                dense.apply(step.v, step.scratch)?;
                step.u.axpby(1.0, step.scratch, -step.alpha);
            }
            Storage::Sparse(sparse) => sparse.apply(step.v, -step.alpha, step.u)?,
        }
        let Some(weights) = step.weights else {
            return self.apply_transpose(step.u, step.z);
        };
        step.scratch.set_product(weights, step.u);
        self.apply_transpose(step.scratch, step.z)
    }

    fn apply_fused_block(&self, steps: &mut [Fused<'_, DeviceVector<T>>]) -> Result {
        steps
            .iter_mut()
            .try_for_each(|step| self.apply_fused(step.again()))
    }

    fn work(&self) -> Option<f64> {
        let cost = if self.is_dense() { 1.0 } else { SPARSE_COST };
        Some(cost * self.stored() as f64)
    }

    fn column_squares(&self, weights: Option<&DeviceVector<T>>) -> Result<Option<Vec<f64>>> {
        match &self.storage {
            Storage::Dense(dense) => dense.column_squares(weights).map(Some),
            Storage::Sparse(sparse) => sparse.column_squares(weights).map(Some),
        }
    }

    fn entries(&self) -> Option<&dyn Entries> {
        self.epsilon.and(Some(self))
    }

    fn structure(&self) -> Structure<'_, DeviceVector<T>> {
        Structure::Resident(self)
    }
}

impl<T: Real> ResidentMatrix<DeviceVector<T>> for DeviceMatrix<T> {
    fn bytes(&self) -> f64 {
        match &self.storage {
            Storage::Dense(dense) => dense.values.bytes() as f64,
            Storage::Sparse(sparse) => sparse.bytes() as f64,
        }
    }

    fn is_dense(&self) -> bool {
        matches!(self.storage, Storage::Dense(_))
    }

    fn gram(&self, weights: Option<&DeviceVector<T>>) -> Result<Option<Mat<f64>>> {
        match &self.storage {
            Storage::Dense(dense) => dense.gram(weights).map(Some),
            Storage::Sparse(_) => Ok(None),
        }
    }

    fn times(
        &self,
        factor: &dyn ResidentMatrix<DeviceVector<T>>,
    ) -> Result<Option<Box<dyn LinearOperator<DeviceVector<T>>>>> {
        let factor = (factor as &dyn Any)
            .downcast_ref::<Self>()
            .map(|factor| &factor.storage);
        let (Storage::Sparse(sparse), Some(Storage::Dense(dense))) = (&self.storage, factor) else {
            return Ok(None);
        };
        Ok(Some(Box::new(Self {
            storage: Storage::Dense(sparse.times(dense)?),
            epsilon: Some(T::EPSILON),
        })))
    }
}

impl<T: Real> Entries for DeviceMatrix<T> {
    fn for_each(&self, rows: Range<usize>, visit: &mut dyn FnMut(usize, usize, f64)) {
        let all = self.shape().rows;
        let height = (ENTRIES_AT_ONCE / (self.stored() / all.max(1)).max(1)).max(1);
        let listed =
            blocks(rows.start.min(all)..rows.end.min(all), height).try_for_each(|rows| match &self
                .storage
            {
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
        self.epsilon.unwrap_or(T::EPSILON)
    }
}

debug_as!([T: Real] DeviceMatrix<T>, |this| shape: this.shape(), device: this.device());
