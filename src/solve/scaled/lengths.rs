//! The lengths of the rows and columns of [Σ^(−½)GA; L], from its products with random vectors.

use super::{PROBES, Scaled, extremes, times};
use crate::Result;
use crate::krylov::{Penalty, diagonal_roots};
use crate::operator::{LinearOperator, Transpose, product};
use crate::vector::{Probes, Real, Vector, convert};

impl<V: Vector + ?Sized> Scaled<'_, '_, V> {
    /// About the length of each column of [Σ^(−½)GA; L], from its products with random vectors.
    pub(super) fn column_lengths(&self, row_weights: &[f64]) -> Result<Vec<f64>> {
        let operators = self.operators;
        let like = self.data.model.like;
        let gain = self.data.noise.gain * operators.scalar;
        let mut probes = Probes::from_offset(self.data.model.spaces.observations.held().start);
        let mut of_penalty = Probes::from_offset(operators.space.held().start + 1);
        let mut lengths = vec![0.0f64; operators.space.held().len()];
        for _ in 0..PROBES {
            let probe = self.upload(&times(&probes.host(row_weights.len()), row_weights))?;
            self.data.forward.add(1);
            lengthen(
                &mut lengths,
                gain,
                &*product(&Transpose::new(&operators.matrix), &*probe)?,
            )?;
            if let Some(l) = self
                .penalty
                .as_ref()
                .filter(|_| !matches!(operators.penalty(), Penalty::Precision(_)))
            {
                lengthen(
                    &mut lengths,
                    1.0,
                    &*product(&Transpose::new(l), &*of_penalty.next(like, l.shape().rows)?)?,
                )?;
            }
        }
        if let Some(roots) = self.precision_roots()? {
            lengths
                .iter_mut()
                .zip(roots)
                .for_each(|(length, root)| *length = length.hypot(root));
        }
        Ok(lengths)
    }

    /// About the roots of the diagonal of a precision.
    fn precision_roots(&self) -> Result<Option<Vec<f64>>> {
        let Penalty::Precision(precision) = self.operators.penalty() else {
            return Ok(None);
        };
        diagonal_roots(precision, self.data.model.like).map(Some)
    }

    /// [Σ^(−½)GA; L]·x, with only the diagonal of Σ. A precision's root is taken to be diagonal too.
    pub(super) fn stacked_image(&self, x: &[f64], row_weights: &[f64]) -> Result<Vec<f64>> {
        let mut image = times(&convert(&self.image(x)?.to_host()?), row_weights);
        image.scale(self.data.noise.gain);
        match (self.precision_roots()?, &self.penalty) {
            (Some(roots), _) => image.extend(times(x, &roots)),
            (None, Some(l)) => image.extend(convert::<_, f64>(
                &product(l, &*self.upload(x)?)?.to_host()?,
            )),
            (None, None) => {}
        }
        Ok(image)
    }

    /// About the length of each row of that matrix, on columns in these `units`.
    pub(super) fn row_lengths(&self, units: &[f64], row_weights: &[f64]) -> Result<Vec<f64>> {
        let mut probes = Probes::from_offset(self.operators.space.held().start);
        let mut lengths = Vec::new();
        for _ in 0..PROBES {
            let image =
                self.stacked_image(&times(&probes.host(units.len()), units), row_weights)?;
            lengths.resize(image.len(), 0.0);
            lengthen(&mut lengths, 1.0, &image[..])?;
        }
        Ok(lengths)
    }

    /// The longest of its first `count` rows over the shortest.
    pub(super) fn row_spread(
        &self,
        units: &[f64],
        row_weights: &[f64],
        count: usize,
    ) -> Result<f64> {
        let lengths = self
            .row_lengths(units, row_weights)?
            .into_iter()
            .take(count);
        let (shortest, longest) = extremes(lengths, &self.data.model.spaces.observations)?;
        Ok(longest / shortest)
    }
}

/// Adds one probe's `image`, times `factor`, to root mean squares over all probes.
fn lengthen<V: Vector + ?Sized>(lengths: &mut [f64], factor: f64, image: &V) -> Result {
    let share = factor / (PROBES as f64).sqrt();
    lengths
        .iter_mut()
        .zip(image.to_host()?)
        .for_each(|(length, entry)| *length = length.hypot(share * entry.as_f64()));
    Ok(())
}
