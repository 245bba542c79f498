//! The option `--device`.

#[cfg(feature = "cuda")]
use weightspace::cuda::{Device, DeviceProblem};
use weightspace::{Choices, Options, Solution};

use crate::Result;
use crate::arguments::DeviceName;
use crate::inputs::AnyProblem;

const OPTION: &str = "--device cuda";

/// A problem where its solves run.
pub enum Placed<'a, 'b> {
    Host(&'a AnyProblem<'b>),
    #[cfg(feature = "cuda")]
    Gpu(Box<DeviceProblem>),
}

/// Fails for a device that is not there, before any time is spent on reading.
pub fn check(name: DeviceName) -> Result {
    match name {
        DeviceName::Cpu => Ok(()),
        #[cfg(feature = "cuda")]
        DeviceName::Cuda => Device::new(0).map(drop).map_err(crate::about(OPTION)),
        #[cfg(not(feature = "cuda"))]
        DeviceName::Cuda => Err(crate::Failure::BadInput(format!(
            "{OPTION}: this program was built without it; install it with `--features cli,cuda`"
        ))),
    }
}

impl<'a, 'b> Placed<'a, 'b> {
    pub fn new(problem: &'a AnyProblem<'b>, name: DeviceName) -> Result<Self> {
        match name {
            #[cfg(feature = "cuda")]
            DeviceName::Cuda => {
                let moved = Device::new(0).and_then(|gpu| problem.to_device(gpu));
                Ok(Self::Gpu(Box::new(moved.map_err(crate::about(OPTION))?)))
            }
            _ => check(name).map(|()| Self::Host(problem)),
        }
    }

    pub fn solve_many_with<'o>(
        &self,
        ys: &[Vec<f64>],
        options: impl FnMut(usize) -> Options<'o, Choices<'o>>,
    ) -> Vec<weightspace::Result<Solution>> {
        match self {
            Self::Host(problem) => problem.solve_many_with(ys, options),
            #[cfg(feature = "cuda")]
            Self::Gpu(problem) => problem.solve_many_with(ys, options),
        }
    }
}
