"""The workloads, which are written once as .npy files for every side to read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.linalg
import scipy.ndimage
import scipy.sparse
from numpy.typing import NDArray

Array = NDArray[Any]
MATRICES = ("forward", "regulariser", "precision")
CSR_PARTS = ("values", "columns", "starts")


@dataclass
class Workload:
    """y = G·u + noise. G is dense, CSR, or None for the blur. An infinite prior std is no prior."""

    forward: Any
    ys: Array
    noise_std: float = 1.0
    prior_std: float = 1.0
    repeats: int = 1
    members: Array | None = None
    mask: Array | None = None
    lengths: Array | None = None
    smoothness: float = 0.5
    regulariser: Any = None
    precision: Any = None

    @property
    def shape(self) -> tuple[int, int]:
        rows = self.ys.shape[1]
        return (rows, rows if self.forward is None else self.forward.shape[1])

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        arrays = {"ys": self.ys, "members": self.members, "mask": self.mask, "lengths": self.lengths}
        arrays["dense"] = None if scipy.sparse.issparse(self.forward) else self.forward
        for name in MATRICES:
            if scipy.sparse.issparse(matrix := getattr(self, name)):
                matrix.sum_duplicates()
                parts = (matrix.data, matrix.indices, matrix.indptr)
                arrays |= {f"{name}_{part}": array for part, array in zip(CSR_PARTS, parts)}
        arrays["settings"] = np.array([*self.shape, self.noise_std, 1 / self.prior_std, self.repeats, self.smoothness])
        for name, array in arrays.items():
            if array is not None:
                np.save(folder / f"{name}.npy", array)

    @staticmethod
    def load(folder: Path) -> "Workload":
        arrays = {path.stem: np.load(path) for path in folder.glob("*.npy")}
        _, cols, noise_std, inverse_std, repeats, smoothness = arrays["settings"]

        def matrix(name: str) -> Any:
            if f"{name}_values" not in arrays:
                return None
            values, columns, starts = (arrays[f"{name}_{part}"] for part in CSR_PARTS)
            parts = (values, columns.astype(np.int32), starts.astype(np.int32))
            return scipy.sparse.csr_array(parts, shape=(len(starts) - 1, int(cols)))

        return Workload(
            arrays.get("dense", matrix("forward")),
            arrays["ys"],
            noise_std,
            1 / inverse_std if inverse_std else np.inf,
            int(repeats),
            arrays.get("members"),
            arrays.get("mask"),
            arrays.get("lengths"),
            smoothness,
            matrix("regulariser"),
            matrix("precision"),
        )


def simulated(forward: Any, noise_std: float, count: int = 1) -> Workload:
    """Data from a white truth of unit std."""
    random = np.random.default_rng(1)
    signal = (forward @ random.standard_normal((forward.shape[1], count))).T
    return Workload(forward, np.ascontiguousarray(signal + noise_std * random.standard_normal(signal.shape)), noise_std)


def decaying(rows: int, cols: int) -> Array:
    """Singular values near 1/k, between random directions."""
    random, rank = np.random.default_rng(0), min(rows, cols)
    left, right = (random.standard_normal((side, rank)) / np.sqrt(side) for side in (rows, cols))
    if rows >= cols:
        right = np.linalg.qr(right)[0]
    else:
        left = np.linalg.qr(left)[0]
    return np.ascontiguousarray((left / np.arange(1, rank + 1)) @ right.T)


def dense(size: float, _: Path) -> Workload:
    return simulated(decaying(int(20_000 * size**0.5), int(5000 * size**0.5)), 5e-3)


def wide(size: float, _: Path) -> Workload:
    return simulated(decaying(int(2000 * size**0.5), int(50_000 * size**0.5)), 5e-3)


def tomo(size: float, _: Path) -> Workload:
    """Each ray steps along the axis that it follows best, and interpolates along the other."""
    side, angles = round(448 * size ** (1 / 3)), round(180 * size ** (1 / 3))
    places = np.arange(side) - (side - 1) / 2
    rays, steps = np.indices((side, side))
    views = []
    for angle in np.arange(angles) * np.pi / angles:
        cos, sin = np.cos(angle), np.sin(angle)
        steep = abs(cos) > abs(sin)
        along, across = (cos, sin) if steep else (sin, cos)
        crossing = (places[rays] - places[steps] * across) / along + (side - 1) / 2
        cells = np.floor(crossing) + np.arange(2)[:, None, None]
        weights = (1 - np.abs(crossing - cells)) / abs(along)
        inside = (cells >= 0) & (cells < side)
        pixels = steps * side + cells if steep else cells * side + steps
        indices = (np.broadcast_to(rays, cells.shape)[inside].astype(np.int32), pixels[inside].astype(np.int32))
        views.append(scipy.sparse.csr_array((weights[inside], indices), shape=(side, side * side)))
    return simulated(scipy.sparse.vstack(views, format="csr"), 5.0 * size ** (1 / 3))


def scattered(rows: int, cols: int) -> Any:
    random = np.random.default_rng(0)
    columns = random.integers(cols, size=10 * rows, dtype=np.int32)
    values = random.standard_normal(10 * rows) * np.logspace(-2, 0, cols)[random.permutation(cols)][columns]
    return scipy.sparse.csr_array((values, columns, np.arange(0, 10 * rows + 1, 10)), shape=(rows, cols))


def scatter(size: float, _: Path) -> Workload:
    return simulated(scattered(int(4e6 * size), int(2e5 * size)), 0.7)


def hashed(size: float, _: Path) -> Workload:
    """The transpose of scatter at half its size: about 200 entries in each row, in random columns."""
    return simulated(scattered(int(2e6 * size), int(1e5 * size)).T.tocsr(), 0.7)


def many(size: float, _: Path) -> Workload:
    return simulated(scattered(int(1e6 * size), int(5e4 * size)), 0.7, count=32)


def ensemble(size: float, _: Path) -> Workload:
    """Bilinear observations at random places, of members that grow rougher and weaker."""
    random, side, count = np.random.default_rng(0), int(1000 * size**0.5), int(2e5 * size)
    members = np.empty((100, side * side))
    for k, member in enumerate(members):
        coarse = random.standard_normal((8 + k // 2,) * 2)
        member[:] = 280 + scipy.ndimage.zoom(coarse, side / len(coarse), order=1).ravel() * 5 / (1 + k)
    (i, down), (j, across) = (np.divmod(random.uniform(0, side - 1, count), 1) for _ in range(2))
    corners = (i * side + j).astype(np.int32)[:, None] + np.array([0, 1, side, side + 1], dtype=np.int32)
    weights = np.stack([(1 - down) * (1 - across), (1 - down) * across, down * (1 - across), down * across], axis=1)
    starts = np.arange(0, 4 * count + 1, 4)
    forward = scipy.sparse.csr_array((weights.ravel(), corners.ravel(), starts), shape=(count, side * side))
    mean = members.mean(axis=0)
    weights = random.standard_normal(100) / np.sqrt(99)
    y = forward @ (mean * (1 - weights.sum()) + weights @ members) + 0.5 * random.standard_normal(count)
    return Workload(forward, y[None], 0.5, members=members)


def custom(size: float, _: Path) -> Workload:
    random, side = np.random.default_rng(0), int(2048 * size**0.5)
    kernel = np.array([[0, 0.2, 0], [0.2, 0.2, 0.2], [0, 0.2, 0]])
    blurred = scipy.ndimage.convolve(random.standard_normal((side, side)), kernel, mode="constant")
    return Workload(None, (blurred + 0.06 * random.standard_normal(blurred.shape)).reshape(1, -1), 0.06)


def small(_: float, data: Path) -> Workload:
    forward, y = (scipy.io.mmread(data / f"sparse/illc1850{part}.mtx") for part in ("", "_rhs1"))
    return Workload(scipy.sparse.csr_array(forward), y.T, prior_std=1e4, repeats=20)


def tiny(_: float, __: Path) -> Workload:
    workload = simulated(decaying(50, 20), 5e-3)
    workload.repeats = 10_000
    return workload


def field(_: float, data: Path) -> Workload:
    """The Australian paths, on a flat grid with cells of 0.3° at the mean latitude."""
    folder = data / "tomography"
    forward = scipy.sparse.csr_array(scipy.io.mmread(folder / "australia_A.mtx"))
    slowness, cells = np.load(folder / "australia_slowness.npy"), np.load(folder / "australia_cells.npy")
    row, column = (np.rint((cells[:, k] - cells[:, k].min()) / 0.3).astype(int) for k in (0, 2))
    mask = np.zeros((row.max() + 1, column.max() + 1))
    mask[row, column] = 1
    forward = forward[:, np.lexsort((column, row))]
    kilometres = 0.3 * 111.195 * np.array([1, np.cos(np.radians(cells[:, :2].mean()))])
    return Workload(forward, (slowness - slowness.mean())[None], 8e-6, 2.5e-5, mask=mask, lengths=100 / kilometres)


def regression(size: float, _: Path) -> Workload:
    """An intercept, and features with correlation 0.9 between neighbours, whose units span 300."""
    random, rows, cols = np.random.default_rng(0), int(2e5 * size), 300
    mixing = np.linalg.cholesky(scipy.linalg.toeplitz(0.9 ** np.arange(cols)))
    features = (random.standard_normal((rows, cols)) @ mixing.T + 1) * random.permutation(np.geomspace(1, 300, cols))
    features[:, 0] = 1
    return replace(simulated(features, 1.0), prior_std=np.inf)


def effects(size: float, _: Path) -> Workload:
    """Worker and firm dummies over ten years. In each, 5% of the workers move to one of the ten nearest firms."""
    random, workers, firms, years = np.random.default_rng(0), int(1e5 * size), int(1e4 * size), 10
    moves = random.choice(np.r_[-5:0, 1:6], (workers, years)) * (random.random((workers, years)) < 0.05)
    employer = (random.integers(firms, size=(workers, 1)) + moves.cumsum(axis=1)) % firms
    columns = np.stack([np.repeat(np.arange(workers), years), workers + employer.ravel()], axis=1).ravel()
    parts = (np.ones(len(columns)), columns, np.arange(0, len(columns) + 1, 2))
    forward = scipy.sparse.csr_array(parts, shape=(workers * years, workers + firms))
    return replace(simulated(forward, 1.0), prior_std=np.inf)


def stations(shape: tuple[int, ...], count: int, noise_std: float, clustered: bool) -> Workload:
    """Readings, in distinct cells, of a smooth field of unit std."""
    random = np.random.default_rng(0)

    def smooth(width: float) -> Array:
        field = scipy.ndimage.gaussian_filter(random.standard_normal(shape), width * shape[0], mode="wrap").ravel()
        return np.asarray(field / field.std())

    density = np.exp(1.5 * clustered * smooth(0.04))
    cells = np.sort(random.choice(len(density), count, replace=False, p=density / density.sum()))
    forward = scipy.sparse.csr_array((np.ones(count), cells, np.arange(count + 1)), shape=(count, len(density)))
    return Workload(forward, (smooth(0.03)[cells] + noise_std * random.standard_normal(count))[None], noise_std)


def differences(shape: tuple[int, ...], orders: tuple[int, ...]) -> Any:
    """Differences of these orders along the axes of a grid."""
    stencils = [[1.0], [-1.0, 1.0], [1.0, -2.0, 1.0]]
    along = [
        scipy.sparse.diags_array(stencils[order], offsets=range(order + 1), shape=(side - order, side))
        for side, order in zip(shape, orders)
    ]
    return scipy.sparse.csr_array(reduce(partial(scipy.sparse.kron, format="csr"), along))


def slopes(shape: tuple[int, ...]) -> Any:
    return scipy.sparse.vstack([differences(shape, tuple(axis)) for axis in np.eye(len(shape), dtype=int)], "csr")


def gridding(size: float, _: Path) -> Workload:
    """The thin plate's curvature."""
    shape = (int(512 * size**0.5),) * 2
    terms = [differences(shape, (2, 0)), 2**0.5 * differences(shape, (1, 1)), differences(shape, (0, 2))]
    return replace(stations(shape, int(2e4 * size), 0.05, True), regulariser=100 * scipy.sparse.vstack(terms, "csr"))


def kriging(size: float, _: Path) -> Workload:
    shape = (int(384 * size**0.5),) * 2
    workload = stations(shape, int(8000 * size), 0.02, True)
    return replace(workload, mask=np.ones(shape), lengths=np.full(2, 50 * size**0.5), smoothness=1.5)


def volume(size: float, _: Path) -> Workload:
    shape = (int(64 * size ** (1 / 3)),) * 3
    return replace(stations(shape, int(5000 * size), 0.05, False), regulariser=3 * slopes(shape))


def markov(size: float, _: Path) -> Workload:
    """The precision (κ² − Δ)², scaled to a variance near 1."""
    shape, kappa = (int(512 * size**0.5),) * 2, 1 / 30
    slope = slopes(shape)
    root = kappa**2 * scipy.sparse.eye_array(slope.shape[1]) + slope.T @ slope
    precision = scipy.sparse.csr_array(root @ root / (4 * np.pi * kappa**2))
    return replace(stations(shape, int(3e4 * size), 0.1, False), precision=precision)


def australia(_: float, data: Path) -> Workload:
    """The paths with their authors' roughness and damping."""
    forward, roughness = (scipy.sparse.csr_array(scipy.io.mmread(data / f"tomography/australia_{n}.mtx")) for n in "AR")
    slowness = np.load(data / "tomography/australia_slowness.npy")
    return Workload(forward, (slowness - slowness.mean())[None], regulariser=0.015 * roughness)


def smoother(size: float, _: Path) -> Workload:
    random, count = np.random.default_rng(0), int(1e6 * size)
    y = random.standard_normal(count).cumsum() / 100 + random.standard_normal(count)
    return Workload(scipy.sparse.eye_array(count, format="csr"), y[None], regulariser=1e4 * differences((count,), (2,)))


NEED_DATA = ("small", "field", "australia")
WORKLOADS: dict[str, Callable[[float, Path], Workload]] = {
    make.__name__: make
    for make in (dense, tomo, scatter, ensemble, custom, small, tiny, many, field, wide, hashed)
    + (regression, effects, gridding, kriging, volume, markov, australia, smoother)
}
