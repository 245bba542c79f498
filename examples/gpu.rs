//! Deblurring on a GPU, with an operator whose product is a CUDA kernel of our own.
//!
//!     cargo run --release --features cuda --example gpu

#![allow(unsafe_code, reason = "launching a kernel")]

use weightspace::cuda::{Device, DeviceVector, Kernel, Launch};
use weightspace::vector::Vector;
use weightspace::{Error, LinearOperator, Noise, Prior, Problem, Result, Shape};

const SIDE: usize = 2048;

const SOURCE: &str = r#"
extern "C" __global__ void blur(int side, const double* x, double* y) {
    const int k = blockIdx.x * blockDim.x + threadIdx.x;
    if (k >= side * side) return;
    const int row = k / side, column = k % side;
    double sum = 2 * x[k];
    if (row > 0) sum += x[k - side];
    if (row < side - 1) sum += x[k + side];
    if (column > 0) sum += x[k - 1];
    if (column < side - 1) sum += x[k + 1];
    y[k] = sum / 6;
}"#;

/// A weighted mean of each pixel and its four neighbours.
struct Blur(Kernel);

impl LinearOperator<DeviceVector> for Blur {
    fn shape(&self) -> Shape {
        Shape::new(SIDE * SIDE, SIDE * SIDE)
    }

    fn apply(&self, x: &DeviceVector, y: &mut DeviceVector) -> Result {
        if x.len() != SIDE * SIDE || y.len() != SIDE * SIDE {
            return Err(Error::user("the blur needs whole pictures"));
        }
        // SAFETY: these are the kernel's parameters, and it stays inside two pictures.
        unsafe {
            self.0
                .launch(Launch::over(y.len()), &[&(SIDE as i32), x, y])
        }
    }

    fn apply_transpose(&self, y: &DeviceVector, x: &mut DeviceVector) -> Result {
        self.apply(y, x)
    }
}

fn main() -> Result {
    let gpu = Device::new(0)?;
    let blur = Blur(gpu.compile(SOURCE)?.kernel("blur")?);

    let chessboard: Vec<f64> = (0..SIDE * SIDE)
        .map(|k| ((k / SIDE / 5 + k % SIDE / 5) % 2) as f64)
        .collect();
    let mut blurred = gpu.zeros(SIDE * SIDE)?;
    blur.apply(&gpu.vector(&chessboard)?, &mut blurred)?;
    let y = blurred.to_host()?;

    let problem = Problem::with_storage(
        &blurred,
        blur,
        Noise::std(0.01)?,
        Prior::std(0.5)?.with_mean(0.5)?,
    )?;
    let solution = problem.solve(&y)?;

    let error = |picture: &[f64]| {
        let squares = picture
            .iter()
            .zip(&chessboard)
            .map(|(found, truth)| (found - truth).powi(2));
        squares.sum::<f64>().sqrt() / SIDE as f64
    };
    println!("On {}:\n{}", gpu.name(), solution.report());
    println!(
        "RMS error {:.4} blurred, {:.4} restored",
        error(&y),
        error(solution.u())
    );
    Ok(())
}
