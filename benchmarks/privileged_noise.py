"""Where TRAM starts to win: real digits, and simulated graders whose mistakes the privileged columns explain.

    python benchmarks/privileged_noise.py

A share of the grades is hurried: given in a tenth of the time, with the grader's habitual answer. Grader and time
therefore explain the noise. The control shuffles both columns among the grades. All three have the default settings
and stop early on clean validation labels.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import scores_of
from digits import Digits
from processes import print_table

from whosaid.data.simulation import Crowd, simulate_grades


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hurried", type=float, nargs="+", default=[0, 0.2, 0.4, 0.6, 0.8])
    parser.add_argument("--replicates", type=int, default=5)
    arguments = parser.parse_args()
    rows = [["hurried", "grades right", "no-pi", "tram", "tram, shuffled"]]
    with tempfile.TemporaryDirectory() as scratch:
        digits = Digits(Path(scratch))
        settings = {
            "privileged": ["grader_id", "seconds"],
            "replicates": arguments.replicates,
            "backbone": {"name": "pixels", "image_size": 14},
        }
        for share in arguments.hurried:
            crowd = Crowd(graders=20, grades_per_image=1, accuracy=0.95, repeat_share=0, hurried_share=share)
            grades = simulate_grades(digits.labels, 10, crowd, seed=0)
            order = np.random.default_rng(0).permutation(len(grades.label))
            shuffled = replace(grades, grader=grades.grader[order], seconds=grades.seconds[order])
            rows.append([f"{share:.0%}", f"{(grades.label == digits.labels[grades.image]).mean():.0%}"])
            for given, methods in ((grades, ["no-pi", "tram"]), (shuffled, ["tram"])):
                for scores in scores_of(digits.config(given, settings | {"methods": methods}), digits.cache).values():
                    error, nll = scores["test"]["error"], scores["test"]["nll"]
                    rows[-1].append(f"{error['mean']:.1f} ± {error['std']:.1f} / {nll['mean']:.3f} ± {nll['std']:.3f}")
            print(*rows[-1], sep="  ", flush=True)
    print("test error % / NLL")
    print_table(rows)


if __name__ == "__main__":
    main()
