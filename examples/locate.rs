//! Locates an earthquake from arrival times by Gauss–Newton. One station is down, and one has
//! picked the wrong wave.

use weightspace::operator::Dense;
use weightspace::{
    GaussNewton, LinearOperator, Loss, Noise, NonlinearModel, Options, Prior, Result, Shape,
};

/// In km/s.
const SPEED: f64 = 6.0;

/// Stations at (east, north), in km. The unknown is (east, north, origin time).
struct Network(Vec<[f64; 2]>);

impl NonlinearModel for Network {
    fn shape(&self) -> Shape {
        Shape::new(self.0.len(), 3)
    }

    fn predict(&self, u: &[f64], times: &mut [f64]) -> Result {
        self.0
            .iter()
            .zip(times)
            .for_each(|([x, y], time)| *time = u[2] + f64::hypot(u[0] - x, u[1] - y) / SPEED);
        Ok(())
    }

    fn jacobian(&self, u: &[f64]) -> Result<impl LinearOperator> {
        let row = |[x, y]: &[f64; 2]| {
            let scale = SPEED * f64::hypot(u[0] - x, u[1] - y);
            [(u[0] - x) / scale, (u[1] - y) / scale, 1.0]
        };
        Dense::from_rows(&self.0.iter().map(row).collect::<Vec<_>>())
    }
}

fn main() -> Result {
    let network = Network(
        (1..=9)
            .map(f64::from)
            .map(|k| [(20.0 + 5.0 * k) * k.cos(), 50.0 * k.sin()])
            .collect(),
    );
    let truth = [12.0, -7.0, 3.0];
    let mut times = [0.0; 9];
    network.predict(&truth, &mut times)?;
    times[2] = f64::NAN;
    times[5] += 4.0;

    let plain = GaussNewton::new(
        &network,
        Noise::std(0.05)?,
        Prior::std([100.0, 100.0, 60.0])?,
    )?;
    let robust = plain.clone().loss(Loss::student_t(4.0)?);
    println!("truth          {truth:.2?}");
    for (name, search) in [("least squares", plain), ("Student-t", robust)] {
        let fit = search.solve_with(&times, Options::new().missing_value(f64::NAN))?;
        println!(
            "{name:14} {:.2?} after {} steps, with weights {:.2?}",
            fit.solution.u(),
            fit.steps.len(),
            fit.weights
        );
    }
    Ok(())
}
