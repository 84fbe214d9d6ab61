"""Without the SDK, <graphdsl/poplar.hpp> must give one error, which says what to do.

Usage: without_sdk.py BUILD_FOLDER
"""

import sys
from pathlib import Path

from compiler import check_syntax

header = Path(__file__).parents[2] / "include/graphdsl/poplar.hpp"
output, accepted = check_syntax(sys.argv[1], header, "-w", "-xc++")
errors = [line for line in output.splitlines() if "error:" in line]
print(output)
clear = not accepted and len(errors) == 1 and "needs Graphcore's Poplar SDK 3.x" in errors[0]
print(f"test cases: 1 | {int(clear)} passed | {int(not clear)} failed")
sys.exit(not clear)
