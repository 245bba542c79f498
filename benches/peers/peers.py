"""The peers. Each is timed from the inputs in memory to u − m, with its set-up."""

import ctypes
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, cg, lsqr, splu
from threadpoolctl import threadpool_limits
from workloads import Array, Workload

HOME = Path(os.environ["WEIGHTSPACE_PEERS"])
CORES = len(os.sched_getaffinity(0))

Product = Callable[[Array], Array]
Watch = Callable[[Array], None]
Products = Callable[[Workload], tuple[Product, Product]]


@dataclass
class Peer:
    """`run(iterations)` gives the seconds and the answer. A direct peer has no `method`."""

    name: str
    method: str | None
    run: Callable[[int], tuple[float, Array]]
    watched: Callable[[int, Watch], object] | None = None


def implicit(workload: Workload) -> tuple[Product, Product]:
    return workload.forward.__matmul__, workload.forward.T.__matmul__


def stored(workload: Workload) -> tuple[Product, Product]:
    return workload.forward.__matmul__, workload.forward.T.tocsr().__matmul__


def blur(workload: Workload) -> tuple[Product, Product]:
    library, side = ctypes.CDLL(str(HOME / "libblur.so")), round(workload.shape[0] ** 0.5)

    def product(x: Array) -> Array:
        y, began = np.empty_like(x), time.perf_counter()
        library.blur(ctypes.c_size_t(side), pointer(x), pointer(y))
        BLUR_SECONDS.append(time.perf_counter() - began)
        return y

    return product, product


BLUR_SECONDS: list[float] = []
# The seconds that a peer spent on what only its Python binding asks for.
UNTIMED: list[float] = []


def pointer(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class MklMatrix:
    """A CSR matrix in MKL's threaded sparse BLAS."""

    LIBRARIES = sorted(Path(sys.prefix).glob("lib/libmkl_rt.so*"))

    class Description(ctypes.Structure):
        _fields_ = [("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int)]

    def __init__(self, matrix: Any) -> None:
        self.mkl, self.matrix, self.handle = ctypes.CDLL(str(self.LIBRARIES[0])), matrix, ctypes.c_void_p()
        arrays = (matrix.indptr, matrix.indptr[1:], matrix.indices, matrix.data)
        self.mkl.mkl_sparse_d_create_csr(ctypes.byref(self.handle), 0, *matrix.shape, *map(pointer, arrays))

    def product(self, x: Array, transposed: bool = False) -> Array:
        y, general = np.empty(self.matrix.shape[transposed]), self.Description(20, 40, 50)
        one, zero = ctypes.c_double(1), ctypes.c_double(0)
        self.mkl.mkl_sparse_d_mv(10 + transposed, one, self.handle, general, pointer(x), zero, pointer(y))
        return y

    def __del__(self) -> None:
        self.mkl.mkl_sparse_destroy(self.handle)


def mkl_implicit(workload: Workload) -> tuple[Product, Product]:
    matrix = MklMatrix(workload.forward)
    return matrix.product, partial(matrix.product, transposed=True)


def mkl_stored(workload: Workload) -> tuple[Product, Product]:
    return MklMatrix(workload.forward).product, MklMatrix(workload.forward.T.tocsr()).product


def matern(distance: Array, smoothness: float) -> Array:
    """For a smoothness of 1/2 or 3/2."""
    scaled = np.sqrt(2 * smoothness) * distance
    return np.asarray((1 + scaled * (smoothness > 1)) * np.exp(-scaled))


def fft_covariance(shape: tuple[int, ...], lengths: Array, workers: int, smoothness: float = 0.5) -> Product:
    """The Matérn correlation on a grid, padded to twice its size."""
    padded = [scipy.fft.next_fast_len(2 * side - 2, real=True) for side in shape]
    lags = np.ix_(*(np.minimum(np.arange(m), m - np.arange(m)) / length for m, length in zip(padded, lengths)))
    spectrum = scipy.fft.rfftn(matern(np.sqrt(sum(lag**2 for lag in lags)), smoothness), workers=workers).real.copy()

    def product(x: Array) -> Array:
        transform = scipy.fft.rfftn(x, padded, workers=workers)
        transform *= spectrum
        result: Array = scipy.fft.irfftn(transform, padded, workers=workers, overwrite_x=True)
        return result[tuple(map(slice, shape))]

    return product


def operator(shape: tuple[int, int], forth: Product, back: Product | None = None) -> Any:
    return LinearOperator(shape, forth, back, dtype=float)


def by_lsqr(products: Products, workload: Workload, iterations: int, watch: Watch | None = None) -> Array:
    forth, back = products(workload)

    def watching(v: Array) -> Array:
        # SciPy's LSQR has no callback, so its iterate is read from its frame.
        frame = sys._getframe()
        while frame.f_code.co_name != "lsqr" and frame.f_back:
            frame = frame.f_back
        if watch and frame.f_locals["itn"] > 1:
            watch(frame.f_locals["x"])
        return forth(v)

    matrix, damp = operator(workload.shape, watching if watch else forth, back), workload.noise_std / workload.prior_std
    return np.stack([lsqr(matrix, y, damp, atol=0, btol=0, conlim=0, iter_lim=iterations)[0] for y in workload.ys])


def by_cg(products: Products, workload: Workload, iterations: int, watch: Watch | None = None) -> Array:
    (forth, back), shift = products(workload), (workload.noise_std / workload.prior_std) ** 2
    normal = operator((workload.shape[1],) * 2, lambda x: back(forth(x)) + shift * x)
    return np.stack([cg(normal, back(y), rtol=0, maxiter=iterations, callback=watch)[0] for y in workload.ys])


def column_squares(matrix: Any) -> Array:
    if not scipy.sparse.issparse(matrix):
        return np.asarray(np.einsum("ij,ij->j", matrix, matrix))
    squares = scipy.sparse.csr_array((matrix.data**2, matrix.indices, matrix.indptr), shape=matrix.shape)
    return np.asarray(squares.T @ np.ones(matrix.shape[0]))


def by_jacobi_cg(products: Products, workload: Workload, iterations: int, watch: Watch | None = None) -> Array:
    """CG on scaled columns, which has the iterates of LSQR on them, and fewer vectors."""
    (forth, back), shift = products(workload), (workload.noise_std / workload.prior_std) ** 2
    shape, inverse = (workload.shape[1],) * 2, 1 / (column_squares(workload.forward) + shift)
    normal = operator(shape, lambda x: back(forth(x)) + shift * x)
    jacobi = operator(shape, partial(np.multiply, inverse))
    return np.stack([cg(normal, back(y), rtol=0, maxiter=iterations, M=jacobi, callback=watch)[0] for y in workload.ys])


def field_by_cg(workers: int, workload: Workload, iterations: int, watch: Watch | None = None) -> Array:
    """In observation space, which needs no square root."""
    assert workload.mask is not None and workload.lengths is not None
    kept, (forth, back) = workload.mask == 1, stored(workload)
    on_grid, shift = (
        fft_covariance(kept.shape, workload.lengths, workers),
        (workload.noise_std / workload.prior_std) ** 2,
    )

    def answer(z: Array) -> Array:
        grid = np.zeros(kept.shape)
        grid[kept] = back(z)
        return np.asarray(on_grid(grid)[kept])

    system = operator((workload.shape[0],) * 2, lambda z: forth(answer(z)) + shift * z)
    # Each row of G is an average, so GCGᵀ has about an even diagonal already.
    callback = (lambda z: watch(answer(z))) if watch else None
    return answer(cg(system, workload.ys[0], rtol=0, maxiter=iterations, callback=callback)[0])


def directly(workload: Workload, _: int) -> Array:
    forward, shift = workload.forward, (workload.noise_std / workload.prior_std) ** 2
    wide = forward.shape[0] < forward.shape[1]
    gram = forward @ forward.T if wide else forward.T @ forward
    gram = gram.toarray() if scipy.sparse.issparse(gram) else gram
    gram.flat[:: len(gram) + 1] += shift
    right = workload.ys.T if wide else forward.T @ workload.ys.T
    solved = scipy.linalg.lapack.dposv(gram.T, right, lower=True, overwrite_a=True)[1]
    return np.asarray((forward.T @ solved if wide else solved).T)


def sparse_directly(workload: Workload, _: int) -> Array:
    forward, shift = workload.forward, (workload.noise_std / workload.prior_std) ** 2
    gram = (forward.T @ forward + shift * scipy.sparse.eye_array(forward.shape[1])).tocsc()
    factor = splu(gram, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return np.asarray(factor.solve(forward.T @ workload.ys.T).T)


def ensemble_factor(members: Array, workload: Workload) -> tuple[Array, Array, Array, Array]:
    """The mean, its prediction, the whitened GA, and the Cholesky factor. The members are columns."""
    mean = members @ np.full(members.shape[1], 1 / members.shape[1])
    predicted, observed = workload.forward @ mean, workload.forward @ members
    observed -= predicted[:, None]
    gram = observed.T @ observed / (workload.noise_std**2 * (members.shape[1] - 1))
    return mean, predicted, observed, np.linalg.cholesky(gram + np.eye(len(gram)))


def ensemble_directly(members: Array, workload: Workload, _: int) -> Array:
    mean, predicted, observed, lower = ensemble_factor(members, workload)
    pull = observed.T @ (workload.ys[0] - predicted) / (workload.noise_std**2 * (members.shape[1] - 1))
    weights = scipy.linalg.cho_solve((lower, True), pull)
    return np.asarray(members @ weights - mean * weights.sum())


def in_process(name: str, method: str | None, solve: Callable[..., Array], workload: Workload, threads: int) -> Peer:
    """`threads` is for OpenBLAS, whose pool fights with MKL's."""

    def run(iterations: int, *watch: Watch) -> tuple[float, Array]:
        with threadpool_limits({"libscipy_openblas": threads, "libopenblas": threads}):
            UNTIMED.clear()
            began = time.perf_counter()
            for _ in range(workload.repeats):
                answer = solve(workload, iterations, *watch)
            return time.perf_counter() - began - sum(UNTIMED), answer

    return Peer(name, method, run, run if method else None)


def run_program(command: list[str], folder: Path) -> tuple[dict[str, float], Array]:
    """A side that runs by itself prints its figures as JSON, and leaves its answer in the folder."""
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1]), np.load(folder / "answer.npy")


def external(name: str, method: str, command: list[str], folder: Path, vectors: int) -> Peer:
    """It solves for the first data vector, and its time is multiplied by the number of `vectors`."""

    def run(iterations: int) -> tuple[float, Array]:
        figures, answer = run_program([*command, str(iterations)], folder)
        return vectors * figures["seconds"], answer

    return Peer(name, method, run)


def peers_for(workload: Workload, folder: Path, ours: str) -> list[Peer]:
    thread_counts = sorted({1, CORES})
    if workload.members is not None:
        solve = partial(ensemble_directly, np.ascontiguousarray(workload.members.T))
        return [in_process("NumPy, forming GA", None, solve, workload, CORES)]
    if workload.mask is not None:
        return [in_process(f"SciPy cg, FFT on {n}", "cg", partial(field_by_cg, n), workload, 1) for n in thread_counts]

    sparse, peers = scipy.sparse.issparse(workload.forward), []
    variants: list[tuple[str, Products, int]] = [
        ("", blur if workload.forward is None else implicit, n) for n in thread_counts
    ]
    if sparse:
        variants = [("", implicit, 1), (", stored transpose", stored, 1)]
        variants += [(" + MKL", mkl_implicit, 1), (" + MKL, stored transpose", mkl_stored, 1)] * bool(
            MklMatrix.LIBRARIES
        )
    methods = [("lsqr", by_lsqr), ("cg", by_cg)] + [("Jacobi cg", by_jacobi_cg)] * (workload.forward is not None)
    for method, by_method in methods:
        for label, products, n in variants:
            peers.append(in_process(f"SciPy {method}{label}", method, partial(by_method, products), workload, n))
    if workload.forward is None:
        return peers
    if min(workload.shape) <= 10_000:
        peers += [
            in_process("NumPy, direct", None, directly, workload, n)
            for n in thread_counts[-1 if min(workload.shape) > 1000 else 0 :]
        ]
        peers += [in_process("SciPy splu", None, sparse_directly, workload, 1)] * (
            sparse and workload.forward.nnz < 1e5
        )
    peers.append(external("faer LSMR", "lsqr", [ours, str(folder), "faer"], folder, len(workload.ys)))
    if sparse and (HOME / "petsc").exists():
        launch = [str(HOME / "petsc/bin/mpirun"), "-n", "2", str(HOME / "petsc/bin/python"), "-B"]
        script = str(Path(__file__).with_name("petsc_lsqr.py"))
        for columns, method in (("plain", "lsqr"), ("scaled", "Jacobi cg")):
            command = [*launch, script, str(folder), columns]
            peers.append(external(f"PETSc LSQR, {columns}, 2 ranks", method, command, folder, len(workload.ys)))
    return peers
