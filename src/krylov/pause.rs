//! The points at which a run gives control back to its caller.

use std::cell::Cell;

use super::Forecast;
use super::batch::give_way;

/// Why a run has paused.
#[derive(Clone, Copy)]
pub(crate) enum Pause {
    /// After 1, 2, 4, … iterations, so that the caller can weigh other methods.
    Checkpoint {
        iterations: usize,
        forecast: Option<Forecast>,
    },
    /// The bound is too near the tolerance to allow for any cancellation in G·A, so ‖G‖·‖A‖ is needed.
    Cancellation,
}

/// What passes between a paused run and its caller.
#[derive(Default)]
pub(super) struct Exchange {
    pub pause: Cell<Option<Pause>>,
    /// Whether the run is to end as at its cap.
    pub ends: Cell<bool>,
    /// About ‖G‖·‖A‖.
    pub gross_norm: Cell<f64>,
}

impl Exchange {
    pub async fn pause(&self, pause: Pause) {
        self.pause.set(Some(pause));
        give_way().await;
    }
}
