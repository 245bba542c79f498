"""PETSc's LSQR on [B; I], under mpirun: `petsc_lsqr.py FOLDER plain|scaled ITERATIONS`.

The stacking and the scaling of the columns are not timed.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import scipy.sparse
from mpi4py import MPI
from petsc4py import PETSc
from workloads import Workload


def main(folder: Path, scaled: bool, iterations: int) -> None:
    world, workload = MPI.COMM_WORLD, Workload.load(folder)
    rows, cols = (slice(n * world.rank // world.size, n * (world.rank + 1) // world.size) for n in workload.shape)
    damping = workload.noise_std / workload.prior_std * scipy.sparse.eye_array(workload.shape[1], format="csr")
    mine = scipy.sparse.vstack([workload.forward[rows], damping[cols]], format="csr")
    squares = world.allreduce(np.bincount(mine.indices, mine.data**2, mine.shape[1]))
    units = squares**-0.5 if scaled else np.ones(len(squares))
    mine.data *= units[mine.indices]
    data = np.concatenate([workload.ys[0][rows], np.zeros(cols.stop - cols.start)])
    arrays = (mine.indptr.astype(PETSc.IntType), mine.indices.astype(PETSc.IntType), mine.data)

    world.Barrier()
    began = time.perf_counter()
    for _ in range(workload.repeats):
        sizes = ((mine.shape[0], None), (cols.stop - cols.start, workload.shape[1]))
        matrix = PETSc.Mat().createAIJ(size=sizes, csr=arrays)
        x, y = matrix.createVecs()
        y.setArray(data)
        solver = PETSc.KSP().create()
        solver.setOperators(matrix)
        solver.setType("lsqr")
        solver.getPC().setType("none")
        solver.setTolerances(rtol=0, atol=0, max_it=iterations)
        solver.solve(y, x)
    seconds = time.perf_counter() - began

    parts = world.gather(x.getArray())
    if parts:
        np.save(folder / "answer.npy", units * np.concatenate(parts))
        print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] == "scaled", int(sys.argv[3]))
