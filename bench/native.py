#!/usr/bin/env python3
"""Time the workloads built with no -march flag against those built with -march=native."""

import argparse
import json
import subprocess
from pathlib import Path

from report import build, publish, table


def times(program: Path, seconds: float) -> dict[str, float]:
    lines = subprocess.check_output([program, "--seconds", str(seconds)], text=True).splitlines()
    return {row["workload"]: row["min_us"] for row in map(json.loads, lines)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each time (default 1)")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    args = parser.parse_args()
    programs = build("bench/train_step"), build("bench/train_step", native=True)
    plain, native = (times(program, args.seconds) for program in programs)
    rows = [[name, f"{plain[name] / native[name]:.2f}"] for name in plain]
    headings, ratios = zip(["workload", "time with no flag / with it"], *rows, strict=True)
    publish({"native": table(list(headings), [list(ratios)])}, write=args.write)


if __name__ == "__main__":
    main()
