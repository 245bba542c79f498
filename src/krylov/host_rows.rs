//! The rows of a basis in host memory.

use faer::{Mat, MatRef};

use crate::Result;
use crate::matrix::project_out;
use crate::operator::Shape;
use crate::vector::parallel::blocks;
use crate::vector::{Pool, Real, Rows, Sum, Vector, host, host_mut, norm, zeroed};

pub(super) struct HostRows<T: Real> {
    duals: Vec<T>,
    /// Empty where there is no metric.
    primals: Vec<T>,
    len: usize,
    coefficients: Vec<T>,
    spares: Pool<[T]>,
}

impl<T: Real> HostRows<T> {
    /// Pages are not touched until a vector is written to them.
    pub fn new(count: usize, len: usize, paired: bool) -> Result<Self> {
        Ok(Self {
            duals: zeroed(count * len)?,
            primals: zeroed(usize::from(paired) * count * len)?,
            len,
            coefficients: zeroed(count)?,
            spares: Pool::default(),
        })
    }
}

impl<T: Real, V: Vector<Scalar = T> + ?Sized> Rows<V> for HostRows<T> {
    fn set(&mut self, row: usize, a: f64, dual: &V, primal: &V) -> Result {
        let place = row * self.len..(row + 1) * self.len;
        self.duals[place.clone()].axpby(a, host(dual)?, 0.0);
        if !self.primals.is_empty() {
            self.primals[place].axpby(a, host(primal)?, 0.0);
        }
        Ok(())
    }

    fn project_out(&mut self, count: usize, dual: &mut V) -> Result<Sum> {
        let primals = if self.primals.is_empty() {
            &self.duals
        } else {
            &self.primals
        };
        let coefficients = &mut self.coefficients[..count];
        project_out(
            Shape::new(count, self.len),
            [primals, &self.duals],
            coefficients,
            host_mut(dual)?,
            &self.spares,
        )?;
        norm(&*coefficients).map(Sum::Known)
    }

    fn mix(&mut self, mixing: MatRef<'_, f64>) -> Result {
        let (order, kept) = mixing.shape();
        let len = self.len;
        for rows in [&mut self.duals, &mut self.primals]
            .into_iter()
            .filter(|rows| !rows.is_empty())
        {
            for strip in blocks(0..len, 512) {
                let mixed = Mat::from_fn(strip.len(), order, |j, i| {
                    rows[i * len + strip.start + j].as_f64()
                }) * mixing;
                for (k, row) in rows.chunks_mut(len).take(kept).enumerate() {
                    row[strip.clone()]
                        .iter_mut()
                        .zip(mixed.col_as_slice(k))
                        .for_each(|(out, &new)| *out = T::of(new));
                }
            }
            rows.truncate(kept * len);
            rows.shrink_to_fit();
        }
        Ok(())
    }
}
