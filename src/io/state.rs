//! Solutions on disk, to resume from. docs/command-line.md gives the format.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use zip::write::{SimpleFileOptions, ZipWriter};

use super::archive::Archive;
use super::{Array, npy, unreadable, write_atomically};
use crate::Result;
use crate::error::{ensure, fail};
use crate::formulation::Form;
use crate::krylov::{Accuracy, Stop};
use crate::operator::LinearOperator;
use crate::precondition::Preconditioning;
use crate::problem::{Problem, Report, Solution, Vectors};
use crate::solve::Method;

const FORMAT_VERSION: f64 = 2.0;

// A file holds places in these lists, and in that of the forms. Add to their ends only.
const PRECONDITIONERS: [Preconditioning; 6] = [
    Preconditioning::None,
    Preconditioning::Diagonal,
    Preconditioning::Cholesky,
    Preconditioning::Nystrom(0),
    Preconditioning::Given,
    Preconditioning::Vecchia,
];
const METHODS: [Method; 5] = [
    Method::Lsqr,
    Method::Cg,
    Method::Svd,
    Method::Cholesky,
    Method::Lu,
];
const STOPS: [Stop; 8] = [
    Stop::Converged,
    Stop::RoundingFloor,
    Stop::ZeroAnswer,
    Stop::IterationBudget,
    Stop::TimeBudget,
    Stop::Observer,
    Stop::IterationCap,
    Stop::PrecisionLimit,
];

/// Saves `solutions` of `problem`, finished or not, as an `.npz` that [`read_state`] opens.
pub fn write_state<'a>(
    path: impl AsRef<Path>,
    problem: &Problem<impl LinearOperator, impl LinearOperator, impl LinearOperator>,
    solutions: impl IntoIterator<Item = &'a Solution>,
) -> Result {
    let fingerprint = problem.erased()?.fingerprint()?;
    write_atomically(path, |file| {
        let mut archive = ZipWriter::new(file);
        let mut add = |name: &str, values: &[f64]| -> io::Result<()> {
            let stored =
                SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
            archive.start_file(format!("{name}.npy"), stored.large_file(true))?;
            let mut buffered = io::BufWriter::new(&mut archive);
            npy::write(&Array::from(values.to_vec()), &mut buffered)?;
            io::Write::flush(&mut buffered)
        };
        add("format_version", &[FORMAT_VERSION])?;
        add("fingerprint", &fingerprint)?;
        for (k, solution) in solutions.into_iter().enumerate() {
            let Vectors {
                u,
                w,
                b,
                iterated_b,
                z,
                residual,
            } = &solution.vectors;
            let report = encode(solution.report());
            let always = [
                ("u", u),
                ("b", b),
                ("residual", residual),
                ("report", &report),
            ];
            let fit = &solution.saved_fit();
            let optional = [
                ("w", w),
                ("iterate", iterated_b),
                ("iterate", z),
                ("fit", fit),
            ];
            let optional = optional.map(|(name, values)| Some((name, values.as_ref()?)));
            for (name, values) in always.into_iter().chain(optional.into_iter().flatten()) {
                add(&format!("{name}_{k}"), values)?;
            }
        }
        Ok(archive.finish().map(drop)?)
    })
}

/// The solutions that [`write_state`] saved, ready to [start](crate::Options::start) `problem` from.
pub fn read_state(
    path: impl AsRef<Path>,
    problem: &Problem<impl LinearOperator, impl LinearOperator, impl LinearOperator>,
) -> Result<Vec<Solution>> {
    let read = || {
        let mut archive = Archive::open(File::open(&path).map_err(unreadable)?)?;
        ensure!(
            archive.has("format_version"),
            InvalidFile,
            "this .npz is not a solver's state"
        );
        let version = archive.numbers("format_version")?;
        ensure!(
            matches!(version[..], [1.0 | FORMAT_VERSION]),
            InvalidFile,
            "format version {version:?} needs a newer weightspace"
        );
        let problem = problem.erased()?;
        let same_pairing = problem.has_fingerprint(&archive.numbers("fingerprint")?)?;
        let mut solutions = Vec::new();
        while solutions.is_empty() || archive.has(&format!("u_{}", solutions.len())) {
            let mut part = |name: &str| {
                let name = format!("{name}_{}", solutions.len());
                archive
                    .has(&name)
                    .then(|| archive.numbers(&name))
                    .transpose()
            };
            let (Some(u), Some(b), Some(residual), Some(report)) = (
                part("u")?,
                part("b")?,
                part("residual")?,
                part("report")?.as_deref().and_then(decode),
            ) else {
                fail!(
                    InvalidFile,
                    "the state of column {} is incomplete",
                    solutions.len()
                );
            };
            let iterate = part("iterate")?;
            let (iterated_b, z) = if report.form.rules().is_symmetric {
                (None, iterate)
            } else {
                (iterate, None)
            };
            let vectors = Vectors {
                u,
                w: part("w")?,
                b,
                iterated_b,
                z,
                residual,
            };
            let solution = problem
                .restored(vectors, report, same_pairing)?
                .with_saved_fit(part("fit")?)?;
            solutions.push(solution);
        }
        Ok(solutions)
    };
    read().map_err(|error| error.at(path.as_ref().display()))
}

fn encode(report: &Report) -> Vec<f64> {
    fn place<T: PartialEq>(list: &[T], item: T) -> f64 {
        list.iter()
            .position(|listed| *listed == item)
            .map_or(f64::NAN, |place| place as f64)
    }
    let (preconditioner, its_rank) = match report.preconditioning {
        Preconditioning::Nystrom(rank) => (Preconditioning::Nystrom(0), rank),
        other => (other, 0),
    };
    vec![
        place(Form::ALL, report.form),
        place(&METHODS, report.method),
        place(&STOPS, report.stop),
        report.iterations as f64,
        report.accuracy.relative(),
        report.accuracy.bound().unwrap_or(f64::NAN),
        report.applications as f64,
        report.observations as f64,
        report.misfit,
        report.penalty,
        report.warm_start.into(),
        report.time.as_secs_f64(),
        place(&PRECONDITIONERS, preconditioner),
        its_rank as f64,
        report.rank.map_or(f64::NAN, |rank| rank as f64),
    ]
}

fn decode(numbers: &[f64]) -> Option<Report> {
    let (&first, rest) = numbers.split_first_chunk()?;
    let [
        form,
        method,
        stop,
        iterations,
        relative,
        absolute,
        applications,
        observations,
        misfit,
        penalty,
        warm,
        time,
    ] = first;
    // Version 1 ends here, and says nothing of a preconditioner or a rank.
    let [preconditioner, its_rank, rank] = if rest.is_empty() {
        [0.0, 0.0, f64::NAN]
    } else {
        rest.try_into().ok()?
    };
    Some(Report {
        form: *Form::ALL.get(form as usize)?,
        method: *METHODS.get(method as usize)?,
        preconditioning: match *PRECONDITIONERS.get(preconditioner as usize)? {
            Preconditioning::Nystrom(_) => Preconditioning::Nystrom(its_rank as usize),
            other => other,
        },
        rank: (!rank.is_nan()).then_some(rank as usize),
        stop: *STOPS.get(stop as usize)?,
        iterations: iterations as usize,
        accuracy: if absolute.is_nan() {
            Accuracy::Estimate { relative }
        } else {
            Accuracy::Bound { absolute, relative }
        },
        applications: applications as usize,
        observations: observations as usize,
        misfit,
        penalty,
        warm_start: warm != 0.0,
        time: Duration::try_from_secs_f64(time).ok()?,
    })
}
