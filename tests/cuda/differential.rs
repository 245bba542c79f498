//! The host's random problems in harsh units, held against the same exact arithmetic.

#[path = "../differential/case.rs"]
mod case;
#[path = "../differential/exact.rs"]
mod exact;
#[path = "../differential/truth.rs"]
mod truth;
#[path = "../differential/verdict.rs"]
mod verdict;

use weightspace::ErrorKind;

use crate::on_gpu;

#[test]
fn no_wrong_success_no_broken_bound_and_no_needless_refusal() {
    on_gpu(|gpu| {
        let endings =
            verdict::assert_no_faults(&|problem, y, options| match problem.to_device(gpu) {
                // Some cases have a user's operator on slices, or a prior of several blocks.
                Err(error) if error.kind() == ErrorKind::Unsupported => None,
                moved => Some(moved.and_then(|problem| problem.solve_with(y, options))),
            });
        let cases: usize = endings.values().sum();
        assert!(
            2 * endings.get(verdict::NOT_TAKEN).unwrap_or(&0) < cases,
            "{endings:?}"
        );
    });
}
