"""The real tables in a form that every peer takes, and small enough for the slowest of them."""

import numpy as np

from benchmarks import workloads


def numeric_tables(count, most_rows, most_queries=2000):
    """`count` of the real tables at equal steps in size, as regressions on arrays without gaps.

    Categories and classes become their codes, and a gap becomes a value below all the others of its column.
    """
    tables = list(workloads.real_tables())
    for at in np.linspace(0, len(tables) - 1, count + 2)[1:-1].round().astype(int):
        table = tables[at].as_codes()
        below = np.nan_to_num(np.fmin.reduce(table.X)) - 1
        X, queries = (
            np.where(np.isnan(rows), below, rows)
            for rows in (table.X[:most_rows], table.X_test[:most_queries])
        )
        name = f"{table.name.split()[0]} {len(X):,} x {X.shape[1]:,}"
        yield workloads.Workload(
            name, "Regression", X, 1.0 * table.y[:most_rows], queries, 1.0 * table.y_test[:most_queries]
        )
