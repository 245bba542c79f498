//! Every tuned cost, and every size at which one method takes over from another.
//!
//! None of these figures decides whether an answer is right: they choose among ways to the same one.
//! The unit of work is one entry of a dense matrix, read from memory. The model uses sizes and never
//! a clock, so that every run makes the same choice.

// Products and factorisations.

/// Multiply-adds of a dense matrix product that take as long as reading one entry.
const DENSE_SPEED: f64 = 12.0;
/// What one of many vectors costs in a sparse block product, beside one alone.
const SPARSE_BLOCK_SHARE: f64 = 0.6;
/// A dense matrix of this many entries stays in the last-level cache.
const CACHED_UP_TO: f64 = 4e6;
/// The calls and scalars of an iteration.
const OVERHEAD: f64 = 2000.0;
/// One product of two entries, in forming a sparse H. It covers their ordering too.
pub const SPARSE_PAIR: f64 = 40.0;
/// While a sparse H is formed, each entry of B is held by rows and by columns.
pub const SPARSE_BYTES_PER_ENTRY: f64 = 32.0;
/// G·A is worth forming while G has at most this many entries for each row of A.
pub const PRODUCT_FORMED_UP_TO: usize = 4;
/// Reading only the observed rows of A pays while it has this many rows for each entry of G.
pub const ROWS_SKIPPED_FROM: usize = 8;

// Solves that run together.

pub const WIDEST_BATCH: usize = 64;
/// Their vectors may take this many default budgets: the results are about as large.
pub const BATCH_BUDGETS: f64 = 8.0;

// Reorthogonalisation.

/// The share of an iteration's cost that a basis may always add. Its average is half of that.
pub const BASIS_FREE_SHARE: f64 = 0.2;
/// The further share for each e-folding by which the spectrum's unfound part is below its top.
pub const BASIS_SHARE_PER_DECAY: f64 = 0.3;
/// Writing a vector to fresh memory takes as long as reading this many.
pub const BASIS_WRITING: usize = 12;

// Preconditioners.

/// A preconditioner must promise to be this many times quicker,
pub const MARGIN: f64 = 1.4;
/// and the iterations so far must be this share of its cost, so that the forecast is worth something.
pub const PATIENCE: f64 = 1.0 / 16.0;
/// A solve that costs this many iterations with a dense factor gets one without a forecast. Twice as
/// many, if it has paid for forming GA already.
pub const AT_ONCE_UP_TO: f64 = 7.0;
/// No factor of a higher order is that cheap.
pub const AT_ONCE_ORDER: usize = 256;
/// Making and judging a diagonal or an ordering takes up to two iterations, so this many must remain.
pub const TRIAL_FROM: f64 = 16.0;
/// Scaling pays if the diagonal of H varies by this factor,
pub const LEAST_SPREAD: f64 = 8.0;
/// and leaves eigenvalues whose mean squared distance from 1 is at most this.
pub const MOST_SCATTER: f64 = 0.6;

/// Each observation is conditioned on this many others,
pub const VECCHIA_NEIGHBOURS: usize = 24;
/// which takes these bytes.
pub const VECCHIA_BYTES: f64 = 16.0 * (VECCHIA_NEIGHBOURS + 8) as f64;
/// Rows with more entries than this, on average, are no readings at points.
pub const VECCHIA_ROW: usize = 8;
/// Where the factor serves, a solve takes a fifth of these.
pub const VECCHIA_MOST_ITERATIONS: usize = 200;

// Factorisations in place of iterations.

/// A factorisation is cheap if it costs no more than this many iterations,
pub const CHEAP_ITERATIONS: f64 = 256.0;
/// or, for stored matrices, no more than this work, which takes about a second.
pub const CHEAP_WORK: f64 = 3e9;
/// Unless the user has set a budget, it may take this memory, as it alone gives a bound.
pub const CHEAP_BYTES: f64 = 1024.0 * 1024.0 * 1024.0;
/// Iterations that will end with a bound are given this many before a factorisation is weighed.
pub const BOUNDED_PATIENCE: f64 = 2048.0;
/// What a factorisation may take where the alternative is no answer: some minutes, and this memory.
pub const LAST_RESORT_WORK: f64 = 1e12;
pub const LAST_RESORT_BYTES: f64 = 4.0 * 1024.0 * 1024.0 * 1024.0;
/// With more unknowns than this, and under half as many observations, the wide form is factored.
pub const WIDE_FROM: f64 = 512.0;
/// The most entries of [G; I] and [A; I] for which an elimination forms the two apart.
pub const GRADED_UP_TO: f64 = 4e6;
/// Up to this work in a product, double-double arithmetic costs too little to try without it.
pub const DOUBLE_DOUBLE_UP_TO: f64 = 1e5;

/// The posterior. These also decide whether a figure is exact or sampled.
pub mod posterior {
    /// The most weights or observations for which diagonals are exact.
    pub const EXACT: usize = 4096;
    /// The most unknowns for which a covariance is factored although the observations' side would serve.
    pub const ROOT: usize = 2048;
    /// The most correlated observations whose determinant comes from a dense factor.
    pub const DETERMINANT: usize = 2048;
    /// The most weights or observations for which the evidence comes from eigenvalues.
    pub const EIGENVALUES: usize = 1024;
    /// The largest order that is factored without first trying whether products would serve.
    pub const FACTORED_AT_ONCE: usize = 512;
    /// The most observations for which a trace by solves is summed in full.
    pub const SUMMED: usize = 200;
    /// The most combinations of observations in the low-rank part of a sampled figure.
    pub const LOW_RANK: usize = 256;
    /// The multiply-adds that may go to finding the prior's variances by products with unit vectors.
    pub const MOST_PROBING: f64 = 3e10;
    /// The multiply-adds that one pass over the cells whose variances cancel may take.
    pub const MOST_RECOMPUTING: f64 = 3e11;
}

/// The cost of an iteration whose products cost `work`, on vectors of `len` in all.
pub fn of_iteration(work: f64, len: usize) -> f64 {
    work + 3.0 * len as f64 + OVERHEAD
}

/// The cost of so many multiply-adds in dense matrix products.
pub fn of_multiply_adds(count: f64) -> f64 {
    count / DENSE_SPEED
}

/// Pivoting leaves half of the work outside matrix products.
pub fn of_pivoted_cholesky(order: f64) -> f64 {
    of_multiply_adds(order.powi(3))
}

/// A sparse factorisation runs at half the speed of a dense product.
pub fn of_sparse_factor(multiply_adds: f64) -> f64 {
    of_multiply_adds(2.0 * multiply_adds)
}

/// Each step reads and writes what is left of the matrix and of its magnitudes.
pub fn of_elimination(rows: usize, cols: usize) -> f64 {
    rows as f64 * cols as f64 * rows.min(cols) as f64
}

/// Vecchia's factor for so many `rows` with these `entries` in all, and a solve with it, in iterations.
pub fn of_vecchia(rows: usize, entries: usize, iteration: f64) -> f64 {
    let pairs = (VECCHIA_NEIGHBOURS as f64 * entries as f64 / rows.max(1) as f64).powi(2) / 2.0;
    rows as f64 * (8.0 * pairs + 20_000.0) / iteration + 40.0
}

/// One of many products with H, in iterations. An `iteration` spends `reading` on a dense matrix with
/// `entries` entries, which a block of vectors shares.
pub fn of_block_column(iteration: f64, reading: f64, entries: f64, is_sparse: bool) -> f64 {
    let share = if is_sparse { SPARSE_BLOCK_SHARE } else { 1.0 };
    (of_multiply_adds(2.0 * entries) + share * (iteration - reading).max(0.0)) / iteration
}

/// A Gram matrix of this `order`, in iterations, from one pass over a dense matrix with so many `entries`.
pub fn of_streamed_gram(iteration: f64, entries: f64, order: f64) -> f64 {
    // A symmetric product takes half the work. It weighs more beside iterations that read from cache.
    let half = if iteration < CACHED_UP_TO { 0.6 } else { 0.4 };
    1.0 + of_multiply_adds(entries * half * order) / iteration
}

/// What each preconditioner of one H = I + BᵀB would cost, in iterations, with the few that are left afterwards.
pub struct Costs {
    pub iteration: f64,
    /// The shape of B.
    pub rows: f64,
    pub order: f64,
    /// One of many products with H.
    pub per_column: f64,
    /// Forming H.
    pub forming: f64,
    /// Forming its counterpart in observation space, if one pass over B can.
    pub streaming_dual: Option<f64>,
}

impl Costs {
    fn factoring(&self, order: f64) -> f64 {
        (of_multiply_adds(order.powi(3) / 3.0) + 16.0 * order * order) / self.iteration
    }

    pub fn gram(&self) -> f64 {
        self.forming + self.factoring(self.order) + 3.0
    }

    pub fn dual(&self) -> f64 {
        self.streaming_dual
            .unwrap_or(1.5 * self.rows * self.per_column)
            + self.factoring(self.rows)
            + 5.0
    }

    /// Forming and ordering a sparse H, if the rows of B are equally long.
    pub fn sparse_analysis(&self, entries: usize) -> f64 {
        let ordering = 250.0 * self.order * (self.order.log2() - 7.0).max(1.0);
        (SPARSE_PAIR * (entries as f64).powi(2) / self.rows / 2.0
            + 60.0 * entries as f64
            + ordering)
            / self.iteration
    }

    /// The share of the remaining iterations to stake on that. A large factor may prove too full to use.
    pub fn sparse_stake(&self) -> f64 {
        if self.order > 1000.0 { 0.15 } else { 1.0 }
    }

    pub fn sparse_factoring(&self, multiply_adds: f64) -> f64 {
        of_sparse_factor(multiply_adds) / self.iteration + 3.0
    }

    /// A Nyström approximation of this `rank`, and so many `iterations` with it.
    pub fn nystrom(&self, rank: f64, iterations: f64) -> f64 {
        let building = rank * self.per_column
            + of_multiply_adds(8.0 * self.order * rank * rank) / self.iteration;
        building + (iterations + 3.0) * (1.0 + 2.0 * self.order * rank / self.iteration)
    }
}
