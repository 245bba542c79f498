//! The options for uncertainty: the prior's scale, the std, samples and updated members.

use weightspace::io::{Array, Values};
use weightspace::posterior::{Criterion, Posterior, Tuning};
use weightspace::vector::Widen;
use weightspace::{LinearOperator, Solution};

use crate::arguments::{Arguments, TuningName};
use crate::inputs::{AnyProblem, Inputs};
use crate::solve::write_columns;
use crate::{Failure, Result, about, outputs};

/// Refuses, before the solve, what could not be written after it.
pub fn check(arguments: &Arguments, inputs: &Inputs) -> Result {
    let single = [
        ("--samples-out", &arguments.samples_out),
        ("--members-out", &arguments.members_out),
    ];
    if let Some((option, _)) = single
        .iter()
        .find(|(_, path)| path.is_some() && inputs.data.len() > 1)
    {
        return Err(Failure::BadInput(format!(
            "{option} needs one data vector, but --data has {} columns",
            inputs.data.len()
        )));
    }
    if let Some(count) = arguments.samples {
        let bytes = 16.0 * f64::from(count) * (inputs.forward.shape().cols as f64 + 8.0);
        weightspace::io::ensure_fits(format_args!("{count} samples"), bytes)
            .map_err(about("--samples"))?;
    }
    if let (Some(path), Some(members)) = (&arguments.members_out, &inputs.members) {
        Array::ensure_writable(path, members.shape.len()).map_err(about("--members-out"))?;
    }
    Ok(())
}

/// The factor on the prior's std that all the columns together ask for.
pub fn tune(
    arguments: &Arguments,
    problem: &AnyProblem<'_>,
    data: &[Vec<f64>],
) -> Result<Option<f64>> {
    let Some(name) = arguments.tune else {
        return Ok(None);
    };
    let criterion = match name {
        TuningName::Evidence => Criterion::Evidence,
        TuningName::Gcv => Criterion::CrossValidation,
        TuningName::Discrepancy => Criterion::Discrepancy,
    };
    let tuning = Tuning::new().criterion(criterion).seed(arguments.seed);
    let tuning = arguments
        .missing
        .map_or(tuning, |marker| tuning.missing_value(marker));
    Ok(Some(
        problem
            .tune_with(data, tuning)
            .map_err(about("--tune"))?
            .prior_scale,
    ))
}

pub fn write(
    arguments: &Arguments,
    inputs: &Inputs,
    problem: &AnyProblem<'_>,
    solutions: &[Solution],
    scale: f64,
) -> Result {
    let posterior = |solution| Ok::<_, Failure>(problem.posterior(solution)?.seed(arguments.seed));
    let tell = |line: String| outputs::tell(arguments, format!("wrote   {line}"));
    if let Some(path) = &arguments.std_out {
        let gaps = |solution: &Solution| {
            solution
                .residual()
                .iter()
                .map(|residual| residual.is_nan())
                .collect::<Vec<_>>()
        };
        let mut columns = Vec::<Vec<f64>>::new();
        let mut samples = 0;
        for (column, solution) in solutions.iter().enumerate() {
            // The std depends on which observations there are, and not on their values.
            if column > 0 && gaps(solution) == gaps(&solutions[column - 1]) {
                columns.push(columns[column - 1].clone());
            } else {
                let std = posterior(solution)?.std().map_err(about("--std-out"))?;
                samples = samples.max(std.samples);
                columns.push(std.values);
            }
        }
        write_columns(
            path,
            columns.iter().map(Vec::as_slice),
            &inputs.unknowns,
            &inputs.data_names,
            "std",
        )?;
        tell(format!(
            "{}: {}",
            path.display(),
            if samples == 0 {
                "exact".into()
            } else {
                format!("to 5%, from {samples} samples")
            }
        ));
    }
    if let (Some(path), Some(count)) = (&arguments.samples_out, arguments.samples) {
        let samples = posterior(&solutions[0])?
            .samples(count as usize)
            .map_err(about("--samples"))?;
        write_columns(
            path,
            samples.iter().map(Vec::as_slice),
            &inputs.unknowns,
            &[],
            "sample",
        )?;
        tell(path.display().to_string());
    }
    if let (Some(path), Some(members)) = (&arguments.members_out, &inputs.members) {
        let posterior = posterior(&solutions[0])?;
        let updated = match &members.values {
            Values::F32(values) => updated(arguments, inputs, &posterior, values, scale),
            Values::F64(values) => updated(arguments, inputs, &posterior, values, scale),
        }?;
        let array = if members.transposed {
            Array::from_columns(&updated)
        } else {
            Array::new(&members.shape, updated.concat())
        };
        array?.write_labelled(
            path,
            &members.layout.row_labels,
            &members.layout.column_names,
        )?;
        tell(path.display().to_string());
    }
    Ok(())
}

fn updated<S: Widen<f64>>(
    arguments: &Arguments,
    inputs: &Inputs,
    posterior: &Posterior<'_>,
    values: &[S],
    scale: f64,
) -> Result<Vec<Vec<f64>>> {
    if arguments.localise.is_none() {
        return posterior.ensemble().map_err(about("--members-out"));
    }
    posterior
        .perturbed_ensemble(&inputs.plain_ensemble(arguments, values, scale)?)
        .map_err(about("--members-out"))
}
