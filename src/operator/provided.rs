//! Tells the trait's provided products from an operator's overrides.
//!
//! Rust cannot be asked that. So the method is called while a question for that very operator is
//! posted: the trait's own version takes the question down and returns at once, and an override
//! leaves it up. An override that passes the call to another operator does not count as the trait's.

use std::any::type_name;
use std::cell::Cell;

use crate::Result;

/// The optional products.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Optional {
    Fused,
    Block,
    TransposeBlock,
    FusedBlock,
}

/// The value behind any references, with its type: a wrapper can share its first field's address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Implementor {
    address: usize,
    name: &'static str,
}

impl Implementor {
    pub(crate) fn of<V: ?Sized, G: ?Sized>(operator: &G) -> Self {
        Self {
            address: std::ptr::from_ref(operator).addr(),
            name: type_name::<(&G, &V)>(),
        }
    }
}

type Question = Option<(Implementor, Optional)>;

thread_local! {
    static QUESTION: Cell<Question> = const { Cell::new(None) };
}

/// For the trait's own `method`: whether this call is only the question.
#[inline]
pub(super) fn is_only_asked<V: ?Sized, G: ?Sized>(operator: &G, method: Optional) -> bool {
    let is_asked = QUESTION
        .get()
        .is_some_and(|question| question == (Implementor::of::<V, G>(operator), method));
    if is_asked {
        QUESTION.set(None);
    }
    is_asked
}

/// Puts an earlier question back, also after a panic.
struct Restore(Question);

impl Drop for Restore {
    fn drop(&mut self) {
        QUESTION.set(self.0);
    }
}

/// Whether `call`, which runs this `method` of the `implementor`, reaches an override.
pub(super) fn is_overridden(
    implementor: Implementor,
    method: Optional,
    call: impl FnOnce() -> Result,
) -> Result<bool> {
    let _restore = Restore(QUESTION.replace(Some((implementor, method))));
    call()?;
    Ok(QUESTION.get().is_some())
}
