//! Lets generic code be compiled once, in this crate, for slices of `f64` and of `f32`.
//!
//! Rust compiles a generic function in each crate that calls it, so a user's every rebuild would
//! compile the solvers again. [`compiled!`] gives a pointer to a copy that is compiled here.

/// `compiled!(V: fn(…) -> … = function)` is `function` for vectors `V`, and `compiled!([T]: …)` for slices of `T`.
///
/// The type and the function may name that one parameter, and nothing else from the caller.
macro_rules! compiled {
    ([$scalar:ident]: $pointer:ty = $function:expr) => {{
        type Pointer<$scalar> = $pointer;
        fn instance<$scalar: $crate::vector::Real>() -> Pointer<$scalar> {
            $function
        }
        $crate::vector::compiled!(@pick [$scalar], Any, Pointer<Any::Scalar>, instance::<Any::Scalar>)
    }};
    ($vector:ident: $pointer:ty = $function:expr) => {{
        #[allow(clippy::type_complexity, reason = "it spells out a signature")]
        fn instance<$vector: $crate::vector::Vector + ?Sized>() -> $pointer {
            $function
        }
        $crate::vector::compiled!(@pick $vector, $vector, $pointer, instance::<$vector>)
    }};
    (@pick $wanted:ty, $any:ident, $pointer:ty, $instance:expr) => {{
        struct Function;
        #[allow(clippy::type_complexity, reason = "it spells out a signature")]
        impl $crate::vector::Instances for Function {
            type Of<$any: $crate::vector::Vector + ?Sized> = $pointer;

            fn any<$any: $crate::vector::Vector + ?Sized>() -> Self::Of<$any> {
                $instance()
            }
            #[inline(never)]
            fn of_f64() -> Self::Of<[f64]> {
                Self::any::<[f64]>()
            }
            #[inline(never)]
            fn of_f32() -> Self::Of<[f32]> {
                Self::any::<[f32]>()
            }
        }
        <$wanted as $crate::vector::Vector>::instance::<Function>()
    }};
}
pub(crate) use compiled;
