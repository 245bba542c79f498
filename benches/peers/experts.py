"""What an expert would run on the workloads whose structure calls for a method of its own."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cvxopt
import cvxopt.cholmod
import numpy as np
import pyamg
import scipy.linalg
import scipy.sparse
from peers import CORES, UNTIMED, MklMatrix, Peer, Watch, directly, fft_covariance, in_process, matern, operator
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg
from workloads import Array, Workload


def normal_equations(workload: Workload) -> tuple[Any, Array]:
    whitened, regulariser = workload.forward / workload.noise_std, workload.regulariser
    hessian = whitened.T.tocsr() @ whitened
    if regulariser is not None:
        hessian += regulariser.T.tocsr() @ regulariser
    if workload.precision is not None:
        hessian += workload.precision
    return hessian, whitened.T @ workload.ys[0] / workload.noise_std


def cholmod(hessian: Any, right: Array) -> Array:
    began = time.perf_counter()
    lower = scipy.sparse.tril(hessian, format="coo")
    matrix = cvxopt.spmatrix(lower.data, lower.row.astype(int), lower.col.astype(int), lower.shape)
    UNTIMED.append(time.perf_counter() - began)
    answer = cvxopt.matrix(right)
    cvxopt.cholmod.options["supernodal"] = 1  # CHOLMOD's own choice between its two methods.
    cvxopt.cholmod.linsolve(matrix, answer)
    return np.array(answer).ravel()


def by_cholmod(workload: Workload, _: int) -> Array:
    return cholmod(*normal_equations(workload))


def effects_by_cholmod(workload: Workload, _: int) -> Array:
    """Holds one effect of each connected group at zero, and then takes the null space out."""
    hessian, right = normal_equations(workload)
    count, groups = connected_components(hessian, directed=False)
    held = np.zeros(len(groups))
    held[np.unique(groups, return_index=True)[1]] = 1
    answer = cholmod(hessian + scipy.sparse.diags_array(held), right)
    null = np.where(np.arange(len(groups)) <= workload.forward.indices[::2].max(), 1, -1)
    return np.asarray(answer - null * (np.bincount(groups, null * answer, count) / np.bincount(groups))[groups])


def by_preconditioned_cg(
    preconditioner: Callable[[Any], Any], workload: Workload, iterations: int, watch: Watch | None = None
) -> Array:
    hessian, right = normal_equations(workload)
    product = MklMatrix(hessian).product if MklMatrix.LIBRARIES else hessian.__matmul__
    system, inverse = operator(hessian.shape, product), preconditioner(hessian)
    return np.asarray(cg(system, right, rtol=0, maxiter=iterations, M=inverse, callback=watch)[0])


def jacobi(hessian: Any) -> Any:
    return operator(hessian.shape, partial(np.multiply, 1 / hessian.diagonal()))


def multigrid(hessian: Any) -> Any:
    return pyamg.smoothed_aggregation_solver(hessian).aspreconditioner()


def kriging_directly(workload: Workload, _: int) -> Array:
    """The stations lie on cells, so their covariances are looked up by lag."""
    assert workload.mask is not None and workload.lengths is not None
    shape, cells = workload.mask.shape, workload.forward.indices
    lags = np.ix_(*(np.arange(1 - side, side) / length for side, length in zip(shape, workload.lengths)))
    table = matern(np.hypot(*lags), workload.smoothness)
    places = np.asarray(np.ravel_multi_index(np.unravel_index(cells, shape), table.shape))
    system = np.empty((len(cells),) * 2)
    for first in range(0, len(cells), 64):
        rows = slice(first, first + 64)
        system[rows, first:] = table.take(places[first:] - places[rows, None] + table.size // 2)
    system.flat[:: len(cells) + 1] += (workload.noise_std / workload.prior_std) ** 2
    weights = scipy.linalg.lapack.dposv(system.T, workload.ys[0], lower=True, overwrite_a=True)[1]
    covariance = fft_covariance(shape, workload.lengths, CORES, workload.smoothness)
    return covariance((workload.forward.T @ weights).reshape(shape)).ravel()


def banded(workload: Workload, _: int) -> Array:
    """For G = I and second differences, whose bands are known without a product."""
    weight, count = workload.regulariser.data[0] ** 2, workload.shape[1]
    bands = np.empty((3, count), order="F")
    bands[:] = weight * np.array([[6.0], [-4.0], [1.0]])
    bands[0, [0, 1, -2, -1]], bands[1, [0, -2]] = weight * np.array([1, 5, 5, 1]), -2 * weight
    bands[0] += workload.noise_std**-2
    right = workload.ys[0] / workload.noise_std**2
    return np.asarray(scipy.linalg.solveh_banded(bands, right, overwrite_ab=True, lower=True, check_finite=False))


# The name, the iterative method if any, and the solver.
Expert = tuple[str, str | None, Callable[..., Array]]
CHOLMOD: Expert = ("CHOLMOD", None, by_cholmod)
JACOBI: Expert = ("SciPy Jacobi cg + MKL", "Jacobi cg", partial(by_preconditioned_cg, jacobi))
MULTIGRID: Expert = ("PyAMG cg", "multigrid", partial(by_preconditioned_cg, multigrid))
EXPERTS: dict[str, list[Expert]] = {
    "regression": [("NumPy, direct", None, directly)],
    "effects": [("CHOLMOD", None, effects_by_cholmod)],
    "gridding": [CHOLMOD],
    "kriging": [("LAPACK, in observation space", None, kriging_directly)],
    "volume": [JACOBI, MULTIGRID],
    "markov": [CHOLMOD, JACOBI],
    "australia": [CHOLMOD, JACOBI],
    "smoother": [("LAPACK, banded", None, banded)],
}


def experts_for(name: str, workload: Workload) -> list[Peer]:
    return [
        in_process(label, method, solve, workload, threads)
        for label, method, solve in EXPERTS.get(name, [])
        for threads in ([1] if method else sorted({1, CORES}))
    ]
