//! Borrowing the matrices of ndarray and faer.

use weightspace::operator::Dense;
use weightspace::{ErrorKind, LinearOperator};

#[test]
fn views_are_borrowed_in_either_order_and_with_padding() {
    let array = ndarray::array![[2.0, 1.0], [1.0, 3.0], [0.0, 1.0]];
    let padded = faer::Mat::from_fn(5, 2, |i, j| if i < 3 { array[(i, j)] } else { f64::NAN });
    let transposed = array.t().as_standard_layout().into_owned();
    for dense in [
        Dense::try_from(array.view()),
        Dense::try_from(transposed.t()),
        Dense::try_from(padded.subrows(0, 3)),
    ] {
        let mut y = [0.0; 3];
        dense.unwrap().apply(&[1.0, 2.0], &mut y).unwrap();
        assert_eq!(y, [4.0, 7.0, 2.0]);
    }
    assert_eq!(
        Dense::try_from(padded.as_ref()).err().unwrap().kind(),
        ErrorKind::NotFinite
    );
    assert_eq!(
        Dense::try_from(array.slice(ndarray::s![..;2, ..]))
            .err()
            .unwrap()
            .kind(),
        ErrorKind::Unsupported
    );
}
