"""The saved benchmark results, as Markdown and a chart."""

import json
from collections import defaultdict
from statistics import geometric_mean

import matplotlib.pyplot as plt

from benchmarks.harness import BOARD, OURS, Result

SAVED = json.loads(BOARD.read_text())
RACES = defaultdict(list)
for suite in SAVED["suites"].values():
    for fields in suite["results"]:
        RACES[fields["work"]].append(Result(**fields))

# The geometric mean that we aim for, and the least on any workload.
AIMS = {
    "forest fit v scikit-learn": (10, 4),
    "forest fit, continuous": (10, 4),
    "forest fit, indicators": (6, None),
    "forest fit, genotypes": (6, None),
    "forest fit, many classes": (8, None),
    "forest fit, many outputs": (4, None),
    "forest fit v intelex": (2, 1.2),
    "tree fit": (6, 2),
    "forest predict v scikit-learn": (6, 3),
    "forest predict v intelex, YDF": (2, 1),
    "forest predict, one row": (2, 1),
    "boosting fit": (2, 1.3),
    "boosting predict": (3, 1.5),
    "boosting, one row": (2, 1),
    "sparse weights": (4, 2),
    "sparse similarity": (4, 2),
    "dense v adaXT": (100, None),
    "dense v np.ones": (0.33, None),
    "quantiles": (10, 5),
    "causal forest fit v grf": (2, 2),
    "survival fit v scikit-survival": (20, None),
    "survival fit v ranger": (3, None),
    "SHAP of a forest": (2, None),
}
MEMORY, GROWTH = "forest fit, peak memory", "every call, growth with rows"
HEADLINES = {
    "forest fit v scikit-learn": "forest `fit`, real tables",
    "forest predict v scikit-learn": "forest `predict`",
    "boosting fit": "boosting `fit`, equal settings",
    "boosting predict": "boosting `predict`, equal settings",
    "sparse weights": "sparse weights",
    "quantiles": "quantiles",
    "causal forest fit v grf": "causal forest `fit`, with our tuning",
    "survival fit v ranger": "survival forest `fit`",
}


def _table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)) + "\n"


def _ratios(work):
    return [race.ratio for race in RACES[work] if race.ratio]


def _peers(work):
    return ", ".join(dict.fromkeys(name for race in RACES[work] for name in race.seconds if name != OURS))


def _times(ratio):
    return f"{ratio:.{0 if ratio >= 20 else 1 if ratio >= 1 else 2}f}×"


def _mean_and_worst(work):
    return _times(geometric_mean(_ratios(work))), _times(min(_ratios(work)))


def machine():
    return f"Measured on {SAVED['machine']}."


def conditions():
    versions = ", ".join(f"{name} {version}" for name, version in SAVED["versions"].items())
    seeds = ", ".join(sorted({str(suite["seed"]) for suite in SAVED["suites"].values()}))
    halves = " and ".join(sorted({suite["half"] for suite in SAVED["suites"].values()}))
    return (
        f"**Conditions.** {SAVED['machine']}; seed {seeds}; the {halves} half of the real tables. {versions}."
    )


def headlines():
    rows = ((name, _peers(work), *_mean_and_worst(work)) for work, name in HEADLINES.items())
    return _table(["work", "against", "mean", "worst"], rows)


def _beside_aim(ratio, aim):
    return _times(ratio) + ("" if aim is None else f" (aim {aim}×)" if ratio >= aim else f" **(aim {aim}×)**")


def summary():
    rows = (
        (
            work,
            _peers(work),
            *map(_beside_aim, (geometric_mean(ratios), min(ratios)), AIMS.get(work, (None, None))),
        )
        for work in RACES
        if (ratios := _ratios(work)) and work not in (MEMORY, GROWTH)
    )
    return _table(["work", "against", "geometric mean", "worst"], rows)


def peak_memory():
    rows = (
        (
            race.workload,
            *(
                f"{race.megabytes[name]:,.0f}" if name in race.megabytes else ""
                for name in (OURS, "scikit-learn")
            ),
        )
        for race in RACES[MEMORY]
    )
    return _table(["forest", "our MB", "scikit-learn's MB"], rows)


def steepest():
    """The calls whose time grows most with the rows."""
    steep = sorted((race for race in RACES[GROWTH] if race.ratio > 20), key=lambda race: -race.ratio)
    rows = ((race.workload, _times(race.ratio), f"{race.seconds[race.fastest_peer]:.2f}") for race in steep)
    return (
        f"Of {len(RACES[GROWTH])} timings, these {len(steep)} took over twenty times as long.\n\n"
        + _table(["call", "growth", "seconds at the larger size"], rows)
    )


def first_calls():
    pairs = zip(RACES["first call, empty cache"], RACES["first call, full cache"])
    rows = ((cold.workload, f"{cold.seconds[OURS]:.1f}", f"{warm.seconds[OURS]:.2f}") for cold, warm in pairs)
    return _table(["work", "empty compile cache", "afterwards"], rows)


def _row(race):
    shown = [OURS, *filter(None, [race.fastest_peer])]
    milliseconds = (race.seconds[name] * 1e3 for name in shown)
    return (
        race.workload,
        race.fastest_peer or "",
        _times(race.ratio) if race.ratio else "",
        " / ".join(f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in milliseconds),
        " / ".join(f"{race.megabytes[name]:,.0f}" for name in shown),
        " / ".join(f"{race.errors[name]:.3g}" for name in shown if name in race.errors),
    )


def every_race():
    header = ["workload", "fastest peer", "ratio", "ms: ours / peer", "MB", "error"]
    return "\n".join(
        f"<details><summary>{work}</summary>\n\n{_table(header, map(_row, races))}\n</details>\n"
        for work, races in RACES.items()
        if not work.startswith("first call") and work not in (MEMORY, GROWTH)
    )


def chart():
    _, ax = plt.subplots(figsize=(7.5, 6.5), layout="constrained")
    works = [work for work in AIMS if not work.startswith("dense")]
    for line, work in enumerate(works):
        ratios, labels = _ratios(work), ("a workload", "geometric mean", "aim") if line == 0 else (None,) * 3
        ax.scatter(
            ratios, [line] * len(ratios), s=14, color="#999999", alpha=0.6, linewidths=0, label=labels[0]
        )
        ax.plot(geometric_mean(ratios), line, "o", color="#0072B2", label=labels[1])
        ax.plot(AIMS[work][0], line, "|", color="#D55E00", ms=14, mew=2, label=labels[2])
    ax.axvline(1, color="black", lw=0.8)
    ax.set(xscale="log", xlabel="times as fast as the fastest peer", ylim=(len(works) - 0.5, -0.5))
    ticks = [1, 2, 5, 10, 20, 100, 1000]
    ax.set_xticks(ticks, [str(tick) for tick in ticks])
    ax.set_yticks(range(len(works)), works)
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
