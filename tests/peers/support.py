"""What the checks against other libraries share."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path


def program(name: str) -> Path:
    """An executable of the build folder, brought up to date."""
    if folder := os.environ.get("GRAPHDSL_PROGRAMS"):
        return Path(folder) / name
    build = Path(os.environ["GRAPHDSL_BUILD"])
    subprocess.run(["meson", "compile", "-C", build, f"{name}:executable"], check=True)
    return next(path for path in build.rglob(name) if path.is_file())


def output_of(*command: str | Path) -> bytes:
    """What a command prints. It must succeed."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def scratch_folder(case: type[unittest.TestCase]) -> Path:
    """A folder that lasts until the tests of `case` have run."""
    folder = tempfile.TemporaryDirectory()
    case.addClassCleanup(folder.cleanup)
    return Path(folder.name)
