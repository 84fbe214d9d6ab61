"""Times small problems against C++ that is written by hand. Usage: small.py [--write]"""

import subprocess
import sys

import report


def main() -> None:
    subprocess.run([report.ROOT / "tools/install-packages", "libceres-dev"], check=True)
    program = report.build("bench/small_problems")
    report.prepare_for_peers(1, {})
    table = subprocess.run([program], stdout=subprocess.PIPE, text=True, check=True).stdout
    report.publish({"small": f"{table}\n{report.machine()}."}, "--write" in sys.argv)


if __name__ == "__main__":
    main()
