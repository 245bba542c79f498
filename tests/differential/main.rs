//! Every noise × prior × storage × method, against exact arithmetic.
//!
//! A fault is a wrong success, a bound below the true error, or the refusal of a problem that a
//! dense solve on scaled columns gets to 1e-8. `DIFFERENTIAL_SEEDS=0..20000` sets the cases.

mod case;
mod exact;
mod truth;
mod verdict;

#[test]
fn no_wrong_success_no_broken_bound_and_no_needless_refusal() {
    verdict::assert_no_faults(&|problem, y, options| Some(problem.solve_with(y, options)));
}
