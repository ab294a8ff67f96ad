"""The results of `python -m benchmarks.effects` and `benchmarks.survival`, as Markdown tables."""

import json
from statistics import geometric_mean, mean

from benchmarks.harness import BOARD, OURS
from site_tools.board import _table

EFFECTS, SURVIVAL = (
    json.loads(BOARD.with_name(f"{name}.json").read_text()) for name in ("effects", "survival")
)


def _pairs():
    rows = EFFECTS["conditional_effects"]
    return list(zip(*([row for row in rows if row["library"] == name] for name in (OURS, "grf"))))


def _error_ratios():
    return [ours["error"] / theirs["error"] for ours, theirs in _pairs()]


def headline():
    """One sentence, for the front page."""
    return (
        f"On [{len(_pairs())} simulated studies](effects_and_survival.ipynb), `CausalForest()` has "
        f"{geometric_mean(_error_ratios()):.2f} of the root mean squared error of R's grf."
    )


def conditional_effects():
    rows = [
        [
            ours["design"],
            f"{theirs['error']:.3f}",
            f"{ratio:.2f}",
            f"{ours['coverage']:.0%}",
            f"{theirs['coverage']:.0%}",
            f"{ours['standard_error'] / theirs['standard_error']:.2f}",
        ]
        for (ours, theirs), ratio in zip(_pairs(), _error_ratios())
    ]
    rows.append(["**geometric mean**", "", f"**{geometric_mean(_error_ratios()):.2f}**", "", "", ""])
    return _table(
        ["design", "grf's error", "ours over it", "we cover", "grf covers", "width over grf's"], rows
    )


def intervals():
    designs = EFFECTS["intervals"]
    rows = ([name, *(f"{design[name]:.1%}" for design in designs)] for name in list(designs[0])[1:])
    return _table(["", *(design["design"] for design in designs)], rows)


def real_data():
    def spelt(estimate, error):
        return f"{estimate:,.0f} ({error:,.0f})" if error > 100 else f"{estimate:.2f} ({error:.2f})"

    rows = (
        [
            row["study"],
            row["target"],
            spelt(row["estimate"], row["error"]),
            spelt(row["grf"], row["grf_error"]),
        ]
        for row in EFFECTS["real_data"]
    )
    return _table(["study", "target", "ours", "grf"], rows)


def same_scores():
    def worst(result, gap):
        return max(row[gap] for row in EFFECTS["same_scores"] if row["result"] == result)

    rows = (
        [
            result,
            f"{worst(result, 'estimates_differ_by'):.0e}",
            f"{worst(result, 'errors_differ_by_share'):.1%}",
        ]
        for result in ("subset", "projection", "averages", "RATE", "curve")
    )
    return _table(["result", "estimates differ by", "standard errors differ by"], rows)


def survival(measure):
    """Each library's mean of `measure` over the folds of each table."""
    names, tables = [OURS, "ranger", "scikit-survival", "grf", "Cox"], SURVIVAL["tables"]
    means = [[mean(table["results"][name][measure]) for name in names] for table in tables.values()]
    rows = [
        [f"{name} ({table['shape'][0]:,})", *(f"{value:.3f}" for value in own)]
        for (name, table), own in zip(tables.items(), means)
    ]
    rows.append(["**mean**", *(f"**{mean(column):.3f}**" for column in zip(*means))])
    return _table(["table (rows)", "ours", *names[1:]], rows)
