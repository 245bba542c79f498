//! Saving iterations: which preconditioner to build, and when.
//!
//! A solve begins plain. After 1, 2, 4, … iterations it foretells how many remain, and a
//! preconditioner is built once that would clearly cost less. The problem keeps it for later solves.

mod built;
pub(crate) mod costs;
mod gram;
mod hessian;
mod sparse_gram;
mod store;

use std::cell::OnceCell;
use std::sync::{Arc, PoisonError};

use built::{Built, Inverse};
pub(crate) use costs::Costs;
pub(crate) use gram::Gram;
pub(crate) use hessian::Hessian;
pub(crate) use store::Preconditioners;

use super::job::Job;
use super::{Acceleration, Form, Preconditioning};
use crate::Result;
use crate::error::{ensure, fail};
use crate::gaussian::BoxedOperator;
use crate::krylov::{Accelerator, BasisLimits, Outlook, Preconditioner, System};
use crate::operator::kernel::is_dense;
use crate::operator::lockstep::{Operand, Queue};
use crate::operator::{ByProducts, LinearOperator, Shape};
use crate::vector::{Pool, Vector, convert};

/// The relative error at which a Gram matrix still serves as a preconditioner.
const GRAM_TOLERANCE: f64 = 1e-3;
/// A preconditioner must promise to be this many times quicker,
const MARGIN: f64 = 1.4;
/// and the iterations so far must be this share of its cost, so that the forecast is worth something.
const PATIENCE: f64 = 1.0 / 16.0;
/// A solve that costs this many iterations with a Gram matrix gets one without a forecast. Twice as
/// many, if it has paid for forming GA already.
const AT_ONCE_UP_TO: f64 = 7.0;
/// The diagonal takes up to two iterations to make and to judge, so this many must remain.
const DIAGONAL_FROM: f64 = 16.0;

/// How a solve may keep a basis, if its products take `work` and its vectors have `len` entries in all.
pub(super) fn basis_limits<V: Vector + ?Sized>(
    job: &Job<'_, '_, V>,
    budget: f64,
    work: f64,
    len: usize,
) -> BasisLimits {
    let (width, bytes) = (job.plan.width as f64, budget / job.plan.width as f64);
    match job.choices.acceleration {
        Acceleration::None => BasisLimits::default(),
        Acceleration::Reorthogonalised => BasisLimits { bytes: bytes as usize, iteration_work: f64::INFINITY },
        // Solves that run together pay less for the operator, and the same for a basis.
        _ => {
            BasisLimits { bytes: (bytes / 2.0) as usize, iteration_work: costs::of_iteration(work, len) / width.sqrt() }
        }
    }
}

/// The acceleration of one solve.
pub(super) struct Strategy<'a, V: Vector + ?Sized> {
    hessian: Hessian<'a, V>,
    /// The problem's store, unless this solve's weights are its own.
    shared: Option<&'a Preconditioners>,
    own: Preconditioners,
    queue: Option<&'a Queue<V>>,
    basis: BasisLimits,
    /// The bytes that a preconditioner may take.
    room: f64,
    /// How many solves gain by what this one builds.
    solves: f64,
    automatic: bool,
    given: Option<BoxedOperator<'a, V>>,
    inverse: OnceCell<Inverse<'a, V>>,
}

impl<'a, V: Vector + ?Sized> Strategy<'a, V> {
    pub fn new(job: &'a Job<'_, '_, V>, form: Form, mut hessian: Hessian<'a, V>, has_bound: bool) -> Result<Self> {
        hessian.tally = Some(&job.forward.products);
        let (choices, mapping, width) = (&job.choices, hessian.mapping, job.plan.width as f64);
        let serves = form == Form::WeightSpace && has_bound && job.problem.like.as_host().is_some();
        let given = choices.preconditioner.as_ref().map(|given| -> Result<BoxedOperator<'a, V>> {
            let Shape { rows, cols } = given.shape;
            ensure!(rows == cols, Shape, "the preconditioner is {}, but must be square", given.shape);
            let product = |x: &V, y: &mut V| {
                let image = (given.product)(&convert(&x.to_host()?)).map_err(|error| error.at("the preconditioner"))?;
                x.upload(convert(&image)).map(|image| y.axpby(1.0, &image, 0.0))
            };
            Ok(Box::new(ByProducts { len: rows, product }))
        });
        let shape = mapping.local.shape();
        let mut strategy = Self {
            hessian,
            shared: job.complete.then_some(&job.problem.setup.preconditioners),
            own: Preconditioners::default(),
            queue: job.queue(&mapping.queues.preconditioner).filter(|_| job.complete),
            basis: basis_limits(
                job,
                mapping.budget,
                mapping.work,
                job.problem.spaces.observations.max((shape.rows + shape.cols) as f64)? as usize,
            ),
            room: mapping.budget / if job.complete { 1.0 } else { width },
            solves: if job.complete { job.plan.solves as f64 / width.sqrt() } else { 1.0 },
            automatic: serves
                && given.is_none()
                && choices.acceleration == Acceleration::Automatic
                && choices.trace.is_none(),
            given: given.transpose()?,
            inverse: OnceCell::new(),
        };
        strategy.automatic &= strategy.room > 0.0;
        if let named @ (Acceleration::Diagonal | Acceleration::Gram | Acceleration::Nystrom(_)) = choices.acceleration {
            if !serves || strategy.given.is_some() {
                choices.ensure_no_preconditioner(form)?;
            }
            strategy.adopt(strategy.named(named)?);
            strategy.queue = None;
        }
        Ok(strategy)
    }

    pub fn equip<'s>(&'s self, system: &mut System<'s, V>) {
        system.basis = self.basis;
        system.preconditioner = self.given.as_deref().map(Preconditioner::given).or(self.adopted());
        system.accelerator = self.automatic.then_some(self);
    }

    /// The preconditioner that the solve has had.
    pub fn preconditioning(&self) -> Preconditioning {
        match self.inverse.get() {
            _ if self.given.is_some() => Preconditioning::Given,
            Some(inverse) => inverse.built.name(),
            None => Preconditioning::None,
        }
    }

    fn store(&self) -> &Preconditioners {
        self.shared.unwrap_or(&self.own)
    }

    fn adopt(&self, built: Arc<Built>) {
        self.inverse.get_or_init(|| Inverse { built, hessian: self.hessian, spares: Pool::default() });
    }

    fn adopted(&self) -> Option<Preconditioner<'_, V>> {
        self.inverse.get().map(|inverse| Preconditioner {
            inverse: Operand { queue: self.queue, ..Operand::alone(inverse) },
            relation: inverse.built.relation(),
            largest: inverse.built.largest(),
        })
    }

    /// Whether dense squares of the unknowns, and of the observations, can be built.
    fn squares_fit(&self) -> [bool; 2] {
        let (hessian, fits) = (&self.hessian, |order: usize| 8.0 * (order as f64).powi(2) <= self.room);
        [
            !hessian.mapping.space.is_split() && fits(hessian.order()),
            hessian.spaces.group.is_none() && fits(hessian.spaces.observations.total()),
        ]
    }

    /// The highest rank of a Nyström approximation that can be built.
    fn most_rank(&self) -> f64 {
        let order = self.hessian.order() as f64;
        if self.hessian.mapping.space.is_split() { 0.0 } else { (self.room / 32.0 / order).min(order) }
    }

    fn gram(&self) -> Result<Option<Built>> {
        Ok(self
            .store()
            .gram(&self.hessian, GRAM_TOLERANCE)?
            .filter(|gram| gram.error <= GRAM_TOLERANCE)
            .map(Built::Gram))
    }

    fn named(&self, kind: Acceleration) -> Result<Arc<Built>> {
        let (hessian, lock) = (&self.hessian, || self.store().named.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some((_, built)) = lock().clone().filter(|(built_as, _)| *built_as == kind) {
            return Ok(built);
        }
        let ([gram_fits, dual_fits], wide) =
            (self.squares_fit(), hessian.spaces.observations.total() < hessian.order());
        let built = match kind {
            Acceleration::Diagonal => Built::diagonal(hessian, true)?,
            Acceleration::Gram => match (wide && dual_fits).then(|| Built::dual(hessian)).transpose()?.flatten() {
                None if gram_fits => self.gram()?,
                dual => dual,
            },
            Acceleration::Nystrom(rank) if rank > 0 && rank.min(hessian.order()) as f64 <= self.most_rank() => {
                Built::nystrom(hessian, rank.min(hessian.order()))?
            }
            _ => None,
        };
        let Some(built) = built.map(Arc::new) else {
            fail!(
                Unsupported,
                "the {kind:?} preconditioner cannot be built: it needs more of the operators, more memory than the budget, \
                 or less ill-conditioning. Leave the acceleration to the library"
            );
        };
        *lock() = Some((kind, built.clone()));
        Ok(built)
    }

    /// A Gram matrix that costs no more than finding out whether it is needed.
    fn choose_at_once(&self) -> Result<Option<Built>> {
        let most = if self.hessian.mapping.is_formed { 2.0 * AT_ONCE_UP_TO } else { AT_ONCE_UP_TO };
        let hessian = &self.hessian;
        let least_order = hessian.order().min(hessian.spaces.observations.total());
        if least_order > 256 || hessian.mapping.space.is_split() || !hessian.spaces.everywhere(hessian.streams()?)? {
            return Ok(None);
        }
        self.choose_dense(&Costs::new(hessian)?, most)
    }

    /// What the dense factors would cost: that of the unknowns, and that of the observations.
    fn dense_costs(&self, costs: &Costs) -> [f64; 2] {
        let [gram_fits, dual_fits] = self.squares_fit().map(|fits| fits && !self.store().dense.is_spent());
        [if gram_fits { costs.gram() } else { f64::INFINITY }, if dual_fits { costs.dual() } else { f64::INFINITY }]
    }

    /// The cheaper of them, if it costs at most this many iterations.
    fn choose_dense(&self, costs: &Costs, most: f64) -> Result<Option<Built>> {
        match self.dense_costs(costs) {
            [gram, dual] if gram.min(dual) > most || !self.store().dense.spend() => Ok(None),
            [gram, dual] if dual < gram => Built::dual(&self.hessian),
            _ => self.gram(),
        }
    }

    fn choose(&self, outlook: &Outlook) -> Result<Option<Built>> {
        let (hessian, store) = (&self.hessian, self.store());
        let (costs, remaining) = (Costs::new(hessian)?, outlook.remaining.min(outlook.allowed));
        let affordable =
            (self.solves * remaining / MARGIN).min(self.solves * outlook.iterations / PATIENCE).min(outlook.allowed);
        let [gram, dual] = self.dense_costs(&costs);

        let stored = &hessian.mapping.parts.0;
        if let Some(entries) = stored.entries().filter(|_| !is_dense(stored) && hessian.spaces.group.is_none())
            && costs.sparse_analysis(entries.stored())
                <= affordable.min(gram).min(costs.sparse_stake() * self.solves * remaining)
            && sparse_gram::BYTES_PER_ENTRY * entries.stored() as f64 <= self.room
            && remaining >= DIAGONAL_FROM
        {
            let most = (self.solves * remaining / MARGIN).min(outlook.allowed).min(gram);
            let mut analysed = store.analysed.lock().unwrap_or_else(PoisonError::into_inner);
            if store.sparse.spend() {
                *analysed = Built::analysed(hessian, 4.0 * most * costs.iteration, self.room)?;
            }
            let worthwhile = analysed.take_if(|(analysed, _)| costs.sparse_factoring(analysed.work()) <= most);
            // While it waits for other threads, this one may take up another solve of the same problem.
            drop(analysed);
            if let Some((analysed, largest)) = worthwhile
                && let Some(lower) = analysed.factor()
            {
                return Ok(Some(Built::Sparse(Box::new(lower), largest)));
            }
        }
        let tall = hessian.spaces.observations.total() >= hessian.mapping.space.total();
        if tall
            && self.solves * remaining >= DIAGONAL_FROM
            && gram > DIAGONAL_FROM
            && store.diagonal.spend()
            && let Some(diagonal) = Built::diagonal(hessian, false)?
        {
            return Ok(Some(diagonal));
        }
        let sketch = costs.nystrom(outlook, self.most_rank()).filter(|_| !store.sketch.is_spent());
        match sketch {
            // The decay is not known until the first eigenvalues are behind.
            Some((rank, total))
                if outlook.iterations >= 8.0
                    && total < gram.min(dual).min(remaining).min(self.solves * outlook.iterations / PATIENCE) =>
            {
                store.sketch.spend();
                Built::nystrom(hessian, rank)
            }
            _ => self.choose_dense(&costs, affordable),
        }
    }
}

impl<V: Vector + ?Sized> Accelerator<V> for Strategy<'_, V> {
    fn preconditioner(&self, outlook: Option<&Outlook>) -> Result<Option<Preconditioner<'_, V>>> {
        let chosen = &self.store().chosen;
        if chosen.get().is_none()
            && let Some(built) = outlook.map_or_else(|| self.choose_at_once(), |outlook| self.choose(outlook))?
        {
            chosen.get_or_init(|| Arc::new(built));
        }
        chosen.get().inspect(|&built| self.adopt(built.clone()));
        Ok(self.adopted())
    }
}
