"""What a run on LabelMe takes after a change that should train little or nothing, against its cold run.

    python benchmarks/reuse.py

It runs Table 1 at fixed settings, the cheapest cold run and so the hardest to beat.
"""

import argparse
import tempfile
from pathlib import Path

from processes import print_table
from runs import FIXED_TABLE_1, Run

from whosaid.config.method_registry import TABLE_1

CHANGES = {
    "margin": "promotion.margin=1",
    "threshold": "referral.sensitivity=95",
    "majority added": f"methods=[{', '.join(TABLE_1)}, majority]",
}


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = Run("labelme", Path(scratch), *FIXED_TABLE_1)
        cold = run.start().seconds
        rows = [["change", "s", "of cold", "trained"], ["cold", f"{cold:.1f}", "1", "all"]]
        for name, override in CHANGES.items():
            seconds = run.start(override).seconds
            trained = [method for method in run.results["methods"] if method not in run.results["reused"]]
            rows.append([name, f"{seconds:.1f}", f"{seconds / cold:.2f}", ", ".join(trained) or "nothing"])
    print_table(rows)


if __name__ == "__main__":
    main()
