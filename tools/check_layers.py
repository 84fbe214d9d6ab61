"""Checks that each folder of the library includes only those above it in docs/architecture.md,
that each header which may compute with floats is guarded from -ffast-math, and that only one
includes the operating system's headers."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
LIBRARY = ROOT / "include" / "graphdsl"
SYSTEM_HEADER = r"#include <(sys/\w+|dlfcn|fcntl|io|process|pthread|sched|unistd|windows)\.h>"


def read_layers() -> dict[str, int]:
    """The row of each folder in the table of layers."""
    rows = re.findall(
        r"^\| (`\S+(?:/|\.hpp)`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.M
    )
    return {
        folder: i for i, row in enumerate(rows) for folder in re.findall(r"`(\S+(?:/|\.hpp))`", row)
    }


def computes_with_floats(header: str, text: str) -> bool:
    code = re.sub(r'//.*|"(?:[^"\\]|\\.)*"', "", text)
    names_floats = re.search(r"(?<!DType::)\b(f32|f64|float|double|real|infinity)\b", code)
    # These compute on template parameters.
    runs_ops = header.startswith(("ops/", "backends/"))
    return (
        "namespace" in code and header != "core/ieee.hpp" and (runs_ops or names_floats is not None)
    )


def faults(layers: dict[str, int]) -> Iterator[str]:
    def folder_of(header: str) -> str | None:
        return next((folder for folder in layers if header.startswith(folder)), None)

    for path in sorted(LIBRARY.glob("*/**/*.hpp")):
        header = path.relative_to(LIBRARY).as_posix()
        own = folder_of(header)
        if own is None:
            yield f"{header} is in no layer"
            continue
        text = path.read_text()
        is_guarded = "\nGRAPHDSL_IEEE_BEGIN\n" in text and text.endswith("\nGRAPHDSL_IEEE_END\n")
        if computes_with_floats(header, text) and not is_guarded:
            yield f"{header} needs GRAPHDSL_IEEE_BEGIN and GRAPHDSL_IEEE_END"
        if re.search(r"std::(isnan|isinf|isfinite)\(", text):
            yield f"{header} must test floats with core/ieee.hpp, which -ffast-math cannot undo"
        if header != "runtime/os.hpp" and re.search(SYSTEM_HEADER, text):
            yield f"{header} must call the operating system through runtime/os.hpp"
        for included in re.findall(r"#include <graphdsl/(\S+)>", text):
            other = folder_of(included)
            if other is None or (other != own and layers[other] >= layers[own]):
                yield f"{header} may not include {included}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(read_layers())) or None)
