//! `Copy` for types that only borrow vectors. A derived one would ask the vectors to be `Copy` too.

macro_rules! copy_borrowing {
    ($($name:ident),*) => {$(
        impl<V: $crate::vector::Vector + ?Sized> Copy for $name<'_, V> {}

        impl<V: $crate::vector::Vector + ?Sized> Clone for $name<'_, V> {
            fn clone(&self) -> Self {
                *self
            }
        }
    )*};
}

pub(crate) use copy_borrowing;
