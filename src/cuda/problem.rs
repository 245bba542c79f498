//! Moving a whole problem to the device.

use super::{Device, DeviceMatrix, DeviceVector};
use crate::vector::Real;
use crate::{LinearOperator, Problem, Result};

/// A problem on a GPU, from [`Problem::to_device`].
pub type DeviceProblem<T = f64> =
    Problem<DeviceMatrix<T>, DeviceMatrix<T>, DeviceMatrix<T>, DeviceVector<T>>;

impl<T: Real, G, W, A> Problem<G, W, A, [T]>
where
    G: LinearOperator<[T]>,
    W: LinearOperator<[T]>,
    A: LinearOperator<[T]>,
{
    /// A copy of this problem whose solves run on a GPU. Data and solutions stay in host memory.
    ///
    /// Each of its operators must be one that [`Device::matrix`] takes.
    pub fn to_device(&self, device: Device) -> Result<DeviceProblem<T>> {
        let noise = self.noise().moved(|operator| device.matrix(operator))?;
        let prior = self.prior().moved(|operator| device.matrix(operator))?;
        let forward = device
            .matrix(self.forward())
            .map_err(|error| error.at("`forward`"))?;
        Problem::with_storage(&device.zeros(0)?, forward, noise, prior)
    }
}
