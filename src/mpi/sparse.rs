//! A sparse matrix with both sides split. Ranks exchange only the entries that their rows touch.

use std::ops::{Deref, Range};

use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source as _};
use sprs::{CsMatBase, SpIndex};

use super::Traffic;
use super::group::Group;
use crate::Result;
use crate::debug::debug_as;
use crate::error::ensure;
use crate::matrix::{Source, Sparse, ensure_finite_entries, sparse_times_dense};
use crate::operator::{
    Entries, Fused, LinearOperator, Multiple, Shape, StoredMatrix, Structure, Terms, work_of,
};
use crate::vector::{Pool, Real, Vector, zeroed};

/// MPI counts in 32 bits.
const LONGEST: usize = 1 << 30;

/// This rank's rows of a sparse matrix, which apply to a split vector. Its products are collective.
pub struct SplitSparse<'c, T: Real = f64> {
    group: Group<'c>,
    /// The rows, over the columns that they touch, in order.
    local: Sparse<T>,
    held: usize,
    /// For each rank, the touched columns that it holds.
    from: Vec<Range<usize>>,
    /// For each rank, the entries of this one's slice that it touches.
    to: Vec<Vec<u32>>,
    spares: Pool<[T]>,
}

/// A source with its columns numbered anew.
struct Renumbered<'a, M, F> {
    matrix: &'a M,
    cols: usize,
    number: F,
}

impl<S, M: Source<S>, F: Fn(usize) -> usize + Sync> Source<S> for Renumbered<'_, M, F> {
    fn shape(&self) -> Shape {
        Shape::new(self.matrix.shape().rows, self.cols)
    }

    fn count(&self) -> usize {
        self.matrix.count()
    }

    fn for_rows(&self, rows: Range<usize>, mut visit: impl FnMut(usize, usize, S)) {
        self.matrix
            .for_rows(rows, |i, j, value| visit(i, (self.number)(j), value));
    }

    fn count_rows(&self, add: impl FnMut(usize, usize)) {
        self.matrix.count_rows(add);
    }
}

/// The columns that have entries, and the matrix over those alone.
fn compressed<T: Real>(matrix: &impl Source<T>) -> Result<(Vec<usize>, Sparse<T>)> {
    let Shape { rows, cols } = matrix.shape();
    let mut touched = Vec::new();
    // A table of all columns is quicker, and is allowed where the entries outnumber them.
    if cols <= matrix.count() {
        let mut numbers = zeroed::<u32>(cols)?;
        matrix.for_rows(0..rows, |_, j, _| {
            numbers
                .get_mut(j)
                .into_iter()
                .for_each(|number| *number = 1)
        });
        touched.extend((0..cols).filter(|&j| numbers[j] == 1));
        touched
            .iter()
            .enumerate()
            .for_each(|(number, &j)| numbers[j] = number as u32);
        // A column that does not exist keeps a number that the builder refuses.
        let number = |j: usize| numbers.get(j).map_or(usize::MAX, |&number| number as usize);
        return Sparse::of_source(&Renumbered {
            matrix,
            cols: touched.len(),
            number,
        })
        .map(|local| (touched, local));
    }
    matrix.for_rows(0..rows, |_, j, _| touched.push(j));
    touched.retain(|&j| j < cols);
    touched.sort_unstable();
    touched.dedup();
    let number = |j| touched.binary_search(&j).unwrap_or(usize::MAX);
    Sparse::of_source(&Renumbered {
        matrix,
        cols: touched.len(),
        number,
    })
    .map(|local| (touched, local))
}

impl<'c, T: Real> SplitSparse<'c, T> {
    /// From this rank's `rows` over all the columns, and the number of unknowns that it holds. The
    /// slices follow each other in the order of the ranks. Collective.
    pub fn new<I: SpIndex, P: SpIndex>(
        communicator: &'c impl Communicator,
        rows: &CsMatBase<
            T,
            I,
            impl Deref<Target = [P]>,
            impl Deref<Target = [I]>,
            impl Deref<Target = [T]>,
            P,
        >,
        held: usize,
    ) -> Result<Self> {
        let group = Group::new(communicator)?;
        let (local, from, to) = group.together(|| {
            let offsets = group.offsets(held)?;
            let given = rows.cols();
            let total = offsets[group.size()];
            ensure!(
                given == total,
                Shape,
                "the rows have {given} columns, but the ranks hold {total} unknowns in all"
            );
            ensure!(
                u32::try_from(held).is_ok(),
                Unsupported,
                "a rank holds more than 2³² unknowns; use more ranks"
            );
            ensure_finite_entries(&rows.view())?;
            let (touched, local) = compressed(&rows.view())?;
            let start_of = |rank: usize| touched.partition_point(|&j| j < offsets[rank]);
            let from: Vec<_> = (0..group.size())
                .map(|rank| start_of(rank)..start_of(rank + 1))
                .collect();
            let within = |(rank, part): (usize, &Range<usize>)| {
                touched[part.clone()]
                    .iter()
                    .map(|j| (j - offsets[rank]) as u32)
                    .collect()
            };
            let wanted: Vec<Vec<u32>> = from.iter().enumerate().map(within).collect();

            let mut counts = vec![0; group.size()];
            group.open_exchange(0, 0)?;
            group.ranks()?.all_to_all_into(
                &wanted.iter().map(Vec::len).collect::<Vec<_>>()[..],
                &mut counts[..],
            );
            let mut to: Vec<Vec<u32>> = counts.into_iter().map(|count| vec![0; count]).collect();
            swap(
                &group,
                wanted.iter().map(Vec::as_slice),
                to.iter_mut().map(Vec::as_mut_slice),
            )?;
            Ok((local, from, to))
        })?;
        Ok(Self {
            group,
            local,
            held,
            from,
            to,
            spares: Pool::default(),
        })
    }

    /// What this rank has sent so far. Not collective.
    pub fn traffic(&self) -> Traffic {
        self.group.traffic.get()
    }

    fn touched(&self) -> usize {
        self.local.shape().cols
    }

    fn packed_len(&self) -> usize {
        self.to.iter().map(Vec::len).sum()
    }

    /// Lends `work` the touched entries of a vector, of which `x` is this rank's slice.
    fn gathered(&self, x: &[T], work: impl FnOnce(&[T]) -> Result) -> Result {
        self.spares.with(x, self.packed_len(), |packed| {
            packed
                .iter_mut()
                .zip(self.to.iter().flatten())
                .for_each(|(out, &entry)| *out = x[entry as usize]);
            self.spares.with(x, self.touched(), |touched| {
                swap(
                    &self.group,
                    cut(packed, self.to.iter().map(Vec::len)).map(|part| &*part),
                    cut(touched, self.from.iter().map(Range::len)),
                )?;
                work(touched)
            })
        })
    }

    /// Sets this rank's slice `x` to the sum of the ranks' parts, of which `touched` is this one's.
    fn scatter<S: Real>(&self, touched: &[S], packed: &mut [S], x: &mut [S]) -> Result {
        swap(
            &self.group,
            self.from.iter().map(|part| &touched[part.clone()]),
            cut(packed, self.to.iter().map(Vec::len)),
        )?;
        x.fill(S::zero());
        packed
            .iter()
            .zip(self.to.iter().flatten())
            .for_each(|(&part, &entry)| x[entry as usize] += part);
        Ok(())
    }

    fn scattered(&self, x: &mut [T], work: impl FnOnce(&mut [T]) -> Result) -> Result {
        self.spares.with(&[], self.touched(), |touched| {
            work(touched)?;
            self.spares.with(&[], self.packed_len(), |packed| {
                self.scatter(touched, packed, x)
            })
        })
    }
}

/// Consecutive parts of `values` with these lengths.
fn cut<S>(
    mut values: &mut [S],
    lens: impl Iterator<Item = usize>,
) -> impl Iterator<Item = &mut [S]> {
    lens.map(move |len| values.split_off_mut(..len).unwrap_or_default())
}

/// Sends each rank its part, and receives one from each. Empty parts make no message.
fn swap<'a, S: bytemuck::Pod>(
    group: &Group<'_>,
    outgoing: impl Iterator<Item = &'a [S]>,
    incoming: impl Iterator<Item = &'a mut [S]>,
) -> Result {
    let ranks = group.ranks()?;
    mpi::request::multiple_scope(2 * group.size(), |scope, requests| {
        for (rank, (outgoing, incoming)) in outgoing.zip(incoming).enumerate() {
            if rank == group.rank() {
                incoming.copy_from_slice(outgoing);
                continue;
            }
            let other = ranks.process_at_rank(rank as i32);
            for part in bytemuck::cast_slice_mut::<S, u8>(incoming).chunks_mut(LONGEST) {
                requests.add(other.immediate_receive_into(scope, part));
            }
            for part in bytemuck::cast_slice::<S, u8>(outgoing).chunks(LONGEST) {
                group.count(0, 1, part.len());
                requests.add(other.immediate_send(scope, part));
            }
        }
        requests.wait_all(&mut Vec::new());
    });
    group.count(1, 0, 0);
    Ok(())
}

impl<T: Real> LinearOperator<[T]> for SplitSparse<'_, T> {
    fn shape(&self) -> Shape {
        Shape::new(self.local.shape().rows, self.held)
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        self.gathered(x, |touched| self.local.apply(touched, y))
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.shape().ensure_fits(x, y)?;
        self.scattered(x, |touched| self.local.apply_transpose(y, touched))
    }

    fn apply_fused(&self, step: Fused<'_, [T]>) -> Result {
        step.ensure_fits(self.shape())?;
        let Fused {
            v,
            alpha,
            u,
            weights,
            z,
            scratch,
        } = step;
        self.gathered(v, |v| {
            self.scattered(z, |z| {
                self.local.apply_fused(Fused {
                    v,
                    alpha,
                    u,
                    weights,
                    z,
                    scratch,
                })
            })
        })
    }

    fn structure(&self) -> Structure<'_, [T]> {
        Structure::Stored(self)
    }
}

impl<T: Real> StoredMatrix<T> for SplitSparse<'_, T> {
    fn bytes(&self) -> f64 {
        self.local.bytes()
    }

    fn work_per_product(&self) -> f64 {
        work_of(&self.local) + 4.0 * self.touched() as f64
    }

    fn weighted_column_squares(&self, weights: Option<&[T]>) -> Result<Vec<f64>> {
        let touched = self.local.weighted_column_squares(weights)?;
        let mut squares = vec![0.0; self.held];
        self.scatter(&touched, &mut vec![0.0; self.packed_len()], &mut squares)?;
        Ok(squares)
    }

    /// Each rank gets the rows of the factor that it touches on the others, and no more.
    fn times_split_factor(&self, factor: Multiple<'_, T>) -> Result<Option<Vec<T>>> {
        let me = self.group.rank();
        let rows = self.shape().rows;
        let width = factor.matrix.width();
        let elsewhere = |rank: usize, len: usize| if rank == me { 0 } else { len * width };
        let lent: Vec<u32> = self
            .to
            .iter()
            .enumerate()
            .filter(|&(rank, _)| rank != me)
            .flat_map(|(_, entries)| entries)
            .copied()
            .collect();
        let picked = Terms::collect(lent.len(), |add| {
            lent.iter()
                .enumerate()
                .for_each(|(k, &entry)| add(k, entry as usize, T::one()))
        });
        let own = &self.from[me];
        let mut borrowed = zeroed::<T>((self.touched() - self.from[me].len()) * width)?;
        let mut outgoing = sparse_times_dense(&picked, factor)?;
        swap(
            &self.group,
            cut(
                &mut outgoing,
                self.to
                    .iter()
                    .enumerate()
                    .map(|(rank, entries)| elsewhere(rank, entries.len())),
            )
            .map(|part| &*part),
            cut(
                &mut borrowed,
                self.from
                    .iter()
                    .enumerate()
                    .map(|(rank, part)| elsewhere(rank, part.len())),
            ),
        )?;

        let mine = Terms::collect(rows, |add| {
            self.local.for_each(0..rows, &mut |i, j, value| {
                if own.contains(&j) {
                    add(i, self.to[me][j - own.start] as usize, T::of(value));
                }
            });
        });
        let mut product = sparse_times_dense(&mine, factor)?;
        self.local.for_each(0..rows, &mut |i, j, value| {
            if !own.contains(&j) {
                let row = if j < own.start { j } else { j - own.len() };
                product[i * width..][..width].axpby(value, &borrowed[row * width..][..width], 1.0);
            }
        });
        Ok(Some(product))
    }
}

debug_as!([T: Real] SplitSparse<'_, T>, |this| shape: this.shape());
