//! Collective calls that cannot hang on a rank that has failed.
//!
//! Every exchange is, or opens with, a reduction of one fixed length that carries a flag. A rank
//! that fails anywhere makes one such reduction with its flag up. That is the next call of every
//! other rank, wherever it is, and all then learn the cause.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ops::Range;

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator as _, CommunicatorCollectives, Root};

use super::environment::ensure_callable;
use crate::vector::Communicator;
use crate::{Error, ErrorKind, Result};

/// The numbers in a short reduction, of which the last is the flag.
const SHORT: usize = 16;
/// MPI counts in 32 bits.
const LONGEST: usize = 1 << 27;

/// What this rank has taken part in since the problem or operator was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The solver's reductions, of 128 bytes each.
    pub reductions: usize,
    /// The operator's exchanges, each of which opens with a check of 128 bytes that no rank has failed.
    pub exchanges: usize,
    /// The messages that this rank put into those exchanges.
    pub messages: usize,
    /// The bytes in those messages.
    pub bytes: usize,
}

pub(super) struct Group<'c> {
    /// A duplicate, so that no message can be mistaken for one of the application's.
    duplicate: Option<SimpleCommunicator>,
    rank: usize,
    size: usize,
    /// The failure that all ranks know of, until the call that met it has returned.
    failure: RefCell<Option<Error>>,
    pub traffic: Cell<Traffic>,
    application: PhantomData<&'c ()>,
}

impl<'c> Group<'c> {
    pub fn new(communicator: &'c impl mpi::traits::Communicator) -> Result<Self> {
        ensure_callable()?;
        let duplicate = communicator.duplicate();
        Ok(Self {
            rank: duplicate.rank() as usize,
            size: duplicate.size() as usize,
            duplicate: Some(duplicate),
            failure: RefCell::new(None),
            traffic: Cell::default(),
            application: PhantomData,
        })
    }

    /// The way to every MPI call. A communicator can outlive MPI, so no lifetime guards it.
    pub fn ranks(&self) -> Result<&SimpleCommunicator> {
        ensure_callable()?;
        Ok(self
            .duplicate
            .as_ref()
            .expect("it is taken only when the group is dropped"))
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Runs `work`, and fails on every rank if it fails or panics on any.
    pub fn together<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        struct OnPanic<'g, 'c>(&'g Group<'c>);
        impl Drop for OnPanic<'_, '_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    _ = self
                        .0
                        .reduce(&mut [], Some(&Error::new(ErrorKind::User, "it panicked")));
                    self.0.failure.take();
                }
            }
        }
        ensure_callable()?;
        let result = (OnPanic(self), work()).1;
        let agreed = self.reduce(&mut [], result.as_ref().err());
        self.failure.take();
        result.and_then(|value| agreed.map(|()| value))
    }

    /// Opens an exchange in which this rank sends so many `messages` and `bytes`.
    pub fn open_exchange(&self, messages: usize, bytes: usize) -> Result {
        self.reduce(&mut [], None)?;
        self.count(1, messages, bytes);
        Ok(())
    }

    pub fn count(&self, exchanges: usize, messages: usize, bytes: usize) {
        let old = self.traffic.get();
        self.traffic.set(Traffic {
            exchanges: old.exchanges + exchanges,
            messages: old.messages + messages,
            bytes: old.bytes + bytes,
            ..old
        });
    }

    /// Where each rank's `len` entries begin, in the order of the ranks, and where the last one's end.
    pub fn offsets(&self, len: usize) -> Result<Vec<usize>> {
        let mut offsets = vec![0usize; self.size() + 1];
        self.open_exchange(1, size_of::<usize>())?;
        self.ranks()?.all_gather_into(&len, &mut offsets[1..]);
        (1..offsets.len()).for_each(|rank| offsets[rank] += offsets[rank - 1]);
        Ok(offsets)
    }

    /// This rank's part of a vector of which it holds `len` entries, and the total.
    pub fn place(&self, len: usize) -> Result<(Range<usize>, usize)> {
        self.offsets(len).map(|offsets| {
            (
                offsets[self.rank()]..offsets[self.rank() + 1],
                offsets[self.size()],
            )
        })
    }

    /// Whether all ranks have these figures, to this relative `tolerance`.
    pub fn agree_on(&self, figures: &[f64], tolerance: f64) -> Result<bool> {
        figures.iter().try_fold(true, |agree, &figure| {
            let most = self.max(figure)?;
            let least = -self.max(-figure)?;
            Ok(agree && (most == least || most - least <= tolerance * most.abs()))
        })
    }

    fn reduce(&self, values: &mut [f64], own: Option<&Error>) -> Result {
        if let Some(known) = &*self.failure.borrow() {
            return Err(known.clone());
        }
        let mut mine = [0.0; SHORT];
        let mut sums = [0.0; SHORT];
        mine[..values.len()].copy_from_slice(values);
        mine[SHORT - 1] = own.is_some().into();
        self.ranks()?
            .all_reduce_into(&mine[..], &mut sums[..], SystemOperation::sum());
        if sums[SHORT - 1] > 0.0 {
            return Err(self
                .failure
                .borrow_mut()
                .insert(cause(self.ranks()?, own))
                .clone());
        }
        values.copy_from_slice(&sums[..values.len()]);
        Ok(())
    }
}

/// The error of the lowest rank that has one.
fn cause(ranks: &SimpleCommunicator, own: Option<&Error>) -> Error {
    let mut first = 0;
    ranks.all_reduce_into(
        &own.map_or(i32::MAX, |_| ranks.rank()),
        &mut first,
        SystemOperation::min(),
    );
    let root = ranks.process_at_rank(first);
    let mut text = own.map(Error::to_string).unwrap_or_default().into_bytes();
    let mut header = [text.len(), own.map_or(0, |error| error.kind() as usize)];
    root.broadcast_into(&mut header[..]);
    text.resize(header[0], 0);
    root.broadcast_into(&mut text[..]);
    let kind = ErrorKind::ALL
        .into_iter()
        .find(|&kind| kind as usize == header[1])
        .unwrap_or(ErrorKind::User);
    Error::new(
        kind,
        format!("rank {first}: {}", String::from_utf8_lossy(&text)),
    )
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        // Freeing the communicator is an MPI call too.
        if ensure_callable().is_err() {
            std::mem::forget(self.duplicate.take());
        }
    }
}

impl Communicator for Group<'_> {
    fn sum(&self, values: &mut [f64]) -> Result {
        if values.len() < SHORT {
            self.traffic.set(Traffic {
                reductions: self.traffic.get().reductions + 1,
                ..self.traffic.get()
            });
            return self.reduce(values, None);
        }
        self.open_exchange(1, size_of_val(values))?;
        for part in values.chunks_mut(LONGEST) {
            let mine = part.to_vec();
            self.ranks()?
                .all_reduce_into(&mine[..], part, SystemOperation::sum());
        }
        Ok(())
    }

    fn max(&self, value: f64) -> Result<f64> {
        // MPI's maximum may drop a NaN.
        let mut any_nan = [f64::from(value.is_nan())];
        let mut most = 0.0;
        self.sum(&mut any_nan)?;
        self.ranks()?
            .all_reduce_into(&value, &mut most, SystemOperation::max());
        Ok(if any_nan[0] > 0.0 { f64::NAN } else { most })
    }
}
