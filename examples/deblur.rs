//! Sharpens a blurred, noisy image, with the blur written as two closures.

mod picture;

use picture::{Map, Outcome};
use rand::{RngExt, SeedableRng};
use weightspace::operator::Closures;
use weightspace::{LinearOperator, Noise, Prior, Problem, Shape};

const SIDE: usize = 128;
const SHAKE: usize = 9;
const NOISE: f64 = 0.002;

/// The pairs (blurred pixel, sharp pixel) of a camera that moved along a diagonal.
fn pairs() -> impl Iterator<Item = (usize, usize)> {
    let along = |pixel: usize| {
        (0..SHAKE).map(move |k| (pixel / SIDE + k) % SIDE * SIDE + (pixel + k) % SIDE)
    };
    (0..SIDE * SIDE).flat_map(move |pixel| along(pixel).map(move |source| (pixel, source)))
}

fn main() -> Outcome {
    let blur = Closures::new(
        Shape::new(SIDE * SIDE, SIDE * SIDE),
        |sharp: &[f64], blurred| {
            blurred.fill(0.0);
            pairs().for_each(|(i, j)| blurred[i] += sharp[j] / SHAKE as f64);
            Ok(())
        },
        |blurred, sharp| {
            sharp.fill(0.0);
            pairs().for_each(|(i, j)| sharp[j] += blurred[i] / SHAKE as f64);
            Ok(())
        },
    );

    let radius =
        |pixel: usize| f64::hypot((pixel / SIDE) as f64 - 64.0, (pixel % SIDE) as f64 - 64.0);
    let rings: Vec<f64> = (0..SIDE * SIDE)
        .map(|pixel| (radius(pixel).powi(2) / 400.0).floor() % 2.0)
        .collect();
    let mut photo = vec![0.0; SIDE * SIDE];
    let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
    blur.apply(&rings, &mut photo)?;
    photo
        .iter_mut()
        .for_each(|pixel| *pixel += NOISE * random.sample::<f64, _>(rand_distr::StandardNormal));

    let sharpened =
        Problem::new(blur, Noise::std(NOISE)?, Prior::std(0.5)?.with_mean(0.5)?)?.solve(&photo)?;
    println!("{}", sharpened.report());

    let maps = [
        ("Scene", &rings[..]),
        ("Photo", &photo),
        ("Sharpened", sharpened.u()),
    ]
    .map(|(title, values)| Map {
        title: title.into(),
        values,
        columns: SIDE,
        x: ("pixel", 0.0..SIDE as f64),
        y: ("pixel", 0.0..SIDE as f64),
        scale: ("brightness", 0.0..1.0),
        colour: |share| colorous::GREYS.eval_continuous(1.0 - share),
    });
    picture::write_maps("deblur.png", 3, (480, 410), &maps)
}
