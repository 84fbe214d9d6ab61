"""Each file here must give one short error, at its line marked `// error: text | other text`.

Usage: check.py BUILD_FOLDER
"""

import re
import sys
from pathlib import Path

from compiler import check_syntax

MOST_LINES = 30


def faults(case, output):
    lines = case.read_text().splitlines()
    ((number, marked),) = [(i + 1, line) for i, line in enumerate(lines) if "// error:" in line]
    errors = len(re.findall(r"^\S+ (?:fatal )?error:", output, re.MULTILINE))
    if errors != 1:
        yield f"{errors} errors"
    if len(output.splitlines()) > MOST_LINES:
        yield f"{len(output.splitlines())} lines"
    # The compiler quotes the marked line, and prints a computed message in pieces.
    said = "\n".join(line for line in output.splitlines() if "// error:" not in line)
    said = re.sub(r'"\}, [\w:]*(?:Says<\d+>)?\{"', "", said).replace("\\'", "'")
    for text in [*marked.split("// error:")[1].split("|"), f"{case.name}:{number}"]:
        if text.strip() not in said:
            yield f"no mention of {text.strip()}"


def main():
    cases = sorted(Path(__file__).parent.glob("*.cpp"))
    failed = 0
    for case in cases:
        output, _ = check_syntax(sys.argv[1], case)
        found = list(faults(case, output))
        print(f"{case.name}: {'; '.join(found) or f'{len(output.splitlines())} lines'}")
        if found:
            print(output)
            failed += 1
    print(f"test cases: {len(cases)} | {len(cases) - failed} passed | {failed} failed")
    sys.exit(failed)


main()
