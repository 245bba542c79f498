//! The trait that every forward operator, covariance and factor implements.

use std::fmt;

use super::provided::{Implementor, Optional, is_only_asked};
use super::{Entries, Fused, Pointwise, Shape, StoredMatrix};
use crate::Result;
use crate::debug::debug_as;
use crate::error::ensure_len;
use crate::vector::{Vector, host_view};

/// A matrix G that is known by its products with vectors.
///
/// Three methods make an operator. The library checks the lengths of the vectors, calls you on the
/// thread that called it, and tests each method before it relies on it. Outputs arrive with
/// arbitrary contents and must be overwritten. Wrap a failure in [`Error::user`](crate::Error::user).
///
/// ```
/// use weightspace::{LinearOperator, Result, Shape, operator::check};
///
/// /// Differences of neighbours: yᵢ = uᵢ₊₁ − uᵢ.
/// struct Slopes(usize);
///
/// impl LinearOperator for Slopes {
///     fn shape(&self) -> Shape {
///         Shape::new(self.0 - 1, self.0)
///     }
///     fn apply(&self, u: &[f64], y: &mut [f64]) -> Result {
///         y.iter_mut().zip(u.windows(2)).for_each(|(y, pair)| *y = pair[1] - pair[0]);
///         Ok(())
///     }
///     fn apply_transpose(&self, y: &[f64], u: &mut [f64]) -> Result {
///         u.fill(0.0);
///         for (i, y) in y.iter().enumerate() {
///             u[i + 1] += y;
///             u[i] -= y;
///         }
///         Ok(())
///     }
/// }
///
/// check::adjoint(&Slopes(10))?;
/// # Ok::<(), weightspace::Error>(())
/// ```
pub trait LinearOperator<V: Vector + ?Sized = [f64]> {
    /// The number of rows and columns.
    fn shape(&self) -> Shape;

    /// y ← G·x.
    fn apply(&self, x: &V, y: &mut V) -> Result;

    /// x ← Gᵀ·y.
    fn apply_transpose(&self, y: &V, x: &mut V) -> Result;

    /// u ← G·v − αu, then z ← Gᵀ·D·u: all that one iteration asks of the operator.
    ///
    /// Override it where one pass over the operator's data can serve both products.
    fn apply_fused(&self, step: Fused<'_, V>) -> Result {
        if is_only_asked::<V, _>(self, Optional::Fused) {
            return Ok(());
        }
        fuse_two_products(self, step)
    }

    /// yₖ ← G·xₖ for many vectors. Override it where they can share a pass.
    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        if is_only_asked::<V, _>(self, Optional::Block) {
            return Ok(());
        }
        one_by_one(xs, ys, |x, y| self.apply(x, y))
    }

    /// xₖ ← Gᵀ·yₖ for many vectors. Override it where they can share a pass.
    fn apply_transpose_block(&self, ys: &[&V], xs: &mut [&mut V]) -> Result {
        if is_only_asked::<V, _>(self, Optional::TransposeBlock) {
            return Ok(());
        }
        one_by_one(ys, xs, |y, x| self.apply_transpose(y, x))
    }

    /// The fused step for many vectors. Override it where they can share one pass for both products.
    fn apply_fused_block(&self, steps: &mut [Fused<'_, V>]) -> Result {
        if is_only_asked::<V, _>(self, Optional::FusedBlock) {
            return Ok(());
        }
        fuse_two_block_products(self, steps)
    }

    /// About how many multiply-adds one product takes. Count one that is indexed at random as three.
    ///
    /// The library spends effort on saving iterations in proportion to this. Without it, an
    /// operator that has no [`entries`](Self::entries) is taken to be as cheap as a short stencil.
    fn work(&self) -> Option<f64> {
        match self.structure() {
            Structure::Stored(matrix) => Some(matrix.work_per_product()),
            other => other.wrapped()?.work(),
        }
    }

    /// The diagonal, if it is known. That of a prior covariance makes posterior spreads cheaper.
    fn diagonal(&self) -> Option<Vec<f64>> {
        self.structure().wrapped()?.diagonal()
    }

    /// The diagonal of G·Gᵀ, if it is known. It serves a prior factor as `diagonal` does a covariance.
    fn row_squares(&self) -> Option<Vec<f64>> {
        match self.structure() {
            Structure::Stored(matrix) => matrix.dense()?.row_squares_times(None).ok(),
            other => other.wrapped()?.row_squares(),
        }
    }

    /// The diagonal of Gᵀ·D·G, if that costs about one product. D is all ones without `weights`.
    /// It lets the library even out the scales of the columns.
    fn column_squares(&self, weights: Option<&V>) -> Result<Option<Vec<f64>>> {
        match self.structure() {
            Structure::Stored(matrix) => {
                let weights = weights.map(host_view).transpose()?;
                matrix.weighted_column_squares(weights.as_deref()).map(Some)
            }
            other => other
                .wrapped()
                .map_or(Ok(None), |inner| inner.column_squares(weights)),
        }
    }

    /// Access to blocks of rows, if the operator is a stored matrix.
    fn entries(&self) -> Option<&dyn Entries> {
        self.structure().wrapped()?.entries()
    }

    /// What the operator is made of. Only the library's own operators say more than that they are opaque.
    #[doc(hidden)]
    fn structure(&self) -> Structure<'_, V> {
        Structure::Opaque(Implementor::of::<V, _>(self))
    }
}

pub(crate) type SharedOperator<'a, V> = std::rc::Rc<dyn LinearOperator<V> + 'a>;

/// What an operator is made of.
///
/// It decides what is tested before a solve, and which fast paths are open. The provided methods
/// of the trait follow it too, so a wrapper that names what it wraps has passed on every hint.
pub enum Structure<'a, V: Vector + ?Sized = [f64]> {
    /// A user's products, which have to be tested. The optional methods give hints.
    Opaque(Implementor),
    /// The library's products, which are right by construction and never change.
    Library,
    /// The same, from a matrix whose rows can be read.
    Stored(&'a dyn StoredMatrix<V::Scalar>),
    /// The library's covariance of a field, whose entries can be looked up.
    Field(&'a dyn Pointwise),
    /// The same matrix as this operator.
    Wraps(&'a dyn LinearOperator<V>),
    /// The same, with a transpose that may be off by this much.
    Inexact(&'a dyn LinearOperator<V>, f64),
    /// A multiple of this operator.
    Scaled(f64, &'a dyn LinearOperator<V>),
    /// A product, a stack or another combination that is right if these parts are.
    Parts(&'a dyn Composite<V>),
}

/// An operator that is made of others.
pub trait Composite<V: Vector + ?Sized> {
    /// `None` past the last.
    fn part(&self, index: usize) -> Option<Part<'_, V>>;
}

/// An operator within another, and its name in messages.
pub(crate) type Part<'a, V> = (PartName, &'a dyn LinearOperator<V>);

#[derive(Clone, Copy, Debug)]
pub enum PartName {
    Own(&'static str),
    Block(usize),
}

impl fmt::Display for PartName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(name) => f.write_str(name),
            Self::Block(index) => write!(f, "block {index}"),
        }
    }
}

impl<'a, V: Vector + ?Sized> Structure<'a, V> {
    fn wrapped(self) -> Option<&'a dyn LinearOperator<V>> {
        match self {
            Self::Wraps(inner) | Self::Inexact(inner, _) => Some(inner),
            _ => None,
        }
    }

    /// The structure behind any plain wrappers.
    pub(crate) fn unwrapped(self) -> Self {
        match self {
            Self::Wraps(inner) => inner.structure().unwrapped(),
            other => other,
        }
    }

    /// The operators that a multiple or a combination is made of.
    pub(crate) fn parts(self) -> impl Iterator<Item = Part<'a, V>> {
        let structure = self.unwrapped();
        (0..).map_while(move |index| match structure {
            Self::Scaled(_, inner) if index == 0 => {
                Some((PartName::Own("the scaled operator"), inner))
            }
            Self::Parts(whole) => whole.part(index),
            _ => None,
        })
    }

    /// Whether any user's code runs in the products.
    pub(crate) fn involves_user(&self) -> bool {
        match self {
            Self::Opaque(_) | Self::Inexact(..) => true,
            Self::Library | Self::Stored(_) | Self::Field(_) => false,
            Self::Wraps(inner) | Self::Scaled(_, inner) => inner.structure().involves_user(),
            Self::Parts(whole) => Self::Parts(*whole)
                .parts()
                .any(|(_, part)| part.structure().involves_user()),
        }
    }
}

/// A block product from single ones. An error says which vector failed.
fn one_by_one<V: ?Sized>(
    inputs: &[&V],
    outputs: &mut [&mut V],
    product: impl Fn(&V, &mut V) -> Result,
) -> Result {
    ensure_len(
        "the block of outputs",
        outputs.len(),
        inputs.len(),
        "inputs",
    )?;
    for (index, (input, output)) in inputs.iter().zip(outputs).enumerate() {
        product(input, output).map_err(|error| error.in_block(index, inputs.len()))?;
    }
    Ok(())
}

/// The fused step from an operator's two products.
fn fuse_two_products<V: Vector + ?Sized, G: LinearOperator<V> + ?Sized>(
    operator: &G,
    step: Fused<'_, V>,
) -> Result {
    step.ensure_fits(operator.shape())?;
    if step.alpha == 0.0 {
        operator.apply(step.v, step.u)?;
    } else {
        operator.apply(step.v, step.scratch)?;
        step.u.axpby(1.0, step.scratch, -step.alpha);
    }
    let Some(weights) = step.weights else {
        return operator.apply_transpose(step.u, step.z);
    };
    step.scratch.set_product(weights, step.u);
    operator.apply_transpose(step.scratch, step.z)
}

fn fuse_two_block_products<V: Vector + ?Sized, G: LinearOperator<V> + ?Sized>(
    operator: &G,
    steps: &mut [Fused<'_, V>],
) -> Result {
    steps
        .iter()
        .try_for_each(|step| step.ensure_fits(operator.shape()))?;
    let (vs, mut products): (Vec<&V>, Vec<&mut V>) = steps
        .iter_mut()
        .map(|step| (step.v, &mut *step.scratch))
        .unzip();
    operator.apply_block(&vs, &mut products)?;
    for Fused {
        alpha,
        u,
        weights,
        scratch,
        ..
    } in steps.iter_mut()
    {
        u.axpby(1.0, scratch, -*alpha);
        weights.inspect(|weights| scratch.set_product(weights, u));
    }
    let sides = steps.iter_mut().map(|step| {
        (
            if step.weights.is_some() {
                &*step.scratch
            } else {
                &*step.u
            },
            &mut *step.z,
        )
    });
    let (ys, mut zs): (Vec<&V>, Vec<&mut V>) = sides.unzip();
    operator.apply_transpose_block(&ys, &mut zs)
}

debug_as!([V: Vector + ?Sized] Structure<'_, V>, |this| involves_user: this.involves_user());

impl<V: Vector + ?Sized> fmt::Debug for dyn LinearOperator<V> + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} operator", self.shape())
    }
}

impl<V: Vector + ?Sized> fmt::Debug for dyn LinearOperator<V> + Send + Sync + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self as &dyn LinearOperator<V>).fmt(f)
    }
}
