#!/usr/bin/env python3
"""Measure the time and memory that compiling takes, against a program that uses libtorch.

libtorch's headers come from the torch package of this Python.
"""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from report import ROOT, publish, table

PROGRAMS = {
    "two layers, Adam": "compile/two_layers.cpp",
    "GPT, 12 blocks, AdamW": "compile/gpt12.cpp",
    "two layers, Adam, in libtorch": "compile/libtorch.cc",
}


def include_flags(source: str) -> list[str]:
    if "libtorch" not in source:
        return [f"-I{ROOT / 'include'}"]
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        sys.exit("this Python has no torch package to take libtorch's headers from")
    headers = Path(torch.origin).parent / "include"
    return [f"-I{headers}", f"-I{headers / 'torch/csrc/api/include'}"]


def cost(compiler: str, source: str) -> tuple[float, float]:
    """Processor seconds and peak MiB."""
    command = [compiler, "-std=c++20", "-O2", *include_flags(source), "-c", "-o", os.devnull]
    child = os.posix_spawnp(compiler, [*command, str(ROOT / "bench" / source)], os.environ)
    _, status, usage = os.wait4(child, 0)
    if status != 0:
        sys.exit(f"{compiler} cannot compile {source}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def least_costs(compiler: str, rounds: int) -> list[tuple[float, float]]:
    """Each program's least cost. They take turns, so that all meet the same machine."""
    runs = [[cost(compiler, source) for source in PROGRAMS.values()] for _ in range(rounds)]
    return [min(costs) for costs in zip(*runs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compilers", nargs="*", default=["g++", "clang++-16"], metavar="COMPILER")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    parser.add_argument("--rounds", type=int, default=3, help="times to compile each program")
    args = parser.parse_args()
    headings = [f"{compiler}, {unit}" for compiler in args.compilers for unit in ("s", "MiB")]
    rows = [[name] for name in (*PROGRAMS, "two layers, graphdsl / libtorch")]
    for compiler in args.compilers:
        costs = least_costs(compiler, args.rounds)
        for row, (seconds, memory) in zip(rows[:-1], costs, strict=True):
            row += [f"{seconds:.1f}", f"{memory:,.0f}"]
        rows[-1] += [
            f"{ours / theirs:.2f}" for ours, theirs in zip(costs[0], costs[-1], strict=True)
        ]
    publish({"compiling": table(["program", *headings], rows)}, write=args.write)


if __name__ == "__main__":
    main()
