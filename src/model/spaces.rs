//! How a problem is split over processes.

use std::rc::Rc;

use faer::{Mat, MatRef};

use crate::Result;
use crate::operator::{Shape, SharedOperator, Summed};
use crate::vector::{Communicator, Space, Vector};

/// How the observations and the unknown are split over processes.
#[derive(Clone)]
pub(crate) struct Spaces<'a> {
    pub observations: Space<'a>,
    pub state: Space<'a>,
    /// The processes, and whether this one leads them.
    pub group: Option<(&'a dyn Communicator, bool)>,
}

impl<'a> Spaces<'a> {
    pub fn local(shape: Shape) -> Self {
        Self {
            observations: Space::whole(shape.rows),
            state: Space::whole(shape.cols),
            group: None,
        }
    }

    /// The space of a vector that every process holds.
    pub fn replicated(&self, len: usize) -> Space<'a> {
        self.group.map_or(Space::whole(len), |(group, leads)| {
            Space::replicated(len, group, leads)
        })
    }

    /// Completes the transpose of this process's rows of an operator, if `wanted`.
    pub fn summed<V: Vector + ?Sized>(
        &self,
        local: SharedOperator<'a, V>,
        wanted: bool,
    ) -> SharedOperator<'a, V> {
        match self.group {
            Some((group, _)) if wanted => Rc::new(Summed { local, group }),
            _ => local,
        }
    }

    /// Adds up the processes' parts of a matrix.
    pub fn sum_matrix(&self, mut part: Mat<f64>) -> Result<Mat<f64>> {
        if let Some((group, _)) = self.group {
            let mut packed: Vec<f64> = part
                .col_iter()
                .flat_map(|column| column.iter().copied())
                .collect();
            group.sum(&mut packed)?;
            let (rows, cols) = part.shape();
            part.copy_from(MatRef::from_column_major_slice(&packed, rows, cols));
        }
        Ok(part)
    }

    /// Whether `holds` on every process.
    pub fn everywhere(&self, holds: bool) -> Result<bool> {
        Ok(self.observations.max(f64::from(!holds))? == 0.0)
    }
}
