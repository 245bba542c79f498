//! What goes wrong with a GPU is an error that says what to do.

#![allow(unsafe_code, reason = "a user's kernel")]

use weightspace::cuda::{Device, DeviceVector, Kernel, Launch};
use weightspace::vector::Vector;
use weightspace::{ErrorKind, LinearOperator, Noise, Prior, Problem, Result, Shape};

use crate::on_gpu;
use crate::support::*;

#[test]
fn a_gpu_that_is_not_there_is_an_error() {
    assert_fails(Device::new(usize::MAX), ErrorKind::Device, &["no GPU"]);
}

#[test]
fn running_out_of_memory_is_an_error_and_the_device_serves_on() {
    on_gpu(|gpu| {
        assert_fails(
            gpu.zeros::<f64>(1 << 38),
            ErrorKind::Device,
            &["out of memory", "GB", "host"],
        );
        assert_fails(
            gpu.zeros::<f64>(usize::MAX),
            ErrorKind::Device,
            &["does not fit"],
        );
        let host = Problem::new(
            base().dense(),
            Noise::std(1.0).unwrap(),
            Prior::std(1.0).unwrap(),
        )
        .unwrap();
        assert_near(
            host.to_device(gpu).unwrap().solve(&BASE_Y).unwrap().u(),
            &BASE_U,
            1e-6,
        );
    });
}

#[test]
fn a_users_host_operator_cannot_be_moved() {
    on_gpu(|gpu| {
        let prior = Prior::factor(opaque(&Matrix::identity(2))).unwrap();
        let host = Problem::new(base().dense(), Noise::std(1.0).unwrap(), prior).unwrap();
        assert_fails(
            host.to_device(gpu),
            ErrorKind::Unsupported,
            &["the prior factor", "DeviceVector"],
        );
    });
}

#[test]
fn vectors_of_the_wrong_length_never_reach_a_kernel() {
    on_gpu(|gpu| {
        for matrix in [
            gpu.matrix(&base().dense()).unwrap(),
            gpu.matrix(&base().sparse()).unwrap(),
        ] {
            let (two, mut other) = (gpu.zeros(2).unwrap(), gpu.zeros(2).unwrap());
            assert_fails(
                matrix.apply(&two, &mut other),
                ErrorKind::Shape,
                &["3 rows"],
            );
            assert_fails(
                matrix.apply_transpose(&two, &mut other),
                ErrorKind::Shape,
                &["3 rows"],
            );
            assert_fails(
                matrix.column_squares(Some(&two)),
                ErrorKind::Shape,
                &["3 rows"],
            );
        }
    });
}

#[test]
fn a_kernel_that_is_wrong_or_absent_is_named() {
    on_gpu(|gpu| {
        assert_fails(
            gpu.compile("__global__ void f() { typo; }"),
            ErrorKind::Device,
            &["typo", "(1)"],
        );
        assert_fails(gpu.compile("\0"), ErrorKind::InvalidInput, &["zero byte"]);
        let module = gpu.compile("__global__ void mangled() {}").unwrap();
        assert_fails(
            module.kernel("mangled"),
            ErrorKind::Device,
            &["`mangled`", "extern"],
        );
    });
}

/// `factors[0]` times the identity, with `factors[1]` in its transpose.
struct Multiple {
    kernel: Kernel,
    factors: [f64; 2],
}

impl Multiple {
    fn product(&self, factor: f64, x: &DeviceVector, y: &mut DeviceVector) -> Result {
        let len = x.len().min(y.len());
        // SAFETY: these are the kernel's parameters, and both vectors have `len` entries.
        unsafe {
            self.kernel
                .launch(Launch::over(len), &[&(len as i32), &factor, x, y])
        }
    }
}

impl LinearOperator<DeviceVector> for Multiple {
    fn shape(&self) -> Shape {
        Shape::new(2, 2)
    }

    fn apply(&self, x: &DeviceVector, y: &mut DeviceVector) -> Result {
        self.product(self.factors[0], x, y)
    }

    fn apply_transpose(&self, y: &DeviceVector, x: &mut DeviceVector) -> Result {
        self.product(self.factors[1], y, x)
    }
}

#[test]
fn a_users_kernel_is_tested_as_any_operator_is() {
    let source = r#"extern "C" __global__ void multiple(int len, double factor, const double* x, double* y) {
        if (threadIdx.x < len) y[threadIdx.x] = factor * x[threadIdx.x];
    }"#;
    on_gpu(|gpu| {
        let kernel = gpu.compile(source).unwrap().kernel("multiple").unwrap();
        let problem = |factors| {
            let (noise, prior) = (Noise::std(1.0).unwrap(), Prior::std(1.0).unwrap());
            Problem::with_storage(
                &gpu.zeros(0).unwrap(),
                Multiple { kernel, factors },
                noise,
                prior,
            )
        };
        assert_near(
            problem([3.0, 3.0]).unwrap().solve(&[6.0, 1.0]).unwrap().u(),
            &[1.8, 0.3],
            1e-6,
        );
        assert_fails(
            problem([3.0, 2.0]),
            ErrorKind::WrongTranspose,
            &["`forward`"],
        );
        assert_fails(
            problem([f64::NAN, 3.0]),
            ErrorKind::NotFinite,
            &["`forward`"],
        );
    });
}
