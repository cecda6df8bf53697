"""Runs suites of trials, interleaved and repeated, and prints medians with their ranges."""

import argparse
import json
import statistics

from benchmarks import harness
from benchmarks.suites import SUITES


def cell(values):
    if not values:
        return ""
    median, low, high = (
        f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        for value in (statistics.median(values), min(values), max(values))
    )
    return median if len(values) == 1 else f"{median} ({low} to {high})"


def table(results):
    columns = list(dict.fromkeys(key for runs in results.values() for run in runs for key in run))
    rows = [["", *columns], ["---"] * (len(columns) + 1)]
    for name, runs in results.items():
        rows.append([name, *(cell([run[key] for run in runs if key in run]) for key in columns)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the trials to run")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite named {unknown.pop()}")
    for suite in arguments.suites or SUITES:
        results = {name: [] for name in SUITES[suite] if name in (arguments.only or [name])}
        for _ in range(arguments.repeats):
            for name, runs in results.items():
                runs.append(harness.run(SUITES[suite][name]))
                rounded = {key: round(value, 4) for key, value in runs[-1].items()}
                print(f"{suite}: {name}: {json.dumps(rounded)}", flush=True)
        print(f"\n## {suite}\n\n{table(results)}\n", flush=True)


main()
