//! Reads the files, checks that their sizes and labels fit together, and builds the problem.

use weightspace::field::Stationary;
use weightspace::io::{self, Array, Layout, StoredMatrix, Values};
use weightspace::operator::Ensemble;
use weightspace::vector::{PerEntry, Widen};
use weightspace::{BoxedOperator, LinearOperator, Noise, Prior, Problem, Shape};

use crate::arguments::{Arguments, NumberOrFile};
use crate::labels::Axis;
use crate::reading::{self, read, with_gaps};
use crate::source::Source;
use crate::{Failure, Result, about, fields};

pub type AnyProblem<'a> = Problem<&'a StoredMatrix, BoxedOperator<'a>, BoxedOperator<'a>>;
pub type AnyPrior<'a> = Prior<BoxedOperator<'a>>;

/// An ensemble, member after member.
pub struct Members {
    pub values: Values,
    /// The file's shape.
    pub shape: Vec<usize>,
    /// Whether the file has the members as its columns.
    pub transposed: bool,
    pub layout: Layout,
}

pub struct Inputs {
    pub forward: StoredMatrix,
    pub data: Vec<Vec<f64>>,
    noise_std: Option<PerEntry>,
    noise_cov: Option<StoredMatrix>,
    prior_std: Option<PerEntry>,
    prior_matrix: Option<(&'static str, StoredMatrix)>,
    prior_mean: Option<PerEntry>,
    pub members: Option<Members>,
    mask: Option<Array>,
    pub observations: Axis,
    pub unknowns: Axis,
    /// The header of `--data`, if its columns are the vectors.
    pub data_names: Vec<String>,
}

/// The sides of a matrix that run along the observations or the unknowns.
#[derive(Clone, Copy, PartialEq)]
enum Sides {
    Rows,
    Columns,
    Both,
}

/// Reads a matrix whose `sides` must have the length and the labels of `axis`. G has the shape `forward`.
fn matrix_along(
    arguments: &Arguments,
    option: &str,
    source: &Source,
    sides: Sides,
    axis: &mut Axis,
    forward: Shape,
) -> Result<StoredMatrix> {
    let len = axis.len;
    let (matrix, layout) = read(arguments, option, source, |reader, path| {
        if sides == Sides::Columns {
            reader
        } else {
            reader.expected_rows(len)
        }
        .matrix(path)
    })?;
    let shape = matrix.shape();
    let (fits, wanted) = match sides {
        Sides::Rows => (shape.rows == len, format!("have {len} rows")),
        Sides::Columns => (shape.cols == len, format!("have {len} columns")),
        Sides::Both => (shape == Shape::new(len, len), format!("be {len} × {len}")),
    };
    if !fits {
        let message = format!(
            "{option} {source} is {shape}, but must {wanted}, as {} is {forward}",
            arguments.forward
        );
        return Err(Failure::BadInput(message));
    }
    if sides != Sides::Columns {
        axis.add_rows(arguments, option, &layout)?;
    }
    if sides != Sides::Rows {
        axis.add_columns(arguments, option, &layout)?;
    }
    Ok(matrix)
}

/// One number, or a file with one for each entry of `axis`.
fn per_entry(
    arguments: &Arguments,
    option: &str,
    input: &Option<NumberOrFile>,
    axis: &mut Axis,
) -> Result<Option<PerEntry>> {
    let source = match input {
        None => return Ok(None),
        Some(NumberOrFile::Number(value)) => return Ok(Some(PerEntry::from(*value))),
        Some(NumberOrFile::File(source)) => source,
    };
    let has_gaps = option == "--prior-mean" && arguments.ensemble.is_some();
    let (values, layout) = read(arguments, option, source, |reader, path| {
        if has_gaps {
            with_gaps(arguments, reader)
        } else {
            reader
        }
        .field(path, axis.len)
    })?;
    axis.add_vector(arguments, option, &layout)?;
    Ok(Some(values.into()))
}

impl Inputs {
    pub fn read(arguments: &Arguments) -> Result<Self> {
        reading::check(arguments)?;
        let (forward, layout) = read(
            arguments,
            "--forward",
            &arguments.forward,
            |reader, path| {
                observations_in_data(arguments)
                    .map_or(reader, |rows| reader.expected_rows(rows))
                    .matrix(path)
            },
        )?;
        let shape = forward.shape();
        let mut observations = Axis::new(shape.rows);
        let mut unknowns = Axis::new(shape.cols);
        observations.add_rows(arguments, "--forward", &layout)?;
        unknowns.add_columns(arguments, "--forward", &layout)?;

        let (data, layout) = read(arguments, "--data", &arguments.data, |reader, path| {
            with_gaps(arguments, reader).columns(path, shape.rows)
        })?;
        observations.add_vector(arguments, "--data", &layout)?;
        refuse_shared_index(arguments, &forward, &data)?;
        let noise_cov = |source| {
            matrix_along(
                arguments,
                "--noise-cov",
                source,
                Sides::Both,
                &mut observations,
                shape,
            )
        };
        let noise_cov = arguments.noise_cov.as_ref().map(noise_cov).transpose()?;
        let mut prior_matrix = None;
        for (option, source, sides) in [
            ("--prior-factor", &arguments.prior_factor, Sides::Rows),
            ("--prior-cov", &arguments.prior_cov, Sides::Both),
            ("--prior-precision", &arguments.prior_precision, Sides::Both),
            ("--regulariser", &arguments.regulariser, Sides::Columns),
        ] {
            if let Some(source) = source {
                prior_matrix = Some((
                    option,
                    matrix_along(arguments, option, source, sides, &mut unknowns, shape)?,
                ));
            }
        }
        Ok(Self {
            noise_std: per_entry(
                arguments,
                "--noise-std",
                &arguments.noise_std,
                &mut observations,
            )?,
            prior_std: per_entry(
                arguments,
                "--prior-std",
                &arguments.prior_std,
                &mut unknowns,
            )?,
            prior_mean: per_entry(
                arguments,
                "--prior-mean",
                &arguments.prior_mean,
                &mut unknowns,
            )?,
            members: arguments
                .ensemble
                .as_ref()
                .map(|source| Members::read(arguments, source, &mut unknowns))
                .transpose()?,
            mask: arguments
                .mask
                .as_ref()
                .map(|source| fields::read_mask(arguments, source, shape.cols))
                .transpose()?,
            data_names: if data.len() > 1 {
                layout.column_names
            } else {
                Vec::new()
            },
            forward,
            data,
            noise_cov,
            prior_matrix,
            observations,
            unknowns,
        })
    }

    pub fn problem(&self, arguments: &Arguments) -> Result<AnyProblem<'_>> {
        let noise = match &self.noise_cov {
            Some(covariance) => Noise::covariance(covariance)
                .map_err(about(arguments.named("--noise-cov")))?
                .boxed(),
            None => Noise::std(self.noise_std.clone().unwrap_or(1.0.into()))
                .map_err(about(arguments.named("--noise-std")))?
                .boxed(),
        };
        Ok(Problem::new(
            &self.forward,
            noise,
            self.prior(arguments, 1.0)?,
        )?)
    }

    /// The prior, with its std times `scale`.
    pub fn prior(&self, arguments: &Arguments, scale: f64) -> Result<AnyPrior<'_>> {
        let cells = self.forward.shape().cols;
        let on_grid =
            fields::correlation(arguments, cells, self.members.as_ref(), self.mask.as_ref())?;
        let (option, prior) = match (&self.members, &self.prior_std, &self.prior_matrix) {
            (
                Some(Members {
                    values: Values::F32(values),
                    ..
                }),
                ..,
            ) => {
                return self.ensemble(arguments, values, on_grid, scale);
            }
            (
                Some(Members {
                    values: Values::F64(values),
                    ..
                }),
                ..,
            ) => {
                return self.ensemble(arguments, values, on_grid, scale);
            }
            (_, Some(std), _) => match on_grid {
                Some(correlation) => (
                    "--prior-std",
                    correlation
                        .with_std(std.clone())
                        .and_then(Prior::covariance)
                        .map(Prior::boxed),
                ),
                None => ("--prior-std", Prior::std(std.clone()).map(Prior::boxed)),
            },
            (.., Some((option @ "--prior-factor", matrix))) => {
                (*option, Prior::factor(matrix).map(Prior::boxed))
            }
            (.., Some((option @ "--prior-cov", matrix))) => {
                (*option, Prior::covariance(matrix).map(Prior::boxed))
            }
            (.., Some((option @ "--prior-precision", matrix))) => {
                (*option, Prior::precision(matrix).map(Prior::boxed))
            }
            (.., Some((option, matrix))) => (*option, Prior::regulariser(matrix).map(Prior::boxed)),
            (None, None, None) => ("--no-prior", Ok(Prior::flat().boxed())),
        };
        let mut prior = prior.map_err(about(arguments.named(option)))?;
        if scale != 1.0 {
            prior = prior.scaled(scale)?.boxed();
        }
        prior
            .with_mean(self.prior_mean.clone().unwrap_or(0.0.into()))
            .map_err(about(arguments.named("--prior-mean")))
    }

    fn ensemble<'a, S: Widen<f64>>(
        &self,
        arguments: &Arguments,
        values: &'a [S],
        localisation: Option<Stationary>,
        scale: f64,
    ) -> Result<AnyPrior<'a>> {
        let prior = self.plain_ensemble(arguments, values, scale)?;
        Ok(match localisation {
            Some(correlation) => prior.localised(correlation)?.boxed(),
            None => prior.boxed(),
        })
    }

    pub fn plain_ensemble<'a, S: Widen<f64>>(
        &self,
        arguments: &Arguments,
        values: &'a [S],
        scale: f64,
    ) -> Result<Prior<Ensemble<&'a [S], S, f64>>> {
        let cells = self.forward.shape().cols;
        let members = values.chunks(cells.max(1));
        let prior = match (
            self.prior_mean.as_ref().map(|mean| mean.to_vec(cells)),
            arguments.missing.map(S::of),
        ) {
            (None, None) => Prior::ensemble(members),
            (None, Some(gap)) => Prior::masked_ensemble(members, gap),
            (Some(mean), None) => Prior::ensemble_around(members, mean),
            (Some(mean), Some(gap)) => Prior::masked_ensemble_around(members, mean, gap),
        };
        prior
            .map_err(about(arguments.named("--ensemble")))?
            .inflated(scale * arguments.inflate.unwrap_or(1.0))
            .map_err(about("--inflate"))
    }
}

/// The number of observations in `--data`, where that is needed to tell whether the first row of G is a header.
fn observations_in_data(arguments: &Arguments) -> Option<usize> {
    // A pipe could not be read a second time.
    if !io::is_table(&arguments.forward.path) || !arguments.data.path.is_file() {
        return None;
    }
    let reader = with_gaps(arguments, reading::reader(arguments, &arguments.data).ok()?);
    let (_, layout) =
        reading::with_layout(reader, |reader| reader.array(&arguments.data.path)).ok()?;
    match layout.shape[..] {
        // The blank rows may be gaps.
        _ if layout.blank_rows > 0 && arguments.missing.is_some() => None,
        [1, len] | [len] | [len, _] => Some(len),
        _ => None,
    }
}

/// A first column that stands in both G and `--data` is likely an index, even if neither table shows it on its own.
fn refuse_shared_index(arguments: &Arguments, forward: &StoredMatrix, data: &[Vec<f64>]) -> Result {
    let shape = forward.shape();
    let is_whole_table = |source: &Source| io::is_table(&source.path) && source.names.is_empty();
    let is_open = is_whole_table(&arguments.forward) && is_whole_table(&arguments.data);
    if !is_open
        || data.len() < 2
        || shape.cols < 2
        || reading::has_stated_index(arguments, &arguments.data.path)?
    {
        return Ok(());
    }
    let mut unit = vec![0.0; shape.cols];
    unit[0] = 1.0;
    let mut columns = [vec![0.0; shape.rows], data[0].clone()];
    forward.apply(&unit, &mut columns[0])?;
    columns
        .iter_mut()
        .for_each(|column| column.sort_by(f64::total_cmp));
    if columns[0] != columns[1] || columns[0].iter().any(|value| value.fract() != 0.0) {
        return Ok(());
    }
    let forward = &arguments.forward;
    let data = &arguments.data;
    Err(Failure::BadInput(format!(
        "{forward} and {data} start with a column of the same whole numbers, which could be an index, or data. Say \
         which with --index {forward} {data} or --no-index {forward} {data}"
    )))
}

impl Members {
    fn read(arguments: &Arguments, source: &Source, unknowns: &mut Axis) -> Result<Self> {
        let (array, layout) = read(arguments, "--ensemble", source, |reader, path| {
            with_gaps(arguments, reader).array(path)
        })?;
        let cells = unknowns.len;
        let shape = array.shape().to_vec();
        let transposed = match &shape[..] {
            [_, member @ ..] if !member.is_empty() && member.iter().product::<usize>() == cells => {
                false
            }
            &[len, _] if len == cells => true,
            _ => {
                return Err(Failure::BadInput(format!(
                    "--ensemble {source} has shape {shape:?}, but each member along its first axis must have {cells} \
                     cells, one for each column of {}",
                    arguments.forward
                )));
            }
        };
        let add_labels = if transposed {
            Axis::add_rows
        } else {
            Axis::add_columns
        };
        add_labels(unknowns, arguments, "--ensemble", &layout)?;
        let values = if transposed {
            array.transposed()
        } else {
            array
        }
        .into_values();
        Ok(Self {
            values,
            shape,
            transposed,
            layout,
        })
    }
}
