"""Two climbs on a noisy regression: a real change is confirmed, and a lucky seed is not.

The second climb's report goes beside the first, with -luck in its name.
"""

import shutil
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from throwaway import serving


def main() -> None:
    with serving("regression", __doc__) as example:
        try:
            from patient_sets import make_datasets
        except ModuleNotFoundError:
            sys.exit("The data come with scikit-learn: install 'receipt-appliance[example]'.")
        open_set, first_sealed, second_sealed = make_datasets()
        example.add_dataset("diabetes", open_set)
        example.add_dataset("diabetes-sealed", first_sealed, sealed=True)
        example.add_dataset("diabetes-sealed-2", second_sealed, sealed=True)
        folder = example.with_scorekit(Path(__file__).parent)

        example.open("real-change", folder / "plan.toml")
        example.attempt("real-change", folder / "candidates/standardised")
        example.close("real-change")

        # Attempts have the plan's seed, with which this shuffle happens to win. A closing has fresh seeds.
        lucky = shutil.copytree(folder / "candidates/raw", example.work / "lucky") / "main.py"
        lucky.write_text(lucky.read_text().replace("scorekit.seed()", "scorekit.seed() + 1"))
        example.open("luck", folder / "luck.toml")
        example.attempt("luck", lucky.parent)
        example.close("luck", example.report.with_stem(f"{example.report.stem}-luck"))


if __name__ == "__main__":
    main()
