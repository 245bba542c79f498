//! The one error type. A message says what went wrong, where, and what to do.

use std::any::Any;
use std::fmt::{self, Display};
use std::sync::Arc;

/// The result of anything in this crate that can fail.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// What went wrong, for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Two sizes do not fit together.
    Shape,
    /// An input, or the output of an operator, holds a NaN or an infinity.
    NotFinite,
    /// A value is outside its range, such as a negative standard deviation.
    InvalidInput,
    /// An operator's `apply_transpose` is not the transpose of its `apply`.
    WrongTranspose,
    /// An operator's own `apply_fused` differs from its two products.
    WrongFusedStep,
    /// A Jacobian is not the derivative of its model.
    WrongJacobian,
    /// An operator is not linear.
    NotLinear,
    /// A covariance or a precision is not symmetric.
    NotSymmetric,
    /// A covariance or a precision is not positive (semi)definite.
    NotPositive,
    /// The chosen form or method cannot serve these inputs.
    Unsupported,
    /// The tolerance was not reached. The error carries the last iterate.
    NotConverged,
    /// A file could not be opened, read or written.
    Io,
    /// A file's contents do not follow its format, or can be read in two ways.
    InvalidFile,
    /// The user's own code failed. See [`Error::user_error`].
    User,
    /// An operator's optional method, such as `apply_block`, `entries` or `diagonal`, disagrees with its `apply`.
    Inconsistent,
}

#[cfg(feature = "mpi")]
impl ErrorKind {
    /// The kinds that one rank can pass to another.
    pub(crate) const ALL: [Self; 15] = [
        Self::Shape,
        Self::NotFinite,
        Self::InvalidInput,
        Self::WrongTranspose,
        Self::WrongFusedStep,
        Self::WrongJacobian,
        Self::NotLinear,
        Self::NotSymmetric,
        Self::NotPositive,
        Self::Unsupported,
        Self::NotConverged,
        Self::Io,
        Self::InvalidFile,
        Self::User,
        Self::Inconsistent,
    ];
}

/// Why a call failed.
///
/// `Debug` prints the message too, so that `fn main() -> Result` ends with a readable line.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
struct Details {
    kind: ErrorKind,
    message: String,
    #[source]
    cause: Option<Cause>,
    unfinished: Option<Arc<dyn Any + Send + Sync>>,
    /// The vector of a block product that failed, and how many the block had.
    place_in_block: Option<(usize, usize)>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            cause: None,
            unfinished: None,
            place_in_block: None,
        }))
    }

    /// Wraps the failure of a user's operator or model: any error, or a message.
    pub fn user(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = cause.into();
        let mut error = Self::new(ErrorKind::User, cause.to_string());
        error.0.cause = Some(cause.into());
        error
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The error that was given to [`Error::user`], if it has type `E`.
    pub fn user_error<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.cause.as_ref()?.downcast_ref()
    }

    /// Says where the error arose.
    pub(crate) fn at(mut self, place: impl Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Blames the vector at `index` in a block product with `width` vectors.
    pub(crate) fn in_block(mut self, index: usize, width: usize) -> Self {
        self.0.place_in_block = Some((index, width));
        self
    }

    /// The vector that is to blame in a block of this `width`, if that is known.
    pub(crate) fn index_in_block(&self, width: usize) -> Option<usize> {
        self.0
            .place_in_block
            .filter(|place| place.1 == width)
            .map(|place| place.0)
    }

    /// Attaches unfinished work, whose type belongs to a later layer.
    pub(crate) fn carrying(mut self, unfinished: impl Any + Send + Sync) -> Self {
        self.0.unfinished = Some(Arc::new(unfinished));
        self
    }

    pub(crate) fn carried<T: Any>(&self) -> Option<&T> {
        self.0.unfinished.as_ref()?.downcast_ref()
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// Returns early with an error of the given kind.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}

/// Returns early with an error unless the condition holds. A comparison with NaN does not hold.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::fail!($($error)+);
        }
    };
}

pub(crate) use {ensure, fail};

/// Checks that `what` has as many entries as `needed_by` says.
pub(crate) fn ensure_len(what: &str, found: usize, needed: usize, needed_by: &str) -> Result {
    ensure!(
        found == needed,
        Shape,
        "{what} has length {found}, but must match the {needed} {needed_by}"
    );
    Ok(())
}
