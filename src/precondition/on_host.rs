//! Applies a preconditioner that works in `f64` on the host to vectors of any kind.

use faer::MatMut;

use crate::Result;
use crate::krylov::Relation;
use crate::vector::{Pool, Real, Vector, host_view};

#[derive(Default)]
pub(super) struct OnHost(Pool<[f64]>);

impl OnHost {
    /// yₖ ← the margin of `relation`, times what `solve` makes of xₖ in place.
    pub fn solve<V: Vector + ?Sized>(
        &self,
        relation: Relation,
        xs: &[&V],
        ys: &mut [&mut V],
        solve: impl FnOnce(MatMut<'_, f64>) -> Result,
    ) -> Result {
        let order = xs.first().map_or(0, |x| x.len());
        let margin = relation.margin();
        self.0.with(&[], order * xs.len(), |wide| {
            for (k, x) in xs.iter().enumerate() {
                wide[k * order..]
                    .iter_mut()
                    .zip(&*host_view(*x)?)
                    .for_each(|(wide, x)| *wide = x.as_f64());
            }
            solve(MatMut::from_column_major_slice_mut(wide, order, xs.len()))?;
            for (k, y) in ys.iter_mut().enumerate() {
                let solved = wide[k * order..][..order]
                    .iter()
                    .map(|wide| V::Scalar::of(margin * wide));
                match y.as_host_mut() {
                    Some(y) => y.iter_mut().zip(solved).for_each(|(y, solved)| *y = solved),
                    None => y.axpby(1.0, &*y.upload(solved.collect())?, 0.0),
                }
            }
            Ok(())
        })
    }
}
