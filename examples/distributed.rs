//! The ensemble analysis of `assimilate`, with the globe cut into bands of latitude.
//!
//! `cargo build --release --features mpi --example distributed`, then
//! `mpirun -n 4 target/release/examples/distributed`.

use std::io::Cursor;

use weightspace::mpi::rsmpi::collective::SystemOperation;
use weightspace::mpi::rsmpi::traits::{Communicator, CommunicatorCollectives};
use weightspace::mpi::{SplitProblem, rsmpi};
use weightspace::operator::Selection;
use weightspace::{Noise, Prior};

const ROWS: usize = 145;
const COLUMNS: usize = 192;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (universe, _) = rsmpi::initialize_with_threading(rsmpi::Threading::Funneled)
        .ok_or("MPI is running already")?;
    let world = universe.world();
    let edge = |rank: i32| ROWS * rank as usize / world.size() as usize * COLUMNS;
    let band = edge(world.rank())..edge(world.rank() + 1);

    // Each rank reads its own band of each field. The first field is the truth.
    let mut file = npyz::NpyFile::new(Cursor::new(include_bytes!("data/glosea4_2012_01.npy")))?
        .data::<f32>()?;
    let mut read = |field: usize| {
        band.clone()
            .map(|cell| file.read_at((field * ROWS * COLUMNS + cell) as u64))
            .collect()
    };
    let fields: Vec<Vec<f32>> = (0..13)
        .map(&mut read)
        .collect::<Result<_, std::io::Error>>()?;
    let stations = band
        .clone()
        .filter(|cell| cell / COLUMNS % 5 == 2 && cell % 4 == 0)
        .map(|cell| cell - band.start);
    let y: Vec<f64> = stations
        .clone()
        .map(|cell| fields[0][cell].into())
        .collect();

    let forward = Selection::new(stations, band.len())?;
    let problem = SplitProblem::by_state(
        &world,
        forward,
        Noise::std(0.5)?,
        Prior::ensemble(&fields[1..])?,
    )?;
    let analysis = problem.solve(&y)?;
    let spread = problem.std(&analysis)?.values;

    let errors = analysis
        .u()
        .iter()
        .zip(&fields[0])
        .map(|(u, &truth)| (u - f64::from(truth)).powi(2));
    let mine = [
        errors.sum::<f64>(),
        spread.iter().map(|std| std * std).sum(),
    ];
    let mut all = [0.0; 2];
    world.all_reduce_into(&mine[..], &mut all[..], SystemOperation::sum());
    if world.rank() == 0 {
        let [error, spread] = all.map(|sum| (sum / (ROWS * COLUMNS) as f64).sqrt());
        println!(
            "{}\n\n{} ranks: RMS error {error:.5} K, RMS spread {spread:.3} K",
            analysis.report(),
            world.size()
        );
    }
    Ok(())
}
