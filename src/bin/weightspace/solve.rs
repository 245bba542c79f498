//! The command `solve`, from its arguments to its files.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::Instant;

use weightspace::io::{self, Array};
use weightspace::{Choices, Method, Options, Solution, Stop};

use crate::arguments::{Arguments, MethodName};
use crate::inputs::{AnyProblem, Inputs};
use crate::labels::{Axis, are_positions};
use crate::progress::Bar;
use crate::report::{Run, Seconds};
use crate::{Failure, Result, outputs, plot, reading, signals, spread};

enum Start {
    None,
    States(Vec<Solution>),
    Guesses(Vec<Vec<f64>>),
}

pub fn run(arguments: &Arguments) -> Result {
    outputs::check(arguments)?;
    prepare_process(arguments)?;
    let mut clock = Instant::now();
    let mut lap = || {
        std::mem::replace(&mut clock, Instant::now())
            .elapsed()
            .as_secs_f64()
    };
    let inputs = Inputs::read(arguments)?;
    spread::check(arguments, &inputs)?;
    let read = lap();
    let mut problem = inputs.problem(arguments)?;
    let start = Start::read(arguments, &problem, &inputs)?;
    let prior_scale = spread::tune(arguments, &problem, &inputs.data)?;
    if let Some(scale) = prior_scale {
        problem = problem.with_prior(inputs.prior(arguments, scale)?)?;
    }
    let setup = lap();

    let histories = RefCell::new(vec![Vec::new(); inputs.data.len()]);
    let solutions = solve(arguments, &problem, &inputs.data, &start, &histories)?;
    let run = Run {
        solutions: &solutions,
        prior_scale,
        seconds: Seconds {
            read,
            setup,
            solve: lap(),
        },
    };
    let state = if run.converged() {
        arguments.state_out.clone()
    } else {
        Some(outputs::rescue_path(arguments))
    };
    if run.converged() {
        write_columns(
            &arguments.out,
            solutions.iter().map(Solution::u),
            &inputs.unknowns,
            &inputs.data_names,
            "u",
        )?;
        if let Some(path) = &arguments.residuals_out {
            let residuals = solutions.iter().map(Solution::residual);
            write_columns(
                path,
                residuals,
                &inputs.observations,
                &inputs.data_names,
                "residual",
            )?;
        }
    }
    state
        .iter()
        .try_for_each(|path| io::write_state(path, &problem, &solutions))?;
    arguments
        .report
        .iter()
        .try_for_each(|path| run.write(path))?;
    arguments
        .plot
        .iter()
        .try_for_each(|path| plot::write(path, &histories.borrow(), &solutions))?;
    if let Some(state) = state.filter(|_| !run.converged()) {
        return Err(Failure::NotConverged(unfinished(&solutions, &state)));
    }
    outputs::tell(arguments, run.summary(arguments));
    signals::resume();
    spread::write(
        arguments,
        &inputs,
        &problem,
        &solutions,
        prior_scale.unwrap_or(1.0),
    )
}

fn prepare_process(arguments: &Arguments) -> Result {
    let unable =
        |error: &dyn std::error::Error| Failure::BadInput(format!("cannot start threads: {error}"));
    let threads =
        rayon::ThreadPoolBuilder::new().num_threads(arguments.threads.unwrap_or(0).into());
    threads.build_global().map_err(|error| unable(&error))?;
    signals::listen().map_err(|error| unable(&error))
}

/// The options that say what the data is.
pub fn data_options<'a>(arguments: &Arguments) -> Options<'a, Choices<'a>> {
    arguments
        .missing
        .map_or_else(Options::new, |marker| Options::new().missing_value(marker))
}

/// Each column's solution or last iterate. `histories` receives each iteration's error.
fn solve(
    arguments: &Arguments,
    problem: &AnyProblem<'_>,
    data: &[Vec<f64>],
    start: &Start,
    histories: &RefCell<Vec<Vec<f64>>>,
) -> Result<Vec<Solution>> {
    let bar = &Bar::for_solve(arguments.quiet);
    let options = |column: usize| {
        let mut options = data_options(arguments).observer(move |progress| {
            histories.borrow_mut()[column].push(progress.accuracy.relative());
            bar.iterated(
                progress.iteration,
                progress.accuracy.relative(),
                arguments.tol.unwrap_or(1e-6),
            );
            if signals::received() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        options = match arguments.method {
            MethodName::Auto => options,
            MethodName::Lsqr => options.method(Method::Lsqr),
            MethodName::Cg => options.method(Method::Cg),
            MethodName::Svd => options.method(Method::Svd),
        };
        if let Some(tolerance) = arguments.tol {
            options = options.tolerance(tolerance);
        }
        if let Some(cap) = arguments.max_iter {
            options = options.iteration_cap(cap);
        }
        match start {
            Start::None => options,
            Start::States(states) => options.start(&states[column % states.len()]),
            Start::Guesses(guesses) => options.start_at(&guesses[column % guesses.len()]),
        }
    };
    signals::defer();
    let kept = |(column, result): (usize, weightspace::Result<Solution>)| {
        result.or_else(|error| {
            let place = if data.len() > 1 {
                format!(", column {}", column + 1)
            } else {
                String::new()
            };
            error.last_solution().cloned().ok_or_else(|| {
                crate::about(format!("solving for {}{place}", arguments.data))(error)
            })
        })
    };
    problem
        .solve_many_with(data, options)
        .into_iter()
        .enumerate()
        .map(kept)
        .collect()
}

/// Writes vectors along `axis`. In a table with labels they have their `names`, or else are called `what`.
pub fn write_columns<'a>(
    path: &std::path::Path,
    columns: impl IntoIterator<Item = &'a [f64]>,
    axis: &Axis,
    names: &[String],
    what: &str,
) -> Result {
    let columns: Vec<_> = columns.into_iter().collect();
    let header = match columns.len() {
        _ if !are_positions(names, "") => names.to_vec(),
        _ if axis.labels().is_empty() => Vec::new(),
        1 => vec![what.to_owned()],
        count => (1..=count)
            .map(|column| format!("{what}_{column}"))
            .collect(),
    };
    Ok(Array::from_columns(&columns)?.write_labelled(path, axis.labels(), &header)?)
}

fn unfinished(solutions: &[Solution], state: &std::path::Path) -> String {
    let reports = solutions.iter().map(Solution::report).enumerate();
    let Some((column, report)) = reports.clone().find(|(_, report)| !report.stop.converged())
    else {
        return String::new();
    };
    let (cause, remedy) = match report.stop {
        Stop::Observer => ("interrupted", ""),
        Stop::IterationCap => (
            "not converged",
            ", with a higher --max-iter or a looser --tol",
        ),
        _ => (
            "not converged: rounding allows no more",
            ", with a looser --tol; or check that the noise is not far too small",
        ),
    };
    let which = if solutions.len() > 1 {
        format!("column {}: ", column + 1)
    } else {
        String::new()
    };
    let iterations = report.iterations;
    let accuracy = report.accuracy;
    let state = state.display();
    format!(
        "{which}{cause} after {iterations} iterations, with an error of {accuracy}. No answer was written. The state is saved: resume with --start {state}{remedy}"
    )
}

impl Start {
    fn read(arguments: &Arguments, problem: &AnyProblem<'_>, inputs: &Inputs) -> Result<Self> {
        let Some(source) = &arguments.start else {
            return Ok(Self::None);
        };
        let columns = inputs.data.len();
        let needs_state = [
            &arguments.prior_factor,
            &arguments.prior_cov,
            &arguments.ensemble,
        ]
        .iter()
        .any(|path| path.is_some());
        let (count, start) = if outputs::has_extension(&source.path, "npz")
            && source.names.is_empty()
        {
            let states = io::read_state(&source.path, problem).map_err(crate::about("--start"))?;
            let shape = format!("{} × {}", inputs.unknowns.len, states.len());
            outputs::tell(
                arguments,
                format!("read    --start {source}: {shape}, a saved state"),
            );
            (states.len(), Self::States(states))
        } else if needs_state || arguments.correlation.is_some() {
            let message = format!(
                "--start {source}: this prior cannot start from u alone; give the .npz of an earlier --state-out"
            );
            return Err(Failure::BadInput(message));
        } else {
            let (guesses, layout) = reading::read(arguments, "--start", source, |reader, path| {
                reader.columns(path, inputs.unknowns.len)
            })?;
            inputs
                .unknowns
                .clone()
                .add_vector(arguments, "--start", &layout)?;
            (guesses.len(), Self::Guesses(guesses))
        };
        if count != 1 && count != columns {
            return Err(Failure::BadInput(format!(
                "--start {source} has {count} columns, but the data has {columns}"
            )));
        }
        Ok(start)
    }
}
