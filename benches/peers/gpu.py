"""Times weightspace beside CuPy's `lsmr` on one GPU, and prints the tables. It needs CuPy and SciPy.

Both sides start with the matrices on the device, take the data from the host and return the answer to it.
Whatever it takes to put the matrices there, in the form that a side wants, is its upload.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import cupy
import cupyx.scipy.sparse
import numpy as np
from cupyx.scipy.sparse.linalg import LinearOperator, lsmr
from workloads import WORKLOADS, Array, Workload, decaying, simulated

TOLERANCE = 1e-6
NAMES = ["tomo", "scatter", "ensemble", "tall"]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    cupy.cuda.Device().synchronize()
    began = time.perf_counter()
    result = work()
    cupy.cuda.Device().synchronize()
    return result, time.perf_counter() - began


def seconds_of(work: Callable[[], Any], repeats: int = 20) -> float:
    def repeated() -> None:
        for _ in range(repeats):
            work()

    work()
    return timed(repeated)[1] / repeats


class Peer:
    """The matrices on the device, with a stored transpose and a centred ensemble."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.is_dense = isinstance(workload.forward, np.ndarray)
        if self.is_dense:
            self.forward = cupy.asarray(workload.forward)
            self.transpose = cupy.ascontiguousarray(self.forward.T)
        else:
            self.forward = cupyx.scipy.sparse.csr_matrix(workload.forward)
            self.transpose = self.forward.T.tocsr()
        if workload.members is not None:
            members = cupy.asarray(workload.members)
            self.mean = members.mean(axis=0)
            self.factor = ((members - self.mean) / np.sqrt(len(members) - 1)).T

    def solve(self, iterations: int, scaled: bool, stored: bool, tolerance: float = 0) -> Array:
        """u − m. Scaled columns need the prior as rows of the operator; without, it is `damp`."""
        workload, matrix = self.workload, self.forward
        transpose = self.transpose if stored else matrix.T
        y = cupy.asarray(workload.ys[0])
        if workload.members is not None:
            y = y - matrix @ self.mean
            matrix = matrix @ self.factor
            transpose = cupy.ascontiguousarray(matrix.T) if stored else matrix.T
        rows, cols = matrix.shape
        damp = workload.noise_std / workload.prior_std
        limits = {"atol": tolerance, "btol": tolerance, "conlim": 0, "maxiter": iterations}
        if scaled:
            scales = 1 / cupy.sqrt(self.column_squares(matrix) + damp**2)
            damped = damp * scales
            operator = LinearOperator(
                (rows + cols, cols),
                matvec=lambda x: cupy.concatenate([matrix @ (scales * x), damped * x]),
                rmatvec=lambda r: scales * (transpose @ r[:rows]) + damped * r[rows:],
                dtype=np.float64,
            )
            x = scales * lsmr(operator, cupy.concatenate([y, cupy.zeros(cols)]), **limits)[0]
        else:
            operator = LinearOperator(matrix.shape, matvec=matrix.dot, rmatvec=transpose.dot, dtype=np.float64)
            x = lsmr(operator, y, damp=damp, **limits)[0]
        return np.asarray((x if workload.members is None else self.factor @ x).get())

    def column_squares(self, matrix: Any) -> Any:
        if isinstance(matrix, cupy.ndarray):
            return cupy.linalg.norm(matrix, axis=0) ** 2
        parts = (self.transpose.data**2, self.transpose.indices, self.transpose.indptr)
        return cupyx.scipy.sparse.csr_matrix(parts, shape=self.transpose.shape) @ cupy.ones(matrix.shape[0])

    def products(self) -> float:
        """The seconds that cuBLAS or cuSPARSE takes for a product with G and one with Gᵀ."""
        v = cupy.random.standard_normal(self.forward.shape[1])
        transposes = (self.transpose, self.forward.T)
        return min(seconds_of(partial(lambda back: back @ (self.forward @ v), back)) for back in transposes)


def error_of(answer: Array, reference: Array) -> float:
    return float(np.linalg.norm(answer - reference) / np.linalg.norm(reference))


def first_accurate(solve: Callable[[int], Array], reference: Array) -> int:
    """By bisection: the error of LSMR falls at every iteration."""
    low, high = 0, 8
    while error_of(solve(high), reference) > TOLERANCE:
        low, high = high, 2 * high
        if high > 10_000:
            sys.exit("lsmr does not reach its own reference")
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if error_of(solve(middle), reference) > TOLERANCE else (low, middle)
    return high


def best_case(peer: Peer, reference: Array) -> tuple[int, bool, bool]:
    """The arguments of its quickest solve that is accurate."""
    cases = []
    for scaled in (True, False):
        count = first_accurate(partial(peer.solve, scaled=scaled, stored=True), reference)
        cases += [(count, scaled, stored) for stored in (True, False)]
    return min(cases, key=lambda case: seconds_of(partial(peer.solve, *case), repeats=2))


def folder_of(name: str, home: Path) -> Path:
    folder = home / f"{name}-1"
    if not (folder / "settings.npy").exists():
        workload = simulated(decaying(200_000, 5000), 5e-3) if name == "tall" else WORKLOADS[name](1, home)
        workload.save(folder)
    return folder


def compare(name: str, options: argparse.Namespace) -> str:
    folder = folder_of(name, options.folder)
    with subprocess.Popen([options.program, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as ours:

        def our_run() -> dict[str, float]:
            assert ours.stdin and ours.stdout
            print(file=ours.stdin, flush=True)
            return dict(json.loads(ours.stdout.readline()))

        workload = Workload.load(folder)
        peer = Peer(workload)
        reference = peer.solve(10_000, scaled=True, stored=True, tolerance=1e-14)
        case = best_case(peer, reference)
        # Each side has compiled its kernels before it is timed.
        our_run()
        rounds = []
        for _ in range(options.runs):
            figures = our_run()
            peer, figures["their upload"] = timed(lambda: Peer(workload))
            figures["their solve"] = timed(partial(peer.solve, *case))[1]
            rounds.append(figures)
    got = {key: median(figures[key] for figures in rounds) for key in rounds[0]}
    error = error_of(np.load(folder / "answer.npy").ravel(), reference)
    if error > TOLERANCE:
        sys.exit(f"{name}: our error is {error:.1e}")
    cells = [
        f"{name} | {1e3 * got['solve']:.1f} | {1e3 * got['their solve']:.1f}",
        f"**{got['their solve'] / got['solve']:.1f}**",
        f"{got['iterations']:.0f} / {case[0]}{', scaled' if case[1] else ''}",
        f"{got['upload']:.2f} / {got['their upload']:.2f}",
        f"{1e3 * got['iteration']:.3f} | {1e3 * got['products']:.3f} / {1e3 * peer.products():.3f} | {error:.0e}",
    ]
    return f"| {' | '.join(cells)} |"


def copy_bandwidth() -> float:
    """Bytes read and written in a second."""
    source = cupy.random.random(1 << 29)
    target = cupy.empty_like(source)
    return float(2 * source.nbytes / seconds_of(lambda: target.data.copy_from_device_async(source.data, source.nbytes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the executable that `cargo bench --no-run --bench gpu` names")
    parser.add_argument("folder", type=Path, help="where the workloads are written, which takes 11 GB")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    if set(options.workloads) - set(NAMES):
        parser.error("unknown workload")
    card = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{card}, CuPy {cupy.__version__}. A copy moves {copy_bandwidth() / 1e12:.2f} TB/s.\n")
    print("| Workload | Ours, ms | CuPy, ms | Ratio | Iterations | Upload, s | Plain iteration, ms ", end="")
    print("| Two products, ms | Our error |\n" + "|---" * 9 + "|")
    for name in options.workloads or NAMES:
        print(compare(name, options), flush=True)
        cupy.get_default_memory_pool().free_all_blocks()


if __name__ == "__main__":
    main()
