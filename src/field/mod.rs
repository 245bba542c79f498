//! Covariances and operators for fields on grids and on scattered points.
//!
//! ```
//! use weightspace::field::{Correlation, Grid, Stationary};
//! use weightspace::{Noise, Prior, Problem};
//!
//! let grid = Grid::new(&[40, 60])?.spacing(0.5)?;
//! let covariance = Stationary::new(&grid, &Correlation::matern(1.5, 3.0)?)?.with_std(2.0)?;
//! let stations = grid.interpolation(&[[3.2, 4.1], [10.0, 20.7]])?;
//! let problem = Problem::new(stations, Noise::std(0.1)?, Prior::covariance(covariance)?)?;
//! let field = problem.solve(&[1.0, -1.0])?.into_u();
//! assert!(f64::abs(field[6 * 60 + 8] - 1.0) < 0.05);
//! # Ok::<(), weightspace::Error>(())
//! ```

mod circulant;
mod convolution;
mod correlation;
mod grid;
mod scattered;
mod stationary;
mod stencils;

pub use convolution::Convolution;
pub use correlation::Correlation;
pub use grid::Grid;
pub use scattered::on_sphere;
pub use stationary::{Stationary, StationaryFactor};
