//! The list of forms.

use std::fmt;

use super::{Formulation, Rules};
use crate::vector::Vector;

macro_rules! forms {
    ($($(#[$doc:meta])* $form:ident in $file:ident,)*) => {
        /// The equations that are solved. All give the same u; they differ in what they need.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Form {
            $($(#[$doc])* $form,)*
        }

        impl Form {
            pub(crate) const ALL: &[Self] = &[$(Self::$form),*];

            pub(crate) fn rules(self) -> &'static Rules {
                match self {
                    $(Self::$form => &super::$file::RULES,)*
                }
            }

            pub(crate) fn formulation<V: Vector + ?Sized>(self) -> &'static dyn Formulation<V> {
                match self {
                    $(Self::$form => &super::$file::$form,)*
                }
            }
        }
    };
}

// A state file holds a form's place in this list. Add to its end only.
forms! {
    /// Minimise ‖y′ − GAw‖²_Σ + ‖w‖²; u = m + Aw. Needs a factor A of C.
    WeightSpace in weight_space,
    /// (GᵀΣ⁻¹GC + I)b = GᵀΣ⁻¹y′; u = m + Cb. Needs products with C.
    Constrained in constrained,
    /// (GCGᵀ + Σ)z = y′; u = m + CGᵀz. Needs products with C, and no Σ⁻¹. By CG only.
    ObservationSpace in observation_space,
    /// (GᵀΣ⁻¹G + C⁻¹)(u − m) = GᵀΣ⁻¹y′. Needs a precision, a regulariser or a std above zero.
    Precision in precision,
    /// Minimise with C† over m + range(C). Forms C and a root of it, for up to 2,048 unknowns.
    Pseudoinverse in pseudoinverse,
    /// The least-squares solution nearest to m, for a flat prior.
    MinimumNorm in minimum_norm,
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.rules().name)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Inputs;
    use super::Form;
    use crate::gaussian::Role::{Covariance, Factor, Precision, Regulariser};

    #[test]
    fn every_problem_has_one_default_form_and_it_serves() {
        let roles = [Factor, Covariance, Precision, Regulariser];
        for role in roles.into_iter().map(Some).chain([None]) {
            for flags in 0..8 {
                let inputs = Inputs {
                    role,
                    has_flat_part: flags & 1 != 0 || role.is_none(),
                    has_positive_std: flags & 2 != 0 && role == Some(Factor),
                    // A flat part rules that out.
                    avoids_noise_inverse: flags & 5 == 4,
                };
                let rules = Form::ALL.iter().map(|form| form.rules());
                let defaults: Vec<_> = rules.filter(|rules| (rules.is_default)(inputs)).collect();
                assert_eq!(defaults.len(), 1, "{role:?}, {flags:03b}");
                assert!((defaults[0].serves)(inputs), "{role:?}, {flags:03b}");
            }
        }
    }
}
