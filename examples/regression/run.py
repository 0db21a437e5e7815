"""Two climbs on a noisy regression: a real change is confirmed, and a comment is not.

The second climb's report goes beside the first, with -comment in its name.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from throwaway import serving

HERE = Path(__file__).parent
CANDIDATES = HERE / "candidates"


def main() -> None:
    with serving("regression", __doc__) as example:
        try:
            from patient_sets import make_datasets
        except ModuleNotFoundError:
            sys.exit("The data come with scikit-learn: install 'receipt-appliance[example]'.")
        open_set, sealed_set = make_datasets()
        example.add_dataset("diabetes", open_set)
        example.add_dataset("diabetes-sealed", sealed_set, sealed=True)

        example.open("real-change", HERE / "plan.toml")
        example.attempt("real-change", CANDIDATES / "raw")
        example.attempt("real-change", CANDIDATES / "standardised")
        example.close("real-change")

        # As its climb's only attempt it is sure to win, and so to meet the baseline on the sealed set.
        commented = example.work / "commented"
        commented.mkdir()
        (commented / "main.py").write_text("# A clever idea.\n" + (CANDIDATES / "raw/main.py").read_text())
        example.open("comment", HERE / "comment.toml")
        example.attempt("comment", commented)
        example.close("comment", example.report.with_stem(f"{example.report.stem}-comment"))


if __name__ == "__main__":
    main()
