//! Lets many solves share each pass over an operator, with each solver still written for one.
//!
//! The solvers are `async`, but there is no runtime and no thread. A solve that needs a product
//! leaves its vectors in the operator's [`Queue`] and gives way. When every solve has had its turn,
//! the first to come back serves all that wait with one block product. A solve that runs alone has
//! no queue, and never gives way.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::mem::{discriminant, replace};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::copy::copy_borrowing;
use crate::operator::{Fused, LinearOperator};
use crate::vector::{Pool, Vector};
use crate::{ErrorKind, Result};

/// Runs one solve.
pub(crate) fn run_alone<R>(task: impl Future<Output = R>) -> R {
    let mut task = pin!(task);
    loop {
        if let Poll::Ready(result) = task.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return result;
        }
    }
}

/// Runs solves in turns, up to `width` at a time, and gives their results in order.
pub(crate) fn run_together<R>(
    mut tasks: impl Iterator<Item = impl Future<Output = R>>,
    width: usize,
) -> Vec<R> {
    let mut results = Vec::new();
    // A whole group starts together, so that its solves ask for the same products at the same time.
    loop {
        let mut group: Vec<_> = tasks
            .by_ref()
            .take(width.max(1))
            .map(|task| (Box::pin(task), None))
            .collect();
        if group.is_empty() {
            return results;
        }
        while group.iter().any(|(_, result)| result.is_none()) {
            for (task, result) in group.iter_mut().filter(|(_, result)| result.is_none()) {
                if let Poll::Ready(ready) =
                    task.as_mut().poll(&mut Context::from_waker(Waker::noop()))
                {
                    *result = Some(ready);
                }
            }
        }
        results.extend(group.into_iter().filter_map(|(_, result)| result));
    }
}

pub(super) async fn give_way() {
    let mut given = false;
    poll_fn(|_| {
        if replace(&mut given, true) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
}

enum Product<V: Vector + ?Sized> {
    Forward,
    Transposed,
    Fused {
        alpha: f64,
        u: V::Owned,
        weights: Option<V::Owned>,
        scratch: V::Owned,
    },
}

struct Request<V: Vector + ?Sized> {
    ticket: usize,
    product: Product<V>,
    input: V::Owned,
    output: V::Owned,
    result: Option<Result>,
}

impl<V: Vector + ?Sized> Request<V> {
    /// The vector that serving this request both reads and overwrites, if there is one.
    fn old_u(&mut self) -> Option<&mut V::Owned> {
        match &mut self.product {
            Product::Fused { alpha, u, .. } if *alpha != 0.0 => Some(u),
            _ => None,
        }
    }
}

/// The products that solves are waiting for, from one operator.
pub(crate) struct Queue<V: Vector + ?Sized> {
    requests: RefCell<Vec<Request<V>>>,
    tickets: Cell<usize>,
    spares: Pool<V>,
    involves_user: OnceCell<bool>,
}

impl<V: Vector + ?Sized> Default for Queue<V> {
    fn default() -> Self {
        Self {
            requests: RefCell::default(),
            tickets: Cell::new(0),
            spares: Pool::default(),
            involves_user: OnceCell::new(),
        }
    }
}

impl<V: Vector + ?Sized> Queue<V> {
    fn copy(&self, x: &V) -> Result<V::Owned> {
        let mut copy = self.spares.take(x, x.len())?;
        copy.axpby(1.0, x, 0.0);
        Ok(copy)
    }

    /// Waits for the product, and hands back what was lent for it.
    async fn ask(
        &self,
        operator: &dyn LinearOperator<V>,
        product: Product<V>,
        x: &V,
        y: &mut V,
    ) -> Result<Product<V>> {
        let ticket = self.tickets.replace(self.tickets.get() + 1);
        let input = self.copy(x)?;
        let output = self.spares.take(x, y.len())?;
        self.requests.borrow_mut().push(Request {
            ticket,
            product,
            input,
            output,
            result: None,
        });
        give_way().await;

        let mut requests = self.requests.borrow_mut();
        let mine = requests.partition_point(|request| request.ticket < ticket);
        if requests[mine].result.is_none() {
            let kind = discriminant(&requests[mine].product);
            let waits = |request: &&mut Request<V>| {
                request.result.is_none() && discriminant(&request.product) == kind
            };
            let mut batch: Vec<_> = requests.iter_mut().filter(waits).collect();
            // Only a fused step has to be copied before it can be repeated, which a stored matrix is spared.
            let is_fused = matches!(batch[0].product, Product::Fused { .. });
            let result = if !is_fused
                || *self
                    .involves_user
                    .get_or_init(|| operator.structure().involves_user())
            {
                self.serve_fallible(operator, &mut batch)
            } else {
                serve(operator, &mut batch)
            };
            batch
                .into_iter()
                .for_each(|request| _ = request.result.get_or_insert_with(|| result.clone()));
        }
        let Request {
            product,
            input,
            output,
            result,
            ..
        } = requests.remove(mine);
        y.axpby(1.0, &output, 0.0);
        [input, output]
            .into_iter()
            .for_each(|spare| self.spares.give_back(spare));
        result.unwrap_or(Ok(())).map(|()| product)
    }

    /// Serves an operator that can fail for one vector, which must not end the other solves.
    ///
    /// A request that is to blame gets its error and leaves the `batch`, and the rest is served
    /// again. If the error does not say whose it is, each is served alone.
    fn serve_fallible(
        &self,
        operator: &dyn LinearOperator<V>,
        batch: &mut Vec<&mut Request<V>>,
    ) -> Result {
        while batch.len() > 1 {
            let old_us = batch
                .iter_mut()
                .filter_map(|request| request.old_u())
                .map(|u| self.copy(u));
            let old_us = old_us.collect::<Result<Vec<_>>>()?;
            let result = serve(operator, batch);
            for (u, old) in batch
                .iter_mut()
                .filter_map(|request| request.old_u())
                .zip(old_us)
            {
                self.spares.give_back(if result.is_err() {
                    replace(u, old)
                } else {
                    old
                });
            }
            let Err(error) = result else { return Ok(()) };
            if matches!(
                error.kind(),
                ErrorKind::Inconsistent | ErrorKind::WrongFusedStep
            ) {
                return Err(error);
            }
            let Some(index) = error.index_in_block(batch.len()) else {
                break;
            };
            batch.remove(index).result = Some(Err(error));
        }
        batch
            .iter_mut()
            .for_each(|request| request.result = Some(serve(operator, &mut [request])));
        Ok(())
    }
}

/// One block product for requests of one kind.
fn serve<V: Vector + ?Sized>(
    operator: &dyn LinearOperator<V>,
    batch: &mut [&mut Request<V>],
) -> Result {
    let mut inputs = Vec::new();
    let mut outputs = Vec::new();
    let mut steps = Vec::new();
    let mut transposed = false;
    for Request {
        product,
        input,
        output,
        ..
    } in batch.iter_mut().map(|request| &mut **request)
    {
        transposed = matches!(product, Product::Transposed);
        if let Product::Fused {
            alpha,
            u,
            weights,
            scratch,
        } = product
        {
            steps.push(Fused {
                v: &**input,
                alpha: *alpha,
                u: &mut **u,
                weights: weights.as_deref(),
                z: &mut **output,
                scratch: &mut **scratch,
            });
        } else {
            inputs.push(&**input);
            outputs.push(&mut **output);
        }
    }
    match &mut steps[..] {
        [] if transposed => operator.apply_transpose_block(&inputs, &mut outputs),
        [] => operator.apply_block(&inputs, &mut outputs),
        [step] => operator.apply_fused(step.again()),
        steps => operator.apply_fused_block(steps),
    }
}

/// An operator as one solve sees it.
pub(crate) struct Operand<'a, V: Vector + ?Sized> {
    pub operator: &'a dyn LinearOperator<V>,
    /// Shared by the solves that run together.
    pub queue: Option<&'a Queue<V>>,
    /// Counts this solve's products.
    pub tally: Option<&'a Cell<usize>>,
}

impl<'a, V: Vector + ?Sized> Operand<'a, V> {
    pub fn alone(operator: &'a dyn LinearOperator<V>) -> Self {
        Self {
            operator,
            queue: None,
            tally: None,
        }
    }

    fn count(&self, products: usize) {
        self.tally
            .inspect(|tally| tally.set(tally.get() + products));
    }

    pub async fn apply(&self, x: &V, y: &mut V) -> Result {
        self.count(1);
        match self.queue {
            None => self.operator.apply(x, y),
            Some(queue) => queue
                .ask(self.operator, Product::Forward, x, y)
                .await
                .map(drop),
        }
    }

    pub async fn apply_transpose(&self, y: &V, x: &mut V) -> Result {
        self.count(1);
        match self.queue {
            None => self.operator.apply_transpose(y, x),
            Some(queue) => queue
                .ask(self.operator, Product::Transposed, y, x)
                .await
                .map(drop),
        }
    }

    /// [`LinearOperator::apply_fused`]. The long vectors are lent to the queue, and lost on an error.
    pub async fn apply_fused(
        &self,
        v: &V,
        alpha: f64,
        u: &mut V::Owned,
        scratch: &mut V::Owned,
        weights: Option<&V>,
        z: &mut V,
    ) -> Result {
        self.count(2);
        let Some(queue) = self.queue else {
            return self.operator.apply_fused(Fused {
                v,
                alpha,
                u: &mut **u,
                weights,
                z,
                scratch: &mut **scratch,
            });
        };
        let weights = weights.map(|weights| queue.copy(weights)).transpose()?;
        let lent = Product::Fused {
            alpha,
            u: replace(u, v.zeros_like(0)?),
            weights,
            scratch: replace(scratch, v.zeros_like(0)?),
        };
        if let Product::Fused {
            u: new_u,
            weights,
            scratch: old_scratch,
            ..
        } = queue.ask(self.operator, lent, v, z).await?
        {
            *u = new_u;
            *scratch = old_scratch;
            weights
                .into_iter()
                .for_each(|spare| queue.spares.give_back(spare));
        }
        Ok(())
    }
}

copy_borrowing!(Operand);
