//! What a solution remembers of the problem that it came from.

#[derive(Clone, Copy, Default)]
pub(crate) struct Signature {
    pub(super) problem: Option<u64>,
    /// A pairing of forward operator and prior that it is known not to come from.
    pub(super) foreign_to: Option<u64>,
    /// ‖y − Gm‖. Under a flat prior, nothing else tells G from 2G.
    pub(super) data_length: Option<f64>,
    /// How far an outer loop has moved it from its last linear solve, as a share.
    pub slack: f64,
}

impl Signature {
    pub(super) fn of_solve(serial: u64, data_length: f64) -> Self {
        Self {
            problem: Some(serial),
            data_length: Some(data_length),
            ..Self::default()
        }
    }

    #[cfg(feature = "io")]
    pub(super) fn of_saved(foreign_to: Option<u64>) -> Self {
        Self {
            foreign_to,
            ..Self::default()
        }
    }
}
