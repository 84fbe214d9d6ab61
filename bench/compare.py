#!/usr/bin/env python3
"""Time graphdsl and its peers in one run, and print the tables of docs/performance.md.

Needs Meson, and torch, jax, onnx, onnxruntime and matplotlib in this Python. Run it on an idle
machine. The exit status is 1 if graphdsl's results differ from the peers'.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from peers import WORKLOADS
from report import BUILD, DOCS, ROOT, build, machine, publish, table, thread_counts

Row = dict[str, Any]
CAPTURED, BUILT = "graphdsl", "graphdsl-built"
NAMES = {
    CAPTURED: "graphdsl",
    BUILT: "graphdsl, built",
    "torch": "PyTorch",
    "torch-compile": "torch.compile",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
}
PEERS = [name for name in NAMES if name not in (CAPTURED, BUILT)]


class Results:
    """The JSON lines of one run: for each side, that of its fastest round."""

    def __init__(self, rows: list[Row]) -> None:
        self.all_rounds = rows
        slowest_first = sorted(rows, key=lambda row: -row["min_us"])
        self.rows = {(row["workload"], row["threads"], row["peer"]): row for row in slowest_first}
        self.workloads = list(dict.fromkeys(row["workload"] for row in rows))
        self.threads = sorted({row["threads"] for row in rows})

    def peers(self, workload: str, threads: int) -> list[Row]:
        return [row for peer in PEERS if (row := self.rows.get((workload, threads, peer)))]

    def time(self, workload: str, threads: int, who: str = CAPTURED) -> float | None:
        row = self.rows.get((workload, threads, who))
        return row["min_us"] if row else None

    def ratio(self, workload: str, threads: int) -> float:
        best = min(row["min_us"] for row in self.peers(workload, threads))
        return float(best / self.rows[workload, threads, CAPTURED]["min_us"])

    def disagreements(self) -> list[str]:
        return [
            f"{row['workload']}: {row['peer']} gives {row['results']}, "
            f"{peer['peer']} {peer['results']}"
            for row in self.all_rounds
            if row["peer"] not in PEERS
            for peer in self.peers(row["workload"], row["threads"])
            if row["count"] != peer["count"]
            or not np.allclose(row["results"], peer["results"], rtol=1e-3)
        ]


def measure(command: list[str], threads: int, seconds: float, workload: str) -> list[Row]:
    flags = ["--threads", str(threads), "--seconds", str(seconds), workload]
    lines = subprocess.run([*command, *flags], stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = [json.loads(line) for line in lines.splitlines()]
    for row in rows:
        print(
            f"{workload}, {threads} thread(s), {row['peer']}: {row['min_us']} µs", file=sys.stderr
        )
    return rows


def microseconds(value: float | None) -> str:
    return "" if value is None else f"{value:,.{2 if value < 10 else 1 if value < 1000 else 0}f}"


def time_table(results: Results) -> str:
    return table(
        ["workload", "threads", *NAMES.values(), "best peer / graphdsl"],
        [
            [
                workload,
                str(threads),
                *(microseconds(results.time(workload, threads, who)) for who in NAMES),
                f"**{results.ratio(workload, threads):.2f}**",
            ]
            for threads in results.threads
            for workload in results.workloads
        ],
    )


def resource_table(results: Results) -> str:
    fewest, *more = results.threads
    rows = []
    for workload in results.workloads:
        ours = results.rows[workload, fewest, CAPTURED]
        leanest = min(row["peak_rss_mb"] for row in results.peers(workload, fewest))
        gains = [ours["min_us"] / results.rows[workload, n, CAPTURED]["min_us"] for n in more]
        rows.append(
            [workload, str(ours["peak_rss_mb"]), str(leanest), *(f"{g:.2f}" for g in gains)]
        )
    speeds = [f"speed on {n} threads / on {fewest}" for n in more]
    return table(["workload", "graphdsl, MiB", "leanest peer, MiB", *speeds], rows)


def versions(results: Results) -> str:
    seen = {NAMES[row["peer"]]: row["version"] for row in results.rows.values()}
    peers = [f"{name} {seen[name]}" for name in ("PyTorch", "JAX", "ONNX Runtime") if name in seen]
    return f"{machine()}; {seen['graphdsl']}; {', '.join(peers)}."


def draw(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graphdsl"})
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(results.threads)
    places = np.arange(len(results.workloads))
    for i, threads in enumerate(results.threads):
        ratios = np.array([results.ratio(workload, threads) for workload in results.workloads])
        label = f"{threads} thread{'s' * (threads > 1)}"
        bars = axes.barh(places + (i + 0.5) * height - 0.4, ratios - 1, height, left=1, label=label)
        axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("best peer's time / graphdsl's (above 1, graphdsl is faster)")
    axes.set_yticks(places, results.workloads)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, action="append", help="repeatable (default 1, 2)")
    parser.add_argument("--seconds", type=float, default=1, help="for each time (default 1)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side (default 3)")
    parser.add_argument("--write", action="store_true", help="update the page and its chart")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default all")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {min(unknown)!r} (choose from {', '.join(WORKLOADS)})")

    ours = str(build("bench/train_step"))
    # Peers that were installed without bytecode would spend most of the run on imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(BUILD / "bytecode")
    commands = [[ours], [ours, "--built"], [sys.executable, str(ROOT / "bench/peers.py")]]
    results = Results(
        [
            row
            for _ in range(args.rounds)
            for workload in args.workloads or WORKLOADS
            for threads in args.threads or thread_counts()
            for command in commands
            for row in measure(command, threads, args.seconds, workload)
        ]
    )
    if problems := results.disagreements():
        print("\n".join(problems), file=sys.stderr)
        return 1
    sections = {
        "times": f"{time_table(results)}\n\n{versions(results)}",
        "resources": resource_table(results),
    }
    publish(sections, write=args.write)
    if args.write:
        draw(results, DOCS / "performance.svg")
    return 0


if __name__ == "__main__":
    sys.exit(main())
