//! A sparse workload with a white prior split by observations, or the ensemble split by state.

use std::path::Path;
use std::time::Instant;

use weightspace::mpi::rsmpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use weightspace::mpi::{SplitProblem, SplitSparse, rsmpi};
use weightspace::operator::Sparse;
use weightspace::sprs::CsMatI;
use weightspace::{Error, Noise, Prior, Result};

use crate::workload::{Forward, Workload};

pub fn run(workload: &Workload, folder: &Path) -> Result {
    let (universe, _) = rsmpi::initialize_with_threading(rsmpi::Threading::Funneled)
        .ok_or(Error::user("no MPI"))?;
    let Forward::Sparse(matrix) = &workload.forward else {
        return Err(Error::user("ranks need a sparse workload"));
    };
    let world = universe.world();
    let share = |len: usize| {
        len * world.rank() as usize / world.size() as usize
            ..len * (world.rank() + 1) as usize / world.size() as usize
    };
    let cells = share(workload.shape.cols);
    let noise = Noise::std(workload.noise_std)?;
    let rows: Vec<usize> = match workload.members {
        None => share(workload.shape.rows).collect(),
        Some(_) => (0..workload.shape.rows)
            .filter(|&row| cells.contains(&(matrix.indices()[matrix.indptr().index(row)] as usize)))
            .collect(),
    };
    let mine = rows.iter().filter_map(|&row| matrix.outer_view(row));
    let mine = mine.fold(
        CsMatI::<f64, u32, usize>::empty(weightspace::sprs::CSR, matrix.cols()),
        |rows, row| rows.append_outer_csvec(row),
    );
    let y: Vec<f64> = rows.iter().map(|&row| workload.ys[0][row]).collect();

    world.barrier();
    let began = Instant::now();
    let (solution, mean) = match &workload.members {
        None => (
            SplitProblem::by_observations(
                &world,
                Sparse::new(&mine)?,
                noise,
                Prior::std(workload.prior_std)?,
            )?
            .solve(&y)?,
            0.0.into(),
        ),
        Some(members) => {
            let prior = Prior::ensemble(
                members
                    .chunks(workload.shape.cols)
                    .map(|member| &member[cells.clone()]),
            )?;
            let problem = SplitProblem::by_state(
                &world,
                SplitSparse::new(&world, &mine, cells.len())?,
                noise,
                prior,
            )?;
            (problem.solve(&y)?, problem.prior().mean().clone())
        }
    };
    let seconds = began.elapsed().as_secs_f64();
    let report = solution.report();

    let mut answer: Vec<f64> = solution
        .u()
        .iter()
        .zip(mean.to_vec(solution.u().len()))
        .map(|(u, mean)| u - mean)
        .collect();
    if world.rank() > 0 {
        workload
            .members
            .iter()
            .for_each(|_| world.process_at_rank(0).send(&answer[..]));
        return Ok(());
    }
    for rank in (1..world.size()).filter(|_| workload.members.is_some()) {
        answer.extend(world.process_at_rank(rank).receive_vec::<f64>().0);
    }
    let counts = [
        ("iterations", report.iterations as f64),
        ("applications", report.applications as f64),
    ];
    crate::finish(
        folder,
        &[
            [
                ("seconds", seconds),
                ("solve_seconds", report.time.as_secs_f64()),
            ],
            counts,
        ]
        .concat(),
        answer,
    )
}
