//! Split problems under a real `mpirun`, against the same problems in one process.
//!
//! Started by `cargo test`, this program runs itself on 1, 2, 3 and 4 ranks, each under a time limit.

#[path = "../suite/support/mod.rs"]
#[expect(
    dead_code,
    unused_imports,
    reason = "it is shared with the other tests"
)]
mod support;

use std::cell::Cell;
use std::ops::{ControlFlow, Range};
use std::process::Command;
use std::time::Duration;

use support::*;
use weightspace::mpi::rsmpi::collective::SystemOperation;
use weightspace::mpi::rsmpi::topology::SimpleCommunicator;
use weightspace::mpi::rsmpi::traits::{Communicator, CommunicatorCollectives};
use weightspace::mpi::{SplitProblem, SplitSparse, rsmpi};
use weightspace::operator::Closures;
use weightspace::sprs::TriMat;
use weightspace::{
    Acceleration, Error, ErrorKind, Form, LinearOperator, Noise, Options, Prior, Problem, Shape,
    Solution, Stop,
};

const ROWS: usize = 70;
const CELLS: usize = 90;
const MEMBERS: usize = 20;

fn main() {
    if std::env::args().any(|argument| argument == "--as-rank") {
        return as_rank();
    }
    if std::env::args().any(|argument| argument == "--single-threaded") {
        return too_little_threading_is_refused();
    }
    let runs = (1..=4).map(|ranks| (ranks, "--as-rank"));
    for (ranks, role) in runs.chain([(1, "--single-threaded")]) {
        let mut mpirun = Command::new("mpirun");
        mpirun
            .args([
                "--oversubscribe",
                "--timeout",
                "120",
                "-n",
                &ranks.to_string(),
            ])
            .arg(std::env::current_exe().unwrap());
        mpirun.arg(role).envs(
            ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|name| (name, "1")),
        );
        assert!(
            mpirun
                .status()
                .expect("Open MPI's mpirun must be installed")
                .success(),
            "{ranks} ranks"
        );
        println!("{ranks} ranks, {role}: ok");
    }
}

fn as_rank() {
    let (universe, _) = rsmpi::initialize_with_threading(rsmpi::Threading::Funneled).unwrap();
    let case = Case::new(universe.world());
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.payload().downcast_ref::<&str>() != Some(&"on purpose") {
            hook(panic);
            SimpleCommunicator::world().abort(1);
        }
    }));
    split_observations_serve_every_prior(&case);
    a_split_state_serves_stds_and_ensembles(&case);
    a_users_own_exchange_is_tested_and_solves(&case);
    one_ranks_trouble_ends_the_solve_on_all(&case);
    what_cannot_be_split_is_refused(&case);
    an_iteration_takes_two_reductions_and_one_exchange(&case);
    a_change_on_one_rank_gives_the_new_answer_on_all(&case);
    std::thread::spawn(|| assert_refused_here(&["`Funneled`", "thread"]))
        .join()
        .unwrap();
    nothing_calls_mpi_after_its_end(&case, universe);
}

#[track_caller]
fn assert_refused_here(words: &[&str]) {
    let world = SimpleCommunicator::world();
    let problem = SplitProblem::by_observations(
        &world,
        base().dense(),
        Noise::std(1.0).unwrap(),
        Prior::flat(),
    );
    assert_fails(problem, ErrorKind::Unsupported, words);
}

fn too_little_threading_is_refused() {
    assert_refused_here(&["not been started"]);
    let _universe = rsmpi::initialize().unwrap();
    assert_refused_here(&["`Single`", "Funneled"]);
}

/// Open MPI aborts the program at any call after its end, also at one that frees a communicator.
fn nothing_calls_mpi_after_its_end(case: &Case, universe: rsmpi::environment::Universe) {
    let forward = case.split_sparse();
    let problem = SplitProblem::by_state(
        &case.world,
        &forward,
        case.my_noise(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    let solution = problem.solve(case.my_y()).unwrap();
    drop(universe);
    let words = ["MPI has ended"];
    assert_fails(problem.solve(case.my_y()), ErrorKind::Unsupported, &words);
    assert_fails(problem.std(&solution), ErrorKind::Unsupported, &words);
    assert_fails(
        forward.apply(solution.u(), &mut case.my_y().to_vec()),
        ErrorKind::Unsupported,
        &words,
    );
    assert_refused_here(&words);
}

fn a_change_on_one_rank_gives_the_new_answer_on_all(case: &Case) {
    let (rows, gain) = (case.my_rows().dense(), Cell::new(1.0));
    let gained = |output: &mut [f64]| output.iter_mut().for_each(|entry| *entry *= gain.get());
    let forward = Closures::new(
        rows.shape(),
        |x: &[f64], y| rows.apply(x, y).map(|()| gained(y)),
        |y, x| rows.apply_transpose(y, x).map(|()| gained(x)),
    );
    let prior = Prior::std(1.0).unwrap().with_mean(280.0).unwrap();
    let problem =
        SplitProblem::by_observations(&case.world, &forward, case.my_noise(), prior.clone())
            .unwrap();
    problem.solve(case.my_y()).unwrap();
    gain.set(if case.is_last() { 1.1 } else { 1.0 });
    let new = SplitProblem::by_observations(&case.world, &forward, case.my_noise(), prior).unwrap();
    assert_eq!(
        problem.solve(case.my_y()).unwrap().u(),
        new.solve(case.my_y()).unwrap().u()
    );
}

/// The whole problem, and this rank's parts. They are uneven, and from three ranks on one is empty.
struct Case {
    world: SimpleCommunicator,
    g: Matrix,
    y: Vec<f64>,
    std: Vec<f64>,
    members: Vec<Vec<f64>>,
    rows: Range<usize>,
    cells: Range<usize>,
}

impl Case {
    fn new(world: SimpleCommunicator) -> Self {
        let mut random = Random::new(1);
        let near = |i: usize, j: usize| (i * CELLS / ROWS).abs_diff(j) < 4;
        let g = Matrix::from_fn(ROWS, CELLS, |i, j| {
            if near(i, j) { 3.0 * random.next() } else { 0.0 }
        });
        let tenths: &[usize] = [&[0, 10][..], &[0, 3, 10], &[0, 6, 6, 10], &[0, 0, 2, 7, 10]]
            [world.size() as usize - 1];
        let part = |len: usize| {
            len * tenths[world.rank() as usize] / 10..len * tenths[world.rank() as usize + 1] / 10
        };
        let members = (0..MEMBERS)
            .map(|_| random.vec(CELLS).iter().map(|x| 280.0 + x).collect())
            .collect();
        Self {
            g,
            y: random.vec(ROWS),
            std: (0..ROWS)
                .map(|row| 0.2 * 1.05f64.powi(row as i32))
                .collect(),
            members,
            rows: part(ROWS),
            cells: part(CELLS),
            world,
        }
    }

    fn is_last(&self) -> bool {
        self.world.rank() + 1 == self.world.size()
    }

    fn my_rows(&self) -> Matrix {
        self.g.pick_rows(&self.rows.clone().collect::<Vec<_>>())
    }

    fn my_y(&self) -> &[f64] {
        &self.y[self.rows.clone()]
    }

    fn my_noise(&self) -> Noise {
        Noise::std(&self.std[self.rows.clone()]).unwrap()
    }

    fn my_members(&self) -> impl Iterator<Item = &[f64]> {
        self.members
            .iter()
            .map(|member| &member[self.cells.clone()])
    }

    fn split_sparse(&self) -> SplitSparse<'_> {
        let mut rows = TriMat::new((self.rows.len(), CELLS));
        self.my_rows()
            .triplets()
            .filter(|entry| entry.2 != 0.0)
            .for_each(|(i, j, value)| rows.add_triplet(i, j, value));
        SplitSparse::new(&self.world, &rows.to_csr::<usize>(), self.cells.len()).unwrap()
    }

    fn whole<A: LinearOperator>(
        &self,
        prior: Prior<A>,
    ) -> Problem<weightspace::operator::Sparse, weightspace::operator::NoOperator, A> {
        Problem::new(self.g.sparse(), Noise::std(&self.std).unwrap(), prior).unwrap()
    }

    #[track_caller]
    fn assert_slice(&self, found: &[f64], whole: &[f64], tolerance: f64) {
        assert!(
            distance(found, &whole[self.cells.clone()]) <= tolerance * Matrix::column(whole).norm()
        );
    }
}

#[track_caller]
fn assert_same_report(split: &Solution, whole: &Solution) {
    let (split, whole) = (split.report(), whole.report());
    // In these forms a bound takes a factorisation, which only one process makes.
    let needs_factor = matches!(
        whole.form,
        weightspace::Form::Precision | weightspace::Form::MinimumNorm
    );
    assert_eq!(
        (split.observations, split.accuracy.bound().is_some()),
        (
            whole.observations,
            whole.accuracy.bound().is_some() && !needs_factor
        )
    );
    assert!(
        (split.chi_square() - whole.chi_square()).abs() <= 1e-6 * (1.0 + whole.chi_square()),
        "{split}\n{whole}"
    );
}

fn split_observations_serve_every_prior(case: &Case) {
    let mut random = Random::new(2);
    let definite = random.definite(CELLS).times(0.1);
    let priors = [
        Prior::std(random.scales(CELLS, 2.0))
            .unwrap()
            .with_mean(1.0)
            .unwrap()
            .boxed(),
        Prior::ensemble(&case.members).unwrap().boxed(),
        Prior::covariance(definite.dense()).unwrap().boxed(),
        Prior::precision(definite.dense()).unwrap().boxed(),
        Prior::std(vec![1.0; CELLS - 2])
            .unwrap()
            .followed_by(Prior::flat().with_len(2).unwrap())
            .unwrap()
            .boxed(),
        Prior::flat().boxed(),
    ];
    let gaps: Vec<bool> = (0..ROWS).map(|row| row == 3).collect();
    for (k, prior) in priors.into_iter().enumerate() {
        let (whole, rows) = (case.whole(prior.clone()), opaque(&case.my_rows()));
        let split =
            SplitProblem::by_observations(&case.world, rows, case.my_noise(), prior).unwrap();
        for method in SOLVERS {
            let expected = whole
                .solve_with(&case.y, by(method).missing(&gaps))
                .unwrap();
            let solution = split
                .solve_with(case.my_y(), by(method).missing(&gaps[case.rows.clone()]))
                .unwrap();
            assert_near(solution.u(), expected.u(), 1e-5);
            assert_same_report(&solution, &expected);
            if k < 5 {
                assert_near(
                    &split.std(&solution).unwrap().values,
                    &whole.posterior(&expected).unwrap().std().unwrap().values,
                    1e-8,
                );
            }
        }
    }
}

fn a_split_state_serves_stds_and_ensembles(case: &Case) {
    let forward = case.split_sparse();
    for (mine, all) in [
        (Prior::std(2.0).unwrap(), Prior::std(2.0).unwrap()),
        (Prior::flat(), Prior::flat()),
    ] {
        let expected = case.whole(all).solve(&case.y).unwrap();
        let split = SplitProblem::by_state(&case.world, &forward, case.my_noise(), mine).unwrap();
        let solution = split.solve(case.my_y()).unwrap();
        case.assert_slice(solution.u(), expected.u(), 2e-6);
        assert_same_report(&solution, &expected);
        if expected.w().is_some() {
            let scaled = split
                .solve_with(
                    case.my_y(),
                    Options::new().acceleration(Acceleration::Diagonal),
                )
                .unwrap();
            case.assert_slice(scaled.u(), expected.u(), 2e-6);
        }
    }

    let whole = case.whole(Prior::ensemble(&case.members).unwrap());
    let expected = whole
        .solve_with(&case.y, Options::new().tolerance(1e-10))
        .unwrap();
    let posterior = whole.posterior(&expected).unwrap();
    for budget in [0, 1 << 20] {
        let split = SplitProblem::by_state(
            &case.world,
            &forward,
            case.my_noise(),
            Prior::ensemble(case.my_members()).unwrap(),
        )
        .unwrap();
        let acceleration = if budget > 0 {
            Acceleration::Gram
        } else {
            Acceleration::Automatic
        };
        let solution = split
            .solve_with(
                case.my_y(),
                Options::new()
                    .memory_budget(budget)
                    .acceleration(acceleration),
            )
            .unwrap();
        assert!(
            distance(solution.w().unwrap(), expected.w().unwrap())
                <= solution.report().accuracy.bound().unwrap()
        );
        assert!(budget == 0 || solution.report().iterations <= 2);
        case.assert_slice(solution.u(), expected.u(), 1e-5);
        assert!(
            split
                .solve_with(case.my_y(), Options::new().start(&solution))
                .unwrap()
                .report()
                .iterations
                <= 3
        );

        case.assert_slice(
            &split.std(&solution).unwrap().values,
            &posterior.std().unwrap().values,
            1e-9,
        );
        case.assert_slice(
            &split.ensemble(&solution).unwrap()[3],
            &posterior.ensemble().unwrap()[3],
            1e-5,
        );
        let total = split
            .linear(&solution, &vec![1.0; case.cells.len()])
            .unwrap();
        assert_near(
            &[total.std],
            &[posterior.linear(&[1.0; CELLS]).unwrap().std],
            1e-6,
        );
    }
}

fn a_users_own_exchange_is_tested_and_solves(case: &Case) {
    let rows = case.my_rows().dense();
    let summed = |mine: &[f64]| {
        let mut sum = vec![0.0; CELLS];
        case.world
            .all_reduce_into(mine, &mut sum[..], SystemOperation::sum());
        sum
    };
    for slip in [1.0, 1.001] {
        let forth = |x: &[f64], y: &mut [f64]| {
            rows.apply(
                &summed(
                    &[
                        &[0.0; CELLS][..case.cells.start],
                        x,
                        &[0.0; CELLS][case.cells.end..],
                    ]
                    .concat(),
                ),
                y,
            )
        };
        let back = |y: &[f64], x: &mut [f64]| {
            let mut mine = vec![0.0; CELLS];
            rows.apply_transpose(y, &mut mine)?;
            mine[CELLS - 1] *= slip;
            x.copy_from_slice(&summed(&mine)[case.cells.clone()]);
            Ok(())
        };
        let forward = Closures::new(Shape::new(case.rows.len(), case.cells.len()), forth, back);
        match SplitProblem::by_state(
            &case.world,
            forward,
            case.my_noise(),
            Prior::std(1.0).unwrap(),
        ) {
            result if slip > 1.0 => assert_fails(result, ErrorKind::WrongTranspose, &["forward"]),
            result => case.assert_slice(
                result.unwrap().solve(case.my_y()).unwrap().u(),
                case.whole(Prior::std(1.0).unwrap())
                    .solve(&case.y)
                    .unwrap()
                    .u(),
                2e-6,
            ),
        }
    }
}

fn one_ranks_trouble_ends_the_solve_on_all(case: &Case) {
    let (rows, calls_left, trouble) = (case.my_rows().dense(), Cell::new(usize::MAX), Cell::new(0));
    let product = |transposed: bool, input: &[f64], output: &mut [f64]| {
        match (
            calls_left.replace(calls_left.get().saturating_sub(1)) == 0 && case.is_last(),
            trouble.get(),
        ) {
            (true, 0) => return Err(Error::user("the disk is full")),
            (true, 1) => output.fill(f64::NAN),
            (true, _) => panic!("on purpose"),
            _ if transposed => rows.apply_transpose(input, output)?,
            _ => rows.apply(input, output)?,
        }
        Ok(())
    };
    let forward = Closures::new(
        rows.shape(),
        |x: &[f64], y| product(false, x, y),
        |y, x| product(true, y, x),
    );
    let problem = SplitProblem::by_observations(
        &case.world,
        forward,
        case.my_noise(),
        Prior::std(1.0).unwrap(),
    )
    .unwrap();
    for calls in [0, 1, 2, 7] {
        for (kind, (error, words)) in [
            (ErrorKind::User, "disk is full"),
            (ErrorKind::NotFinite, "finite"),
            (ErrorKind::User, "panicked"),
        ]
        .into_iter()
        .enumerate()
        {
            calls_left.set(calls);
            trouble.set(kind);
            match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                problem.solve(case.my_y())
            })) {
                Ok(result) => assert_fails(result, error, &[words]),
                Err(_) => assert!(kind == 2 && case.is_last()),
            }
        }
    }
    calls_left.set(usize::MAX);

    let mut y = case.my_y().to_vec();
    y.extend(case.is_last().then_some(0.0));
    assert_fails(
        problem.solve(&y),
        ErrorKind::Shape,
        &["the data has length"],
    );
    let cancel = |progress: &weightspace::krylov::Progress| {
        if case.is_last() && progress.iteration == 3 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    assert_eq!(
        problem
            .solve_with(case.my_y(), Options::new().observer(cancel))
            .unwrap()
            .report()
            .stop,
        Stop::Observer
    );
    let time = if case.is_last() {
        Duration::ZERO
    } else {
        Duration::MAX
    };
    assert_eq!(
        problem
            .solve_with(case.my_y(), Options::new().time_budget(time))
            .unwrap()
            .report()
            .stop,
        Stop::TimeBudget
    );
    assert!(
        problem
            .solve_with(case.my_y(), Options::new().iteration_cap(2))
            .unwrap_err()
            .last_solution()
            .is_some()
    );
    assert_eq!(
        problem.solve(case.my_y()).unwrap().report().stop,
        Stop::Converged
    );
    if case.world.size() > 1 {
        assert_fails(
            problem.solve_with(
                case.my_y(),
                Options::new().tolerance(if case.is_last() { 0.1 } else { 0.2 }),
            ),
            ErrorKind::InvalidInput,
            &["different options"],
        );
        let std = Prior::std(if case.is_last() { 1.0 } else { 2.0 }).unwrap();
        assert_fails(
            SplitProblem::by_observations(&case.world, &rows, case.my_noise(), std),
            ErrorKind::InvalidInput,
            &["different"],
        );
    }
}

fn what_cannot_be_split_is_refused(case: &Case) {
    let (forward, local) = (case.split_sparse(), Matrix::identity(case.cells.len()));
    let by_state = |prior| SplitProblem::by_state(&case.world, &forward, case.my_noise(), prior);
    assert_fails(
        by_state(Prior::covariance(local.dense()).unwrap().boxed()),
        ErrorKind::Unsupported,
        &["split state"],
    );
    assert_fails(
        by_state(
            Prior::ensemble(case.my_members())
                .unwrap()
                .plus(Prior::std(1.0).unwrap())
                .unwrap()
                .boxed(),
        ),
        ErrorKind::Unsupported,
        &["split state"],
    );
    let problem = by_state(Prior::std(1.0).unwrap().boxed()).unwrap();
    for options in [
        Options::new().form(Form::ObservationSpace),
        Options::new().form(Form::Constrained),
        Options::new().acceleration(Acceleration::Gram),
    ] {
        assert_fails(
            problem.solve_with(case.my_y(), options),
            ErrorKind::Unsupported,
            &[],
        );
    }
    assert_fails(
        problem.std(&problem.solve(case.my_y()).unwrap()),
        ErrorKind::Unsupported,
        &["split"],
    );
}

/// The figures of docs/mpi.md.
fn an_iteration_takes_two_reductions_and_one_exchange(case: &Case) {
    let (forward, prior) = (case.split_sparse(), Prior::std(30.0).unwrap());
    let by_rows = SplitProblem::by_observations(
        &case.world,
        case.my_rows().sparse(),
        case.my_noise(),
        prior.clone(),
    )
    .unwrap();
    let by_cells = SplitProblem::by_state(&case.world, &forward, case.my_noise(), prior).unwrap();
    let by_members = SplitProblem::by_state(
        &case.world,
        &forward,
        case.my_noise(),
        Prior::ensemble(case.my_members()).unwrap(),
    )
    .unwrap();
    let touches = |rows: &mut dyn Iterator<Item = usize>, j: usize| {
        rows.filter(|&i| case.g.at(i, j) != 0.0).count() > 0
    };
    let borrowed = (0..CELLS)
        .filter(|j| !case.cells.contains(j) && touches(&mut case.rows.clone(), *j))
        .count();
    let lent = case
        .cells
        .clone()
        .filter(|&j| touches(&mut (0..ROWS).filter(|i| !case.rows.contains(i)), j))
        .count();

    for method in SOLVERS {
        let per_iteration = |solve: &dyn Fn(
            Options<'static, weightspace::Choices<'static>>,
        ) -> weightspace::mpi::Traffic| {
            let after = |iterations| {
                let own = solve(
                    by(method)
                        .iteration_budget(iterations)
                        .acceleration(Acceleration::None),
                );
                [
                    own.reductions,
                    own.exchanges,
                    own.bytes,
                    forward.traffic().bytes,
                ]
            };
            let [_, start, short, long] = [5, 5, 5, 6].map(after);
            std::array::from_fn::<_, 4, _>(|k| long[k] + start[k] - 2 * short[k])
        };
        assert_eq!(
            per_iteration(&|options| by_rows
                .solve_with(case.my_y(), options)
                .map(|_| by_rows.traffic())
                .unwrap()),
            [2, 1, 8 * CELLS, 0]
        );
        assert_eq!(
            per_iteration(&|options| by_cells
                .solve_with(case.my_y(), options)
                .map(|_| by_cells.traffic())
                .unwrap()),
            [2, 1, 0, 8 * (borrowed + lent)]
        );
        assert_eq!(
            per_iteration(&|options| by_members
                .solve_with(case.my_y(), options)
                .map(|_| by_members.traffic())
                .unwrap()),
            [2, 1, 8 * MEMBERS, 0]
        );
    }
}
