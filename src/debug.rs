//! `Debug` for types that hold closures, operators or long arrays, which are left out.

/// Shows a type by its name and the listed values.
macro_rules! debug_as {
    ([$($generics:tt)*] $name:ident $(<$($argument:tt),*>)?, |$this:pat_param| $($field:ident: $value:expr),*) => {
        impl<$($generics)*> std::fmt::Debug for $name $(<$($argument),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $this = self;
                f.debug_struct(stringify!($name))$(.field(stringify!($field), &$value))*.finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use debug_as;
