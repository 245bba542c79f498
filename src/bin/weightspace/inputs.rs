//! Reads the files, checks that their sizes fit together, and builds the problem.

use std::path::Path;

use weightspace::field::Stationary;
use weightspace::io::{Reader, StoredMatrix, Values};
use weightspace::operator::Ensemble;
use weightspace::vector::{PerEntry, Widen};
use weightspace::{BoxedOperator, LinearOperator, Noise, Prior, Problem, Shape};

use crate::arguments::{Arguments, NumberOrFile};
use crate::progress::Bar;
use crate::{Failure, Result, about, fields};

pub type AnyProblem<'a> = Problem<&'a StoredMatrix, BoxedOperator<'a>, BoxedOperator<'a>>;
pub type AnyPrior<'a> = Prior<BoxedOperator<'a>>;

/// Runs `read` with a progress bar, and names the option in its errors.
pub fn read<T>(
    arguments: &Arguments,
    option: &str,
    path: &Path,
    read: impl FnOnce(Reader<'_>) -> weightspace::Result<T>,
) -> Result<T> {
    let bar = Bar::for_file(path, arguments.quiet);
    read(Reader::new().progress(&|bytes| bar.read(bytes))).map_err(|error| {
        let hint = match error.to_string() {
            message if message.ends_with("as missing") && matches!(option, "--data" | "--ensemble") => {
                " with --missing"
            }
            message if error.kind() == weightspace::ErrorKind::Shape && !message.ends_with("axes") => {
                ", to fit --forward"
            }
            _ => "",
        };
        Failure::BadInput(format!("{option} {error}{hint}"))
    })
}

pub fn with_gaps<'a>(arguments: &Arguments, reader: Reader<'a>) -> Reader<'a> {
    arguments.missing.map_or(reader, |marker| reader.missing_value(marker))
}

/// An ensemble, member after member.
pub struct Members {
    pub values: Values,
    /// The file's shape.
    pub shape: Vec<usize>,
    /// Whether the file has the members as its columns.
    pub transposed: bool,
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
}

impl Inputs {
    pub fn read(arguments: &Arguments) -> Result<Self> {
        let matrix = |option, path: &Path| read(arguments, option, path, |reader| reader.matrix(path));
        let forward = matrix("--forward", &arguments.forward)?;
        let Shape { rows, cols } = forward.shape();
        let fitted = |option, path: &Path, needed: [Option<usize>; 2]| {
            let matrix = matrix(option, path)?;
            let shape = matrix.shape();
            let wanted = match needed {
                [height, width]
                    if height.is_none_or(|len| len == shape.rows) && width.is_none_or(|len| len == shape.cols) =>
                {
                    return Ok(matrix);
                }
                [Some(len), None] => format!("have {len} rows"),
                [None, Some(len)] => format!("have {len} columns"),
                [len, _] => format!("be {0} × {0}", len.unwrap_or(0)),
            };
            let (path, forward) = (path.display(), arguments.forward.display());
            Err(Failure::BadInput(format!(
                "{option} {path} is {shape}, but must {wanted}, as {forward} is {rows} × {cols}"
            )))
        };
        let per_entry = |option, input: &Option<NumberOrFile>, len| match input {
            None => Ok(None),
            Some(NumberOrFile::Number(value)) => Ok(Some(PerEntry::from(*value))),
            Some(NumberOrFile::File(path)) => read(arguments, option, path, |reader| {
                let gaps = option == "--prior-mean" && arguments.ensemble.is_some();
                Ok(Some(if gaps { with_gaps(arguments, reader) } else { reader }.field(path, len)?.into()))
            }),
        };
        let prior_matrices = [
            ("--prior-factor", &arguments.prior_factor, [Some(cols), None]),
            ("--prior-cov", &arguments.prior_cov, [Some(cols); 2]),
            ("--prior-precision", &arguments.prior_precision, [Some(cols); 2]),
            ("--regulariser", &arguments.regulariser, [None, Some(cols)]),
        ];
        let given = |(option, path, needed): (_, &Option<std::path::PathBuf>, _)| {
            Some(fitted(option, path.as_ref()?, needed).map(|matrix| (option, matrix)))
        };
        Ok(Self {
            data: read(arguments, "--data", &arguments.data, |reader| {
                with_gaps(arguments, reader).columns(&arguments.data, rows)
            })?,
            noise_std: per_entry("--noise-std", &arguments.noise_std, rows)?,
            noise_cov: arguments
                .noise_cov
                .as_ref()
                .map(|path| fitted("--noise-cov", path, [Some(rows); 2]))
                .transpose()?,
            prior_std: per_entry("--prior-std", &arguments.prior_std, cols)?,
            prior_matrix: prior_matrices.into_iter().find_map(given).transpose()?,
            prior_mean: per_entry("--prior-mean", &arguments.prior_mean, cols)?,
            members: arguments.ensemble.as_ref().map(|path| Members::read(arguments, path, cols)).transpose()?,
            forward,
        })
    }

    pub fn problem(&self, arguments: &Arguments) -> Result<AnyProblem<'_>> {
        let noise = match &self.noise_cov {
            Some(covariance) => Noise::covariance(covariance).map_err(about(arguments.named("--noise-cov")))?.boxed(),
            None => Noise::std(self.noise_std.clone().unwrap_or(1.0.into()))
                .map_err(about(arguments.named("--noise-std")))?
                .boxed(),
        };
        Ok(Problem::new(&self.forward, noise, self.prior(arguments, 1.0)?)?)
    }

    /// The prior, with its std times `scale`.
    pub fn prior(&self, arguments: &Arguments, scale: f64) -> Result<AnyPrior<'_>> {
        let cells = self.forward.shape().cols;
        let on_grid = fields::correlation(arguments, cells, self.members.as_ref())?;
        let (option, prior) = match (&self.members, &self.prior_std, &self.prior_matrix) {
            (Some(Members { values: Values::F32(values), .. }), ..) => {
                return self.ensemble(arguments, values, on_grid, scale);
            }
            (Some(Members { values: Values::F64(values), .. }), ..) => {
                return self.ensemble(arguments, values, on_grid, scale);
            }
            (_, Some(std), _) => match on_grid {
                Some(correlation) => {
                    ("--prior-std", correlation.with_std(std.clone()).and_then(Prior::covariance).map(Prior::boxed))
                }
                None => ("--prior-std", Prior::std(std.clone()).map(Prior::boxed)),
            },
            (.., Some((option @ "--prior-factor", matrix))) => (*option, Prior::factor(matrix).map(Prior::boxed)),
            (.., Some((option @ "--prior-cov", matrix))) => (*option, Prior::covariance(matrix).map(Prior::boxed)),
            (.., Some((option @ "--prior-precision", matrix))) => (*option, Prior::precision(matrix).map(Prior::boxed)),
            (.., Some((option, matrix))) => (*option, Prior::regulariser(matrix).map(Prior::boxed)),
            (None, None, None) => ("--no-prior", Ok(Prior::flat().boxed())),
        };
        let mut prior = prior.map_err(about(arguments.named(option)))?;
        if scale != 1.0 {
            prior = prior.scaled(scale)?.boxed();
        }
        prior.with_mean(self.prior_mean.clone().unwrap_or(0.0.into())).map_err(about(arguments.named("--prior-mean")))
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
        let prior = match (self.prior_mean.as_ref().map(|mean| mean.to_vec(cells)), arguments.missing.map(S::of)) {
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

impl Members {
    fn read(arguments: &Arguments, path: &Path, cells: usize) -> Result<Self> {
        let array = read(arguments, "--ensemble", path, |reader| with_gaps(arguments, reader).array(path))?;
        let shape = array.shape().to_vec();
        let transposed = match &shape[..] {
            [_, member @ ..] if !member.is_empty() && member.iter().product::<usize>() == cells => false,
            &[len, _] if len == cells => true,
            _ => {
                let (path, forward) = (path.display(), arguments.forward.display());
                return Err(Failure::BadInput(format!(
                    "--ensemble {path} has shape {shape:?}, but each member along its first axis must have {cells} cells, \
                     one for each column of {forward}"
                )));
            }
        };
        Ok(Self { values: if transposed { array.transposed() } else { array }.into_values(), shape, transposed })
    }
}

impl Arguments {
    /// The option, with its file if it has one.
    pub fn named(&self, option: &str) -> String {
        let file = self.input_files().into_iter().find(|(name, _)| *name == option);
        file.map_or_else(|| option.to_owned(), |(_, path)| format!("{option} {}", path.display()))
    }
}
