"""The results of `python -m benchmarks.accuracy`, as Markdown tables."""

import json
from statistics import geometric_mean, mean

from benchmarks.harness import BOARD, OURS
from site_tools.board import _table

SAVED = BOARD.with_name("accuracy.json")
REFERENCE = "CatBoost"


def load():
    return json.loads(SAVED.read_text())


def _against_reference(results, measure, digits):
    tables = results["tables"]
    names = [name for name in tables[0][measure] if name != REFERENCE]
    ratios = [[table[measure][name] / table[measure][REFERENCE] for name in names] for table in tables]
    rows = [
        [
            table["name"],
            table["task"],
            "{:,} × {}".format(*table["shape"]),
            f"{table[measure][REFERENCE]:.3g}",
        ]
        + [f"{ratio:.{digits}f}" for ratio in own]
        for table, own in zip(tables, ratios)
    ]
    for label, summary in ("geometric mean", geometric_mean), ("worst", max):
        rows.append([f"**{label}**", "", "", ""] + [f"**{summary(own):.{digits}f}**" for own in zip(*ratios)])
    return _table(["table", "task", "size", f"{REFERENCE}'s {measure}", *names], rows)


def headline(results):
    """One sentence, for the front page."""
    loss, time, lightgbm = (
        geometric_mean(table[measure][OURS] / table[measure][peer] for table in results["tables"])
        for measure, peer in (("loss", REFERENCE), ("seconds", REFERENCE), ("loss", "LightGBM"))
    )
    return (
        f"On [{len(results['tables'])} real tables](accuracy.ipynb) that it was not tuned on, `GradientBoosting()` "
        f"has {loss:.2f} of the held-out loss of CatBoost's default, in {time:.2f} of its time, and {lightgbm:.2f} "
        "of the loss of LightGBM's. These are geometric means."
    )


def losses(results):
    """Each library's held-out squared error or log loss, over CatBoost's."""
    return _against_reference(results, "loss", 3)


def times(results):
    """Each library's time to fit, over CatBoost's."""
    return _against_reference(results, "seconds", 2)


def intervals(results):
    """The coverage of 90% intervals, and their width over that of the default forest's."""
    found = {table["name"]: table["intervals"] for table in results["tables"] if "intervals" in table}
    figures = {
        name: (own["boosting"]["coverage"], forest["coverage"], own["boosting"]["width"] / forest["width"])
        for name, own in found.items()
        for forest in [own["forest"]]
    }
    if figures:
        ours, forest, widths = zip(*figures.values())
        figures["**mean**"] = mean(ours), mean(forest), geometric_mean(widths)
    rows = [[name, f"{a:.1%}", f"{b:.1%}", f"{width:.2f}"] for name, (a, b, width) in figures.items()]
    return _table(["table", "boosting covers", "the forest covers", "width over the forest's"], rows)


def sets(results):
    """The coverage of 90% sets within each class, with the class's number of test rows."""
    rows = [
        [
            table["name"],
            ", ".join(f"{share:.0%} ({n:,})" for share, n in zip(own["coverage"], own["rows"])),
            f"{own['size']:.2f}",
        ]
        for table in results["tables"]
        if (own := table.get("sets"))
    ]
    return _table(["table", "coverage of each class (test rows)", "mean size"], rows)


def offsets(results):
    """Tweedie and gamma deviances with offsets, at equal settings."""
    rows = []
    for entry in results["offsets"]:
        ours, peer = entry["deviance"][OURS], entry["deviance"]["LightGBM"]
        rows.append([entry["name"], entry["loss"], f"{ours:.5g}", f"{peer:.5g}", f"{ours / peer:.3f}"])
    return _table(["portfolio", "loss", OURS, "LightGBM", "ratio"], rows)
