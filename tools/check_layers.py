"""Checks that each folder of the library includes only those above it in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
LIBRARY = ROOT / "include" / "graphdsl"


def read_layers() -> dict[str, int]:
    """The row of each folder in the table of layers."""
    rows = re.findall(r"^\| (`\S+/`.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    return {folder: i for i, row in enumerate(rows) for folder in re.findall(r"`(\S+/)`", row)}


def faults(layers: dict[str, int]) -> Iterator[str]:
    def folder_of(header: str) -> str | None:
        return next((folder for folder in layers if header.startswith(folder)), None)

    for path in sorted(LIBRARY.glob("*/**/*.hpp")):
        header = path.relative_to(LIBRARY).as_posix()
        own = folder_of(header)
        if own is None:
            yield f"{header} is in no layer"
            continue
        for included in re.findall(r"#include <graphdsl/(\S+)>", path.read_text()):
            other = folder_of(included)
            if other is None or (other != own and layers[other] >= layers[own]):
                yield f"{header} may not include {included}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(read_layers())) or None)
