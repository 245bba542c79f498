//! How one solve saves iterations: its basis, and which preconditioner it has when.
//!
//! A solve begins plain. At each checkpoint it has a forecast of how many iterations remain, and a
//! preconditioner is built once that would clearly cost less. The problem keeps it for later solves.

use std::cell::OnceCell;
use std::sync::Arc;

use super::interface::{Preconditioner, Stakes};
use super::{Acceleration, Given, Hessian, Preconditioning, Store};
use crate::Result;
use crate::costs::{self, AT_ONCE_ORDER, AT_ONCE_UP_TO};
use crate::error::fail;
use crate::formulation::Posed;
use crate::gaussian::BoxedOperator;
use crate::krylov::batch::{Operand, Queue};
use crate::krylov::{self, BasisLimits, Forecast, System};
use crate::operator::{LinearOperator, Shape, Structure};
use crate::vector::Vector;

/// What the user has asked for, and what the solve runs beside.
pub(crate) struct Setting<'a, V: Vector + ?Sized> {
    pub acceleration: Acceleration,
    pub given: Option<&'a Given<'a>>,
    /// What the problem has built for this H. Absent if the library builds nothing for this system.
    pub store: Option<&'a Store<V>>,
    /// The solves of this call, and how many of them run together.
    pub solves: usize,
    pub width: usize,
}

pub(crate) struct Strategy<'a, V: Vector + ?Sized> {
    hessian: Hessian<'a, V>,
    /// The problem's store, unless this solve's weights are its own.
    shared: Option<&'a Store<V>>,
    own: Store<V>,
    queue: Option<&'a Queue<V>>,
    basis: BasisLimits,
    /// The bytes that a preconditioner may take.
    room: f64,
    /// How many solves gain by what this one builds.
    solves: f64,
    is_automatic: bool,
    given: Option<BoxedOperator<'a, V>>,
    adopted: OnceCell<Inverse<'a, V>>,
}

impl<'a, V: Vector + ?Sized> Strategy<'a, V> {
    /// Builds a preconditioner that was asked for, or that costs no more than a forecast would. Collective.
    pub fn new(posed: Posed<'a, V>, setting: Setting<'a, V>) -> Result<Self> {
        let Setting {
            acceleration,
            given,
            store,
            solves,
            width,
        } = setting;
        let is_shared = posed.data.is_complete;
        let operators = posed.operators;
        let room = operators.budget / if is_shared { 1.0 } else { width as f64 };
        let is_automatic = store.is_some()
            && given.is_none()
            && acceleration == Acceleration::Automatic
            && room > 0.0;
        let strategy = Self {
            hessian: Hessian::of(posed),
            shared: store.filter(|_| is_shared),
            own: Store::default(),
            queue: posed
                .queue(&operators.queues.preconditioner)
                .filter(|_| is_shared && is_automatic),
            basis: basis_limits(posed, acceleration, width as f64)?,
            room,
            solves: if is_shared {
                solves as f64 / (width as f64).sqrt()
            } else {
                1.0
            },
            is_automatic,
            given: given.map(Given::operator).transpose()?,
            adopted: OnceCell::new(),
        };
        if acceleration.names_a_preconditioner() {
            let Some(named) = strategy
                .store()
                .named(acceleration, &strategy.hessian, room)?
            else {
                fail!(
                    Unsupported,
                    "the {acceleration:?} preconditioner cannot be built: it needs more of the operators, more memory than \
                     the budget, or less ill-conditioning. Leave the acceleration to the library"
                );
            };
            strategy.adopt(Some(named));
        } else if is_automatic && !strategy.adopt(strategy.store().chosen()) {
            strategy.choose_at_once()?;
        }
        Ok(strategy)
    }

    /// Gives `system` its basis and its preconditioner, as they are now.
    pub fn equip<'s>(&'s self, system: &mut System<'s, V>) {
        let adopted = self.adopted.get().map(|inverse| krylov::Preconditioner {
            inverse: Operand {
                queue: self.queue,
                ..Operand::alone(inverse)
            },
            relation: inverse.preconditioner.relation(),
            largest: inverse.preconditioner.norm(),
        });
        system.acceleration.basis = self.basis;
        system.acceleration.preconditioner = self
            .given
            .as_deref()
            .map(krylov::Preconditioner::given)
            .or(adopted);
        system.acceleration.wants_forecasts = self.is_automatic;
    }

    /// Returns whether there is now a preconditioner to start again with. Collective.
    pub fn weigh(&self, forecast: Forecast) -> Result<bool> {
        if self.adopt(self.store().chosen()) {
            return Ok(true);
        }
        let stakes = Stakes {
            forecast,
            solves: self.solves,
        };
        let affordable = stakes.worthwhile().min(stakes.trusted());
        Ok(self.adopt(
            self.store()
                .choose(&self.hessian, self.room, affordable, Some(stakes))?,
        ))
    }

    /// The preconditioner that the solve has had.
    pub fn preconditioning(&self) -> Preconditioning {
        match self.adopted.get() {
            _ if self.given.is_some() => Preconditioning::Given,
            Some(inverse) => inverse.preconditioner.name(),
            None => Preconditioning::None,
        }
    }

    fn choose_at_once(&self) -> Result {
        let hessian = &self.hessian;
        let is_small = hessian.order().min(hessian.spaces.observations.total()) <= AT_ONCE_ORDER;
        if is_small
            && !hessian.operators.space.is_split()
            && hessian.spaces.everywhere(hessian.streamed().is_some())?
        {
            let affordable = if hessian.operators.is_formed {
                2.0 * AT_ONCE_UP_TO
            } else {
                AT_ONCE_UP_TO
            };
            self.adopt(self.store().choose(hessian, self.room, affordable, None)?);
        }
        Ok(())
    }

    fn store(&self) -> &Store<V> {
        self.shared.unwrap_or(&self.own)
    }

    /// Returns whether there was one.
    fn adopt(&self, preconditioner: Option<Arc<dyn Preconditioner<V>>>) -> bool {
        let Some(preconditioner) = preconditioner else {
            return false;
        };
        self.adopted.get_or_init(|| Inverse {
            preconditioner,
            hessian: self.hessian,
        });
        true
    }
}

/// How a solve may keep a basis, if `width` solves run together.
fn basis_limits<V: Vector + ?Sized>(
    posed: Posed<'_, V>,
    acceleration: Acceleration,
    width: f64,
) -> Result<BasisLimits> {
    let shape = posed.operators.local.shape();
    let len = posed
        .data
        .model
        .spaces
        .observations
        .max((shape.rows + shape.cols) as f64)? as usize;
    let bytes = posed.operators.budget / width;
    Ok(match acceleration {
        Acceleration::None => BasisLimits::default(),
        Acceleration::Reorthogonalised => BasisLimits {
            bytes: bytes as usize,
            iteration_work: f64::INFINITY,
        },
        // Solves that run together pay less for the operator, and the same for a basis.
        _ => BasisLimits {
            bytes: (bytes / 2.0) as usize,
            iteration_work: costs::of_iteration(posed.operators.work, len) / width.sqrt(),
        },
    })
}

/// P⁻¹ as an operator.
struct Inverse<'a, V: Vector + ?Sized> {
    preconditioner: Arc<dyn Preconditioner<V>>,
    hessian: Hessian<'a, V>,
}

impl<V: Vector + ?Sized> LinearOperator<V> for Inverse<'_, V> {
    fn shape(&self) -> Shape {
        Shape::new(self.hessian.order(), self.hessian.order())
    }

    fn apply(&self, x: &V, y: &mut V) -> Result {
        self.apply_block(&[x], &mut [y])
    }

    fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.apply(y, x)
    }

    fn apply_block(&self, xs: &[&V], ys: &mut [&mut V]) -> Result {
        self.preconditioner.solve(&self.hessian, xs, ys)
    }

    fn structure(&self) -> Structure<'_, V> {
        Structure::Library
    }
}
