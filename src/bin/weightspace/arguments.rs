//! The options.

use std::fmt;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, ValueEnum};

use crate::source::Source;

/// Large linear inverse problems, solved with an error bound.
#[derive(Parser)]
#[command(version, name = "weightspace")]
pub enum Command {
    /// Finds the posterior mean u of the model y = G·u + noise.
    ///
    /// Files are read by extension: .mtx, .mtx.gz, .npy, SciPy's sparse .npz, .csv, .tsv, .txt, .dat.
    /// FILE:NAME,NAME reads only these columns of a table, and FILE:NAME one array of an .npz.
    /// Exit 0: solved. 1: not converged; the state is saved for --start. 2: bad input.
    Solve(Arguments),
}

#[derive(Args)]
#[command(group = ArgGroup::new("noise"), group = ArgGroup::new("prior").required(true))]
#[command(group = ArgGroup::new("on_grid").multiple(true))]
pub struct Arguments {
    /// The matrix G, with one row for each observation
    #[arg(long, value_name = "FILE")]
    pub forward: Source,
    /// The data y; k columns give k answers
    #[arg(long, value_name = "FILE")]
    pub data: Source,
    /// Where u goes: .npy, .mtx, .csv, .tsv, .txt or .dat
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// The value, such as nan or -99, of gaps in the data and masked cells in an ensemble
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub missing: Option<f64>,

    /// The noise's standard deviation: one, or one for each observation
    #[arg(
        long,
        value_name = "X|FILE",
        group = "noise",
        help_heading = "Noise",
        allow_hyphen_values = true
    )]
    #[arg(required_unless_present_any = ["noise_cov", "no_prior"])]
    pub noise_std: Option<NumberOrFile>,
    /// The noise's covariance matrix
    #[arg(long, value_name = "FILE", group = "noise", help_heading = "Noise")]
    pub noise_cov: Option<Source>,

    /// The prior's standard deviation: one, or one for each unknown
    #[arg(
        long,
        value_name = "X|FILE",
        group = "prior",
        help_heading = "Prior",
        allow_hyphen_values = true
    )]
    pub prior_std: Option<NumberOrFile>,
    /// A factor A of the prior covariance AAᵀ
    #[arg(long, value_name = "FILE", group = "prior", help_heading = "Prior")]
    pub prior_factor: Option<Source>,
    /// The prior covariance, which may be singular
    #[arg(long, value_name = "FILE", group = "prior", help_heading = "Prior")]
    pub prior_cov: Option<Source>,
    /// The inverse of the prior covariance
    #[arg(long, value_name = "FILE", group = "prior", help_heading = "Prior")]
    pub prior_precision: Option<Source>,
    /// The matrix L of the penalty ‖L(u − m)‖²
    #[arg(long, value_name = "FILE", group = "prior", help_heading = "Prior")]
    pub regulariser: Option<Source>,
    /// Members along the first axis; their mean and covariance are the prior
    #[arg(long, value_name = "FILE", group = "prior", help_heading = "Prior")]
    pub ensemble: Option<Source>,
    /// Find the shortest least-squares solution
    #[arg(long, group = "prior", help_heading = "Prior")]
    pub no_prior: bool,
    /// The prior mean m [default: 0, or the members' mean]
    #[arg(
        long,
        value_name = "X|FILE",
        help_heading = "Prior",
        allow_hyphen_values = true
    )]
    pub prior_mean: Option<NumberOrFile>,
    /// Multiply the members' spread by this
    #[arg(long, value_name = "X", help_heading = "Prior", conflicts_with_all = NOT_ENSEMBLE, conflicts_with = "prior_std")]
    pub inflate: Option<f64>,

    /// The cells along each axis, such as 145,192; the last runs fastest [default: the shape of the mask or a member]
    #[arg(
        long,
        value_name = "N,…",
        value_delimiter = ',',
        help_heading = "Fields",
        requires = "on_grid"
    )]
    pub grid: Vec<usize>,
    /// The distance between cells: one, or one for each axis [default: 1]
    #[arg(
        long,
        value_name = "X,…",
        value_delimiter = ',',
        help_heading = "Fields",
        requires = "on_grid"
    )]
    pub spacing: Vec<f64>,
    /// The axes that wrap around, counted from 0
    #[arg(
        long,
        value_name = "AXIS,…",
        value_delimiter = ',',
        help_heading = "Fields",
        requires = "on_grid"
    )]
    pub periodic: Vec<usize>,
    /// 1 for the cells that are unknowns, in the grid's order, and 0 for the others
    #[arg(
        long,
        value_name = "FILE",
        help_heading = "Fields",
        requires = "on_grid"
    )]
    pub mask: Option<Source>,
    /// Correlate the cells of --prior-std: exponential, gaussian, gaspari-cohn or matern:SMOOTHNESS
    #[arg(
        long,
        value_name = "NAME",
        help_heading = "Fields",
        group = "on_grid",
        requires = "length"
    )]
    #[arg(conflicts_with_all = NOT_ENSEMBLE, conflicts_with = "ensemble")]
    pub correlation: Option<String>,
    /// Localise --ensemble by a correlation of these same names
    #[arg(
        long,
        value_name = "NAME",
        help_heading = "Fields",
        group = "on_grid",
        requires = "length",
        alias = "localize"
    )]
    #[arg(conflicts_with_all = NOT_ENSEMBLE, conflicts_with = "prior_std")]
    pub localise: Option<String>,
    /// The correlation's length, or Gaspari–Cohn's half-width: one, or one for each axis
    #[arg(
        long,
        value_name = "X,…",
        value_delimiter = ',',
        help_heading = "Fields",
        requires = "on_grid"
    )]
    pub length: Vec<f64>,

    /// The first row of these tables, or of all, is a header even if it holds numbers
    #[arg(long, value_name = "FILE", num_args = 0.., help_heading = "Tables")]
    pub header: Option<Vec<PathBuf>>,
    /// Their first row with numbers is data
    #[arg(long, value_name = "FILE", num_args = 0.., help_heading = "Tables")]
    pub no_header: Option<Vec<PathBuf>>,
    /// The first column of these tables, or of all, labels the rows
    #[arg(long, value_name = "FILE", num_args = 0.., help_heading = "Tables")]
    pub index: Option<Vec<PathBuf>>,
    /// Their first column is data
    #[arg(long, value_name = "FILE", num_args = 0.., help_heading = "Tables")]
    pub no_index: Option<Vec<PathBuf>>,
    /// In these tables, or in all, 1,5 is one and a half
    #[arg(long, value_name = "FILE", num_args = 0.., help_heading = "Tables")]
    pub decimal_comma: Option<Vec<PathBuf>>,
    /// Their commas only separate cells
    #[arg(long, value_name = "FILE", num_args = 0.., help_heading = "Tables")]
    pub decimal_point: Option<Vec<PathBuf>>,
    /// Pair the rows and columns of different files by position, whatever their labels
    #[arg(long, help_heading = "Tables")]
    pub ignore_labels: bool,

    /// The algorithm; svd serves --no-prior
    #[arg(long, value_enum, default_value = "auto", help_heading = "Solver")]
    pub method: MethodName,
    /// The error bound to reach, relative to ‖w‖ [default: 1e-6]
    #[arg(long, value_name = "X", help_heading = "Solver", allow_hyphen_values = true, value_parser = positive)]
    pub tol: Option<f64>,
    /// Fail as not converged after this many iterations
    #[arg(long, value_name = "N", help_heading = "Solver")]
    pub max_iter: Option<usize>,
    /// A saved state (.npz) to resume from, or a guess at u
    #[arg(long, value_name = "FILE", help_heading = "Solver")]
    pub start: Option<Source>,
    /// The number of threads [default: all]
    #[arg(long, value_name = "N", help_heading = "Solver", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,

    /// Choose a factor on the prior's std from the data
    #[arg(
        long,
        value_enum,
        value_name = "RULE",
        help_heading = "Uncertainty",
        conflicts_with = "no_prior"
    )]
    pub tune: Option<TuningName>,
    /// Where the posterior standard deviation of each unknown goes
    #[arg(long, value_name = "FILE", help_heading = "Uncertainty")]
    pub std_out: Option<PathBuf>,
    /// The number of posterior samples
    #[arg(long, value_name = "N", help_heading = "Uncertainty", requires = "samples_out", value_parser = clap::value_parser!(u32).range(1..))]
    pub samples: Option<u32>,
    /// Where the samples go, one to a column
    #[arg(
        long,
        value_name = "FILE",
        help_heading = "Uncertainty",
        requires = "samples"
    )]
    pub samples_out: Option<PathBuf>,
    /// Where the updated members go, in the shape of --ensemble
    #[arg(long, value_name = "FILE", help_heading = "Uncertainty", conflicts_with_all = NOT_ENSEMBLE, conflicts_with = "prior_std")]
    pub members_out: Option<PathBuf>,
    /// The seed of everything that is sampled
    #[arg(
        long,
        value_name = "N",
        default_value_t = 0,
        help_heading = "Uncertainty"
    )]
    pub seed: u64,

    /// Where the solver's state goes (.npz), for a later --start
    #[arg(long, value_name = "FILE", help_heading = "Other outputs")]
    pub state_out: Option<PathBuf>,
    /// Where y − G·u goes
    #[arg(long, value_name = "FILE", help_heading = "Other outputs")]
    pub residuals_out: Option<PathBuf>,
    /// Where the report goes, as JSON
    #[arg(long, value_name = "FILE", help_heading = "Other outputs")]
    pub report: Option<PathBuf>,
    /// Where the plot of convergence goes, as SVG
    #[arg(long, value_name = "FILE", help_heading = "Other outputs")]
    pub plot: Option<PathBuf>,
    /// Print nothing but errors
    #[arg(long, help_heading = "Other outputs")]
    pub quiet: bool,
}

const NOT_ENSEMBLE: [&str; 5] = [
    "prior_factor",
    "prior_cov",
    "prior_precision",
    "regulariser",
    "no_prior",
];

#[derive(Clone, Copy, ValueEnum)]
pub enum MethodName {
    Auto,
    Lsqr,
    Cg,
    Svd,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TuningName {
    Evidence,
    Gcv,
    Discrepancy,
}

#[derive(Clone)]
pub enum NumberOrFile {
    Number(f64),
    File(Source),
}

impl From<std::ffi::OsString> for NumberOrFile {
    fn from(text: std::ffi::OsString) -> Self {
        text.to_str()
            .and_then(|text| text.parse().ok())
            .map_or_else(|| Self::File(text.into()), Self::Number)
    }
}

impl fmt::Display for NumberOrFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number:?}"),
            Self::File(source) => source.fmt(f),
        }
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value > 0.0)
        .ok_or("it must be a finite number above 0")
}

/// The options among `list` that were given, by name.
fn given<'a, T>(
    list: impl IntoIterator<Item = (&'static str, Option<&'a T>)>,
) -> Vec<(&'static str, &'a T)> {
    list.into_iter()
        .filter_map(|(option, file)| Some((option, file?)))
        .collect()
}

impl Arguments {
    /// The option, with its file if it has one.
    pub fn named(&self, option: &str) -> String {
        let file = self
            .input_files()
            .into_iter()
            .find(|(name, _)| *name == option);
        file.map_or_else(
            || option.to_owned(),
            |(_, source)| format!("{option} {source}"),
        )
    }

    pub fn input_files(&self) -> Vec<(&'static str, &Source)> {
        fn file(input: &Option<NumberOrFile>) -> Option<&Source> {
            if let Some(NumberOrFile::File(source)) = input {
                Some(source)
            } else {
                None
            }
        }
        given([
            ("--forward", Some(&self.forward)),
            ("--data", Some(&self.data)),
            ("--noise-std", file(&self.noise_std)),
            ("--noise-cov", self.noise_cov.as_ref()),
            ("--prior-std", file(&self.prior_std)),
            ("--prior-factor", self.prior_factor.as_ref()),
            ("--prior-cov", self.prior_cov.as_ref()),
            ("--prior-precision", self.prior_precision.as_ref()),
            ("--regulariser", self.regulariser.as_ref()),
            ("--ensemble", self.ensemble.as_ref()),
            ("--prior-mean", file(&self.prior_mean)),
            ("--mask", self.mask.as_ref()),
            ("--start", self.start.as_ref()),
        ])
    }

    pub fn outputs(&self) -> Vec<(&'static str, &PathBuf)> {
        [self.array_outputs(), self.other_outputs()].concat()
    }

    pub fn array_outputs(&self) -> Vec<(&'static str, &PathBuf)> {
        given([
            ("--out", Some(&self.out)),
            ("--residuals-out", self.residuals_out.as_ref()),
            ("--std-out", self.std_out.as_ref()),
            ("--samples-out", self.samples_out.as_ref()),
            ("--members-out", self.members_out.as_ref()),
        ])
    }

    pub fn other_outputs(&self) -> Vec<(&'static str, &PathBuf)> {
        given([
            ("--state-out", self.state_out.as_ref()),
            ("--report", self.report.as_ref()),
            ("--plot", self.plot.as_ref()),
        ])
    }
}
