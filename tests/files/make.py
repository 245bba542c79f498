"""Writes the files of pandas, NumPy and SciPy that README.md lists under this script."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

HERE = Path(__file__).parent


def arrays() -> None:
    vector = np.array([2.0, 0.0, 0.0, 3.0, 0.0, 5.0, 7.0, 0.0])
    scipy.sparse.save_npz(HERE / "coo_one_axis.npz", scipy.sparse.coo_array(vector))
    scipy.sparse.save_npz(HERE / "csr_one_axis.npz", scipy.sparse.csr_array(vector))
    indices, starts = np.array([3, 0, 2, 1, 2], np.int64), np.array([0, 2, 5], np.int64)
    unsorted = scipy.sparse.csr_array(([3.0, 2.0, 4.0, 5.0, 3.0], indices, starts), shape=(2, 4))
    scipy.sparse.save_npz(HERE / "csr_unsorted.npz", unsorted)
    unsorted.indices[0] = -1
    scipy.sparse.save_npz(HERE / "csr_negative_index.npz", unsorted)
    np.savez(HERE / "base.npz", G=[[2, 1], [1, 3], [0, 1]], y=[1, 2, 4])


def tables() -> None:
    folder = HERE / "tables"
    plots = pd.DataFrame(
        {"treated": [True, False, True, True, False], "dose": [1, 2.5, 9, 3, 4], "yield": [5, 5, 0, 9, 8]}
    )
    sites = pd.Index(["North 1", "Perth, WA", "none", 'the "Gap"', "No. 5"], name="site")
    days = pd.date_range("2020-01-01 06:00", periods=5)
    kept = plots["yield"] > 0
    floats = plots[kept].astype(float).reset_index(drop=True)
    ways: list[tuple[str, pd.DataFrame, dict[str, Any]]] = [
        ("filtered", plots[kept], {}),
        ("no_index", plots[kept], {"index": False}),
        ("bare", plots[kept], {"index": False, "header": False}),
        ("sites", plots.set_axis(sites)[kept.values], {}),
        ("dates", plots.set_axis(days)[kept.values], {"header": False}),
        ("two_levels", plots.set_axis(pd.MultiIndex.from_arrays([days, range(5)]))[kept.values], {}),
        ("german", plots[kept], {"sep": ";", "decimal": ","}),
        ("spaces", plots.set_axis(sites)[kept.values], {"sep": " "}),
        ("tabs", plots[kept], {"sep": "\t", "encoding": "utf-16"}),
        ("numbered", floats.set_axis(range(3), axis=1), {"index": False}),
        ("numbered_with_index", floats.set_axis(range(3), axis=1), {}),
    ]
    for name, table, options in ways:
        table.iloc[:, :2].to_csv(folder / f"pandas_{name}_g.csv", **options)
        table.iloc[:, 2].to_csv(folder / f"pandas_{name}_y.csv", **options)
    np.savetxt(folder / "numpy_plots.dat", floats, header="treated dose yield")


if __name__ == "__main__":
    arrays()
    tables()
