//! Operators from closures.

use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};

use super::turns::Turns;
use super::{LinearOperator, Shape};
use crate::Result;
use crate::debug::debug_as;
use crate::vector::Real;

/// An operator from two closures, which may borrow and may fail.
///
/// ```
/// use weightspace::{Shape, operator::{Closures, check}};
///
/// let total = Closures::new(
///     Shape::new(1, 4),
///     |x: &[f64], y| Ok(y[0] = x.iter().sum()),
///     |y, x| Ok(x.fill(y[0])),
/// );
/// check::adjoint(&total)?;
/// # Ok::<(), weightspace::Error>(())
/// ```
#[derive(Clone)]
pub struct Closures<F, B, T = f64> {
    shape: Shape,
    forward: F,
    transpose: B,
    scalar: PhantomData<T>,
}

impl<T: Real, F: Fn(&[T], &mut [T]) -> Result, B: Fn(&[T], &mut [T]) -> Result> Closures<F, B, T> {
    /// `forward(x, y)` sets y ← G·x, and `transpose(y, x)` sets x ← Gᵀ·y.
    pub fn new(shape: Shape, forward: F, transpose: B) -> Self {
        Self {
            shape,
            forward,
            transpose,
            scalar: PhantomData,
        }
    }
}

impl<T: Real, F: Fn(&[T], &mut [T]) -> Result + Clone> Closures<F, F, T> {
    /// A `len` × `len` operator that is its own transpose, such as a covariance.
    pub fn symmetric(len: usize, product: F) -> Self {
        Self::new(Shape::new(len, len), product.clone(), product)
    }
}

impl<T: Real, F: Fn(&[T], &mut [T]) -> Result, B: Fn(&[T], &mut [T]) -> Result> LinearOperator<[T]>
    for Closures<F, B, T>
{
    fn shape(&self) -> Shape {
        self.shape
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape.ensure_fits(x, y)?;
        (self.forward)(x, y)
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.shape.ensure_fits(x, y)?;
        (self.transpose)(y, x)
    }
}

/// An operator from two closures that both change one state, such as a simulator.
///
/// Give it `&mut simulator`, or give it the simulator and take that back with
/// [`into_state`](Self::into_state). Calls from several threads take turns. If they are rayon tasks
/// and the closures use rayon too, a task can be picked up in the middle of a product, and then fails.
///
/// ```
/// use weightspace::{Noise, Prior, Problem, Shape, operator::Stateful};
///
/// let mut runs = 0;
/// let double = |runs: &mut &mut u32, x: &[f64], y: &mut [f64]| {
///     **runs += 1;
///     Ok(y[0] = 2.0 * x[0])
/// };
/// let forward = Stateful::new(Shape::new(1, 1), &mut runs, double, double);
/// Problem::new(forward, Noise::std(1.0)?, Prior::std(1.0)?)?.solve(&[5.0])?;
/// assert!(runs > 0);
/// # Ok::<(), weightspace::Error>(())
/// ```
pub struct Stateful<S, F, B, T = f64> {
    shape: Shape,
    /// Locked only by the thread whose turn it is.
    state: Mutex<S>,
    turns: Turns,
    forward: F,
    transpose: B,
    scalar: PhantomData<T>,
}

impl<S, T: Real, F, B> Stateful<S, F, B, T>
where
    F: Fn(&mut S, &[T], &mut [T]) -> Result,
    B: Fn(&mut S, &[T], &mut [T]) -> Result,
{
    /// `forward(state, x, y)` sets y ← G·x, and `transpose(state, y, x)` sets x ← Gᵀ·y.
    pub fn new(shape: Shape, state: S, forward: F, transpose: B) -> Self {
        Self {
            shape,
            state: Mutex::new(state),
            turns: Turns::default(),
            forward,
            transpose,
            scalar: PhantomData,
        }
    }

    /// Gives the state back.
    pub fn into_state(self) -> S {
        self.state
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn in_turn(&self, product: impl FnOnce(&mut S) -> Result) -> Result {
        let _turn = self.turns.take()?;
        product(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<S, T: Real, F, B> LinearOperator<[T]> for Stateful<S, F, B, T>
where
    F: Fn(&mut S, &[T], &mut [T]) -> Result,
    B: Fn(&mut S, &[T], &mut [T]) -> Result,
{
    fn shape(&self) -> Shape {
        self.shape
    }

    fn apply(&self, x: &[T], y: &mut [T]) -> Result {
        self.shape.ensure_fits(x, y)?;
        self.in_turn(|state| (self.forward)(state, x, y))
    }

    fn apply_transpose(&self, y: &[T], x: &mut [T]) -> Result {
        self.shape.ensure_fits(x, y)?;
        self.in_turn(|state| (self.transpose)(state, y, x))
    }
}

debug_as!([F, B, T] Closures<F, B, T>, |this| shape: this.shape);
debug_as!([S, F, B, T] Stateful<S, F, B, T>, |this| shape: this.shape);
