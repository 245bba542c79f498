//! Covariances between scattered points.

use rayon::prelude::*;
use rstar::RTree;
use rstar::primitives::GeomWithData;

use super::Correlation;
use crate::Result;
use crate::error::{ensure, fail};
use crate::matrix::{Piece, Triplets};
use crate::operator::{Shape, Sparse};
use crate::vector::{PerEntry, Real, ensure_finite, zeroed};

/// Points whose neighbours one task finds.
const PIECE: usize = 1024;

/// The 3-D position of a point on a sphere, from degrees. Distances between such are chords, for
/// which every correlation that is valid in 3-D stays valid.
pub fn on_sphere(latitude: f64, longitude: f64, radius: f64) -> [f64; 3] {
    let (north, around) = latitude.to_radians().sin_cos();
    let (east, out) = longitude.to_radians().sin_cos();
    [
        radius * around * out,
        radius * around * east,
        radius * north,
    ]
}

impl Correlation {
    /// The covariance stdᵢ·ρ(distance)·stdⱼ between `points` in one to three dimensions, as a sparse
    /// matrix. The correlation must be zero beyond some distance, as Gaspari–Cohn's is.
    ///
    /// ```
    /// use weightspace::{Prior, field::{Correlation, on_sphere}};
    ///
    /// let stations = [(-35.3, 149.1), (-33.9, 151.2), (-31.9, 115.9)].map(|(north, east)| on_sphere(north, east, 6371.0));
    /// let prior = Prior::covariance(Correlation::gaspari_cohn(500.0)?.between(&stations, 1.5)?)?;
    /// # Ok::<(), weightspace::Error>(())
    /// ```
    pub fn between<T: Real>(
        &self,
        points: &[impl AsRef<[f64]>],
        std: impl Into<PerEntry<T>>,
    ) -> Result<Sparse<T>> {
        let Some(support) = self.support else {
            fail!(
                Unsupported,
                "scattered points need a correlation that is zero beyond some distance; use Gaspari–Cohn"
            );
        };
        let std = std.into();
        let shape = Shape::new(points.len(), points.len());
        std.ensure_len("the std", points.len(), "points")?;
        std.ensure_each("the std", |std| std >= T::zero(), "it must not be negative")?;
        let scaled = self.in_lengths(points)?;
        let tree = RTree::bulk_load(
            scaled
                .iter()
                .enumerate()
                .map(|(j, &point)| GeomWithData::new(point, j))
                .collect(),
        );
        let near = |i: usize| tree.locate_within_distance(scaled[i], support * support);

        // A sample shows whether the length was given in the wrong units, before memory runs out.
        let stride = points.len().div_ceil(100).max(1);
        let expected = stride
            * (0..points.len())
                .step_by(stride)
                .map(|i| near(i).count())
                .sum::<usize>();
        let too_many = |error: crate::Error| {
            error.at(format!(
                "each point has about {} neighbours",
                expected / points.len().max(1)
            ))
        };
        drop(zeroed::<[u32; 7]>(expected).map_err(too_many)?);

        let entry = |i: usize, j: usize| {
            let r = (0..3)
                .map(|axis| (scaled[i][axis] - scaled[j][axis]).powi(2))
                .sum::<f64>()
                .sqrt();
            let value = T::of(self.at(r)) * (std.at(i) * std.at(j));
            ensure!(
                value.is_finite(),
                NotFinite,
                "the covariance of points {i} and {j}, at r = {r}, is {value}"
            );
            Ok((i as u32, j as u32, value))
        };
        let piece = |first: usize| {
            let rows = first..scaled.len().min(first + PIECE);
            let mut entries = rows
                .flat_map(|i| near(i).map(move |other| entry(i, other.data)))
                .collect::<Result<Vec<_>>>()?;
            entries.sort_unstable_by_key(|&(i, j, _)| (i, j));
            Ok(Piece::new(entries))
        };
        let pieces = (0..points.len())
            .into_par_iter()
            .step_by(PIECE)
            .map(piece)
            .collect::<Result<_>>()?;
        Sparse::of_source(&Triplets { shape, pieces })
    }

    fn in_lengths(&self, points: &[impl AsRef<[f64]>]) -> Result<Vec<[f64; 3]>> {
        let Some(dimensions) = points.first().map(|point| point.as_ref().len()) else {
            return Ok(Vec::new());
        };
        ensure!(
            (1..=3).contains(&dimensions),
            Shape,
            "point 0 has {dimensions} coordinates; it must have 1, 2 or 3"
        );
        let lengths = self.lengths(dimensions)?;
        let scaled = |(i, point): (usize, &[f64])| {
            ensure!(
                point.len() == dimensions,
                Shape,
                "point {i} has {} coordinates, and point 0 has {dimensions}",
                point.len()
            );
            let scaled: [f64; 3] = std::array::from_fn(|axis| {
                (axis + dimensions)
                    .checked_sub(3)
                    .map_or(0.0, |k| point[k] / lengths[axis])
            });
            ensure_finite("it", point).map_err(|error| error.at(format!("point {i}")))?;
            ensure!(
                scaled.iter().all(|place| place.abs() < 1e100),
                NotFinite,
                "point {i} is too many lengths from the origin"
            );
            Ok(scaled)
        };
        points
            .iter()
            .map(AsRef::as_ref)
            .enumerate()
            .map(scaled)
            .collect()
    }
}
