//! The primitives of a device vector, against the host's.

use weightspace::cuda::{Device, DeviceVector};
use weightspace::vector::{Dot, Real, Vector};

use crate::on_gpu;
use crate::support::Random;

/// Around a block, beyond one sweep of the grid, and beyond two stages of a transfer.
const LENGTHS: [usize; 7] = [0, 1, 255, 256, 257, 300_001, 9_000_001];

fn primitives_agree<T: Real>(gpu: Device) {
    let mut random = Random::new(1);
    for len in LENGTHS {
        let [x, y, mut host] =
            [(); 3].map(|()| random.vec(len).into_iter().map(T::of).collect::<Vec<T>>());
        let [gpu_x, gpu_y, mut device] = [&x, &y, &host].map(|host| gpu.vector(host).unwrap());
        assert!(device.to_host().unwrap() == host, "the round trip of {len}");

        host.axpby(0.3, &x, -1.7);
        device.axpby(0.3, &gpu_x, -1.7);
        host.scale(1.1);
        device.scale(1.1);
        let square = host.axpby_square(-0.9, &y, 0.6).unwrap();
        assert!((device.axpby_square(-0.9, &gpu_y, 0.6).unwrap() - square).abs() <= 1e-13 * square);
        assert!(device.to_host().unwrap() == host, "the sums of {len}");
        assert_eq!(device.max_abs().unwrap(), host.max_abs().unwrap());

        let weighted = Dot {
            x: &gpu_x,
            y: &gpu_y,
            weights: Some(&device),
        };
        let found = DeviceVector::dots([Dot::of(&gpu_x, &gpu_y), weighted]).unwrap();
        let weighted = Dot {
            x: &x[..],
            y: &y[..],
            weights: Some(&host[..]),
        };
        let expected = Vector::dots([Dot::of(&x[..], &y[..]), weighted]).unwrap();
        for (found, expected) in found.into_iter().zip(expected) {
            assert!(
                (found - expected).abs() <= 1e-14 * (len as f64).sqrt(),
                "{found} is not {expected} at {len}"
            );
        }

        host.set_product(&x, &y);
        device.set_product(&gpu_x, &gpu_y);
        assert!(device.to_host().unwrap() == host, "the products of {len}");
        assert!(device.zeros_like(len).unwrap().to_host().unwrap() == vec![T::zero(); len]);
    }
}

#[test]
fn primitives_agree_with_the_host_in_both_precisions() {
    on_gpu(|gpu| {
        primitives_agree::<f64>(gpu);
        primitives_agree::<f32>(gpu);
    });
}

#[test]
fn a_nan_is_found_anywhere_and_a_zero_factor_clears_it() {
    on_gpu(|gpu| {
        let ones = gpu.vector(&vec![1.0; 300_001]).unwrap();
        for place in [0, 31, 299_999, 300_000] {
            let mut host = vec![-2.0; 300_001];
            host[place] = f64::NEG_INFINITY;
            assert_eq!(gpu.vector(&host).unwrap().max_abs().unwrap(), f64::INFINITY);
            host[place] = -f64::NAN;
            let [mut added, mut scaled] = [(); 2].map(|()| gpu.vector(&host).unwrap());
            assert!(added.max_abs().unwrap().is_nan());
            assert_eq!(
                added.axpby_square(2.0, &ones, 0.0).unwrap(),
                4.0 * 300_001.0
            );
            scaled.scale(0.0);
            assert_eq!(scaled.max_abs().unwrap(), 0.0);
        }
    });
}

#[test]
fn squares_of_f32_are_summed_in_f64() {
    on_gpu(|gpu| {
        let x = gpu.vector(&[2f32.powi(100); 3]).unwrap();
        assert_eq!(
            DeviceVector::dots([Dot::of(&x, &x)]).unwrap(),
            [3.0 * 2f64.powi(200)]
        );
    });
}
