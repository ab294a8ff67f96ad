"""Run R code on NumPy arrays, for the peers that exist only in R."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

# An array travels as one file of doubles: the number of axes, their lengths, and the values in R's order.
PROGRAM = """
.folder <- commandArgs(TRUE)[1]
for (.path in list.files(file.path(.folder, "in"), full.names = TRUE)) assign(basename(.path), local({
    stored <- readBin(.path, "double", file.size(.path) / 8)
    shape <- stored[1 + seq_len(stored[1])]
    values <- stored[-seq_len(1 + stored[1])]
    values[is.nan(values)] <- NA
    if (length(shape) > 1) array(values, shape) else values
}))
.results <- source(file.path(.folder, "code.R"))$value
for (.name in names(.results)) local({
    values <- .results[[.name]]
    shape <- if (is.null(dim(values))) length(values) else dim(values)
    writeBin(as.double(c(length(shape), shape, unlist(values))), file.path(.folder, "out", .name))
})
"""


def run_r(code: str, **arrays) -> dict[str, np.ndarray]:
    """Run `code` with each of the numeric `arrays` as a variable, and return the named list that ends it.

    NaN arrives as NA. R has no scalars, so a number comes back with the shape (1,). Starting R and moving
    the arrays take time, so a race times its call inside the code, with `system.time(...)[["elapsed"]]`.

    >>> run_r("list(sums = k * rowSums(X))", X=[[1, 2], [3, 4]], k=10)
    {'sums': array([30., 70.])}
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "in").mkdir()
        (folder / "out").mkdir()
        for variable, values in arrays.items():
            values = np.asarray(values, float)
            np.concatenate([[values.ndim], values.shape, values.ravel("F")]).tofile(folder / "in" / variable)
        (folder / "code.R").write_text(code)
        (folder / "main.R").write_text(PROGRAM)
        subprocess.run(["Rscript", folder / "main.R", folder], check=True)
        return {path.name: _unpack(np.fromfile(path)) for path in sorted((folder / "out").iterdir())}


def _unpack(stored):
    shape, values = np.split(stored[1:], [int(stored[0])])
    return np.where(np.isnan(values), np.nan, values).reshape(shape.astype(int), order="F")
