"""Totals the test cases of all suites in Meson's log. A suite that crashed is one failure."""

import json
import re
import sys
from pathlib import Path


def main() -> None:
    passed = failed = 0
    for line in Path(sys.argv[1]).read_text().splitlines():
        suite = json.loads(line)
        totals = re.search(r"test cases:.*?(\d+) passed \| +(\d+) failed", suite["stdout"])
        broken = int(suite["result"] not in ("OK", "SKIP"))
        passed += int(totals[1]) if totals else int(suite["result"] == "OK")
        failed += max(int(totals[2]) if totals else 0, broken)
    print(f"{passed} passed, {failed} failed")


if __name__ == "__main__":
    main()
