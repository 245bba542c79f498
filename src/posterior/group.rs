//! Sorts data vectors by their gaps, as those with the same ones share all work.

use super::Tuning;
use super::model::Model;
use crate::Result;
use crate::error::ensure;
use crate::model::{Missing, Observations, Reading};
use crate::problem::Erased;
use crate::vector::Real;

/// Data vectors that have the same gaps, as y′.
pub(super) struct Group<'a, T: Real> {
    pub model: Model<'a, T>,
    pub data: Vec<Vec<T>>,
}

pub(super) fn groups<'a, T: Real>(
    problem: &Erased<'a, [T]>,
    ys: &[&[T]],
    tuning: &Tuning,
) -> Result<Vec<Group<'a, T>>> {
    ensure!(!ys.is_empty(), InvalidInput, "no data vector was given");
    ensure!(
        (2..=10_000).contains(&tuning.probes),
        InvalidInput,
        "{} probes were asked for; it must be from 2 to 10,000",
        tuning.probes
    );
    let mut groups = Vec::<Group<'a, T>>::new();
    let reading = Reading {
        missing: Missing {
            flags: None,
            marker: tuning.missing,
        },
        ..Reading::default()
    };
    for (k, y) in ys.iter().enumerate() {
        let observed = problem.observations(y, reading);
        let Observations {
            values,
            missing: gaps,
        } = observed.map_err(|error| error.at(format!("data vector {k}")))?;
        let mut missing = vec![false; values.len()];
        gaps.into_iter().for_each(|row| missing[row] = true);
        match groups
            .iter_mut()
            .find(|group| group.model.missing == missing)
        {
            Some(group) => group.data.push(values),
            None => groups.push(Group {
                model: Model::new(problem.clone(), missing),
                data: vec![values],
            }),
        }
    }
    groups
        .iter_mut()
        .for_each(|group| group.model.limits = tuning.limits);
    Ok(groups)
}
