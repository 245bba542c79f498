"""Runs both sides in turns and prints the table. Start it through `benches/run`."""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import numpy as np
from experts import experts_for
from peers import BLUR_SECONDS, HOME, Peer, peers_for, run_program
from workloads import NEED_DATA, WORKLOADS, Array, Workload

TOLERANCE = 1e-6
# The peers solve data vectors one after another, so they are timed on this many and scaled up.
TIMED_VECTORS = 2


class Reached(Exception):
    """A watched solve has its answer."""


def built(bench: str, features: str) -> str:
    command = ["cargo", "bench", "--no-run", "--bench", bench, "--features", features, "--message-format", "json"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return str([line["executable"] for line in map(json.loads, lines) if line.get("executable")][-1])


def error_of(answer: Array, reference: Array) -> float:
    """The worst relative error over the data vectors that were solved."""
    answer = answer.reshape(-1, reference.shape[1])
    reference = reference[: len(answer)]
    return float(np.max(np.linalg.norm(answer - reference, axis=1) / np.linalg.norm(reference, axis=1)))


def first_accurate(peer: Peer, reference: Array) -> int:
    """The first iteration whose error is within the tolerance."""
    errors = []

    def watch(x: Array) -> None:
        errors.append(error_of(x, reference))
        if errors[-1] <= TOLERANCE:
            raise Reached
        if not np.isfinite(errors[-1]):
            sys.exit(f"{peer.name} has diverged")

    try:
        assert peer.watched
        peer.watched(100_000, watch)
    except Reached:
        return len(errors)
    sys.exit(f"{peer.name} does not reach the reference: the two sides disagree by {min(errors):.1e}")


def ranked(peers: list[Peer], reference: Array) -> list[tuple[float, Peer, int, float]]:
    """Each peer's likely time, its iterations, and its time for one, from short runs. The quickest is first.

    Each method's count comes from its quickest variant. PETSc and faer get LSQR's, which LSMR cannot beat.
    """
    # Fewer steps would be lost in the scatter of a long set-up.
    steps = 24
    lines = []
    for peer in peers:
        first = peer.run(1)[0] if peer.method or reference.size > 1000 else min(peer.run(1)[0] for _ in range(3))
        first = min(first, peer.run(1)[0]) if peer.method else first
        slope = max(peer.run(1 + steps)[0] - first, 0) / steps if peer.method else 0.0
        lines.append((first, slope, peer))
    counts: dict[str | None, int] = {None: 1}
    for _, _, peer in sorted(lines, key=lambda line: line[1]):
        if peer.watched and peer.method not in counts:
            counts[peer.method] = first_accurate(peer, reference)
    totals = [
        (first + slope * (counts[peer.method] - 1), peer, counts[peer.method], slope) for first, slope, peer in lines
    ]
    return sorted(totals, key=lambda total: total[0])


def folder_of(name: str, options: argparse.Namespace) -> Path:
    folder = HOME / f"workloads/{name}-{options.size:g}"
    if not (folder / "settings.npy").exists():
        WORKLOADS[name](options.size, options.data).save(folder)
    return folder


def compare(name: str, options: argparse.Namespace, ours: str) -> str:
    folder = folder_of(name, options)
    workload = Workload.load(folder)
    reference = run_program([ours, str(folder), "tight"], folder)[1].reshape(len(workload.ys), -1)
    timed = dataclasses.replace(workload, ys=workload.ys[:TIMED_VECTORS])
    multiple = len(workload.ys) / len(timed.ys)

    candidates = ranked(experts_for(name, timed) or peers_for(timed, folder, ours), reference)
    for total, peer, count, slope in candidates:
        print(f"  {name}: {peer.name}: about {multiple * total:.3g} s, {count} × {1e3 * slope:.3g} ms", file=sys.stderr)
    if options.ranks:
        candidates = [candidate for candidate in candidates if "PETSc" in candidate[1].name] or candidates
    # Short runs mislead, so the best three are each run in full once.
    _, peer, count, _ = min(candidates[:3], key=lambda candidate: candidate[1].run(candidate[2])[0])

    command = ["mpirun", "-n", "2", "-x", "RAYON_NUM_THREADS=1", ours, str(folder), "ranks"]
    BLUR_SECONDS.clear()
    rounds = [
        (*run_program(command if options.ranks else [ours, str(folder), "default"], folder), *peer.run(count))
        for _ in range(options.runs)
    ]
    our = {key: median(figures[key] for figures, *_ in rounds) for key in rounds[0][0]}
    theirs = multiple * median(seconds for _, _, seconds, _ in rounds)
    our_error, their_error = error_of(rounds[0][1], reference), error_of(rounds[0][3], reference)
    if our_error > TOLERANCE or (their_error > TOLERANCE and not peer.method):
        sys.exit(f"{name}: our error is {our_error:.1e}, and that of {peer.name} {their_error:.1e}")
    if BLUR_SECONDS:
        own = 1e3 * (our["seconds"] - our["operator_seconds"]) / our["iterations"]
        their_own = 1e3 * (theirs - sum(BLUR_SECONDS) / options.runs) / count
        print(f"  {name}: own work per iteration: {own:.3g} ms, and the peer's {their_own:.3g} ms", file=sys.stderr)
    cells = [
        f"{name} | {our['seconds']:.3g} | {theirs:.3g} | **{theirs / our['seconds']:.1f}** | {peer.name}",
        f"{our['iterations']:.0f} / {count if peer.method else '–'} | {our['applications']:.0f}",
        f"{1e3 * our['solve_seconds'] / max(our['iterations'], 1):.3g} | {1e3 * our.get('read_once', 0):.2g}",
        f"{our.get('peak_bytes', 0) / 1e6:.0f} | {our_error:.0e} / {their_error:.0e}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--size", type=float, default=1, help="a factor on the size of the synthetic workloads")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--data", type=Path, help="the folder with sparse/ and tomography/, for small, field and australia"
    )
    parser.add_argument("--ranks", action="store_true", help="run our side on two MPI ranks, beside PETSc")
    parser.add_argument("--alone", action="store_true", help="print the figures of one run of our side, with no peer")
    options = parser.parse_args()
    names = options.workloads or [name for name in WORKLOADS if options.data or name not in NEED_DATA]
    if set(names) - set(WORKLOADS) or (not options.data and set(NEED_DATA) & set(names)):
        parser.error("unknown workload, or one that needs --data")
    os.environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    ours = built("solve", "io,mpi" if options.ranks else "io")
    if options.alone:
        for name in names:
            folder = folder_of(name, options)
            print(name, run_program([ours, str(folder), "default"], folder)[0], flush=True)
        return
    print("| Workload | Ours, s | Peer, s | Ratio | Fastest peer | Iterations, ours / peer | Applications ", end="")
    print("| ms per iteration | Read once, ms | Peak MB | Error, ours / peer |\n" + "|---" * 11 + "|")
    for name in names:
        print(compare(name, options, ours), flush=True)


if __name__ == "__main__":
    main()
