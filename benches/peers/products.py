"""The peers' times for a covariance product, an ensemble's std and reading files, and ours through the command line.

Run it with the Python that `benches/run` installed, with one of these arguments:
`fields`, `std WORKLOAD`, `files PROGRAM`, or `commands PROGRAM WORKLOAD...`. A workload is its folder.
"""

import json
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import scipy.io
import scipy.sparse
from peers import CORES, ensemble_factor, fft_covariance
from workloads import Workload, scattered


def seconds(work: Callable[[], object], number: int = 1) -> float:
    return median(timeit.repeat(work, number=number, repeat=5)) / number


def fields() -> None:
    for shape in [(256, 256), (2048, 2048), (128, 128, 128)]:
        product = fft_covariance(shape, np.full(len(shape), shape[0] / 8), CORES)
        time = seconds(partial(product, np.random.default_rng(0).random(shape)), 50 if shape[0] == 256 else 1)
        print(f"{shape}: {1e3 * time:.3f} ms a product by scipy.fft")


def std(folder: Path) -> None:
    """From the Cholesky factor on, as ours is timed after its solve."""
    workload = Workload.load(folder)
    assert workload.members is not None
    members = np.ascontiguousarray(workload.members.T)
    mean, _, _, lower = ensemble_factor(members, workload)
    root = np.linalg.inv(lower).T / np.sqrt(len(lower) - 1)

    def work() -> object:
        spread = members @ root
        spread -= np.outer(mean, root.sum(axis=0))
        return np.sqrt(np.einsum("ij,ij->i", spread, spread))

    print(f"{seconds(work):.3f} s for the std by NumPy")


def files(program: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, sparse = Path(name), scattered(1_400_000, 200_000)
        scipy.io.mmwrite(folder / "g.mtx", sparse)
        np.save(folder / "g.npy", np.random.default_rng(0).random((20_000, 5000)))
        readers: dict[str, tuple[int, Callable[[], object]]] = {
            "g.mtx": (sparse.shape[0], lambda: scipy.io.mmread(folder / "g.mtx").tocsr()),
            "g.npy": (20_000, lambda: np.load(folder / "g.npy")),
        }
        for file, (rows, read) in readers.items():
            np.save(folder / "y.npy", np.zeros(rows))
            options = f"solve --forward {file} --data y.npy --out u.npy --no-prior --report r.json --quiet".split()
            ours = []
            for _ in range(5):
                subprocess.run([Path(program).resolve(), *options], cwd=folder, check=True)
                ours.append(json.loads((folder / "r.json").read_text())["seconds"]["read"])
            print(
                f"{file}, {(folder / file).stat().st_size / 1e6:.0f} MB: {median(ours):.2f} s, and {seconds(read):.2f} s"
            )


def command(program: str, source: Path) -> None:
    """A whole run of the program, from files to a file."""
    workload = Workload.load(source)
    with tempfile.TemporaryDirectory() as name:
        folder, sparse = Path(name), scipy.sparse.issparse(workload.forward)
        forward = str(folder / "g.npz" if sparse else source / "dense.npy")
        if sparse:
            scipy.sparse.save_npz(forward, workload.forward, compressed=False)
        np.save(folder / "y.npy", workload.ys.T)
        options = ["--forward", forward, "--noise-std", str(workload.noise_std)]
        if workload.members is not None:
            options += ["--ensemble", str(source / "members.npy")]
        else:
            options += ["--prior-std", str(workload.prior_std)]
        if workload.lengths is not None:
            lengths = ",".join(map(str, workload.lengths))
            options += ["--correlation", "exponential", "--length", lengths, "--mask", str(source / "mask.npy")]
        line = [program, "solve", *options, "--data", "y.npy", "--out", "u.npy", "--report", "r.json", "--quiet"]
        whole = seconds(partial(subprocess.run, line, cwd=folder, check=True))
        parts = json.loads((folder / "r.json").read_text())["seconds"]
        loading = seconds(partial(scipy.sparse.load_npz if sparse else np.load, forward))
        print(f"{source.name}: {whole:.3g} s, the last with {parts}; the peer loads G in {loading:.2g} s")


if __name__ == "__main__":
    if sys.argv[1] == "fields":
        fields()
    elif sys.argv[1] == "std":
        std(Path(sys.argv[2]))
    elif sys.argv[1] == "commands":
        for source in sys.argv[3:]:
            command(str(Path(sys.argv[2]).resolve()), Path(source).resolve())
    else:
        files(sys.argv[2])
