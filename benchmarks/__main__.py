"""Run the races, print them, and sum each kind of work up by its geometric mean."""

import argparse
import importlib
import json
import os
import platform
import statistics
import warnings
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from benchmarks import harness, workloads

SUITES = (
    "forests",
    "weights",
    "boosting",
    "estimators",
    "effects",
    "survival",
    "explain",
    "questions",
    "adoption",
    "tables",
    "calls",
    "first_call",
)
PACKAGES = (
    "numpy numba scikit-learn scikit-learn-intelex ydf lightgbm xgboost-cpu"
    " forestgeom adaXT quantile-forest econml shap catboost scikit-survival"
)


def save(suite, results):
    """Replace one suite's results in the file that the benchmarks page reads. Each `NUMBA_CPU_NAME` has its own."""
    path = harness.BOARD.with_stem("_".join(["board", *os.environ.get("NUMBA_CPU_NAME", "").split()]))
    board = json.loads(path.read_text()) if path.exists() else {"suites": {}}
    cpu = next(
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")
    )
    flags = Path("/proc/cpuinfo").read_text().split()
    width = (
        "512-bit vectors (AVX-512)"
        if "avx512f" in flags
        else "256-bit vectors (AVX2)"
        if "avx2" in flags
        else "128-bit vectors"
    )
    board["machine"] = (
        f"{cpu.partition(': ')[2]} with {width}, {harness.THREADS} threads, Python {platform.python_version()}"
    )
    board["versions"] = {name: metadata.version(name) for name in PACKAGES.split()}
    board["suites"][suite] = {
        "seed": workloads.SEED,
        "half": workloads.HALF,
        "results": [asdict(result) for result in results],
    }
    rounded = json.loads(json.dumps(board), parse_float=lambda text: float(f"{float(text):.4g}"))
    path.write_text(json.dumps(rounded, indent=1) + "\n")


def summarise(results):
    print(f"\n{'work':34} {'races':>5} {'geometric mean':>15} {'worst':>8}")
    for work in dict.fromkeys(result.work for result in results if result.ratio):
        ratios = [result.ratio for result in results if result.work == work and result.ratio]
        print(f"{work:34} {len(ratios):5} {statistics.geometric_mean(ratios):14.1f}x {min(ratios):7.1f}x")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", default=SUITES, help=f"any of {', '.join(SUITES)}; all by default"
    )
    parser.add_argument("--quick", action="store_true", help="fewer and smaller workloads")
    parser.add_argument("--seed", type=int, default=0, help="draw the synthetic data and the splits afresh")
    parser.add_argument("--save", action="store_true", help=f"write the results to {harness.BOARD.name}")
    parser.add_argument("--half", choices=workloads.HALVES, help="of the real tables; development if --quick")
    options = parser.parse_args()
    workloads.HALF = options.half or ("development" if options.quick else "published")
    workloads.SEED = options.seed
    warnings.simplefilter("ignore")
    everything = []
    for suite in options.suites:
        results = []
        for result in importlib.import_module(f"benchmarks.{suite}").run(options.quick):
            print(result, flush=True)
            results.append(result)
        if options.save:
            save(suite, results)
        everything += results
    summarise(everything)


if __name__ == "__main__":
    main()
