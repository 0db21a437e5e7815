"""A whole climb on handwritten digits, in a throwaway appliance with a throwaway key."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from throwaway import serving

HERE = Path(__file__).parent
CANDIDATES = HERE / "candidates"


def main() -> None:
    with serving("digits", __doc__) as example:
        try:
            from digit_sets import make_datasets
        except ModuleNotFoundError:
            sys.exit("The digits come with scikit-learn: install 'receipt-appliance[example]'.")
        open_set, sealed_set = make_datasets()
        example.add_dataset("digits", open_set)
        example.add_dataset("digits-sealed", sealed_set, sealed=True)
        example.open("digits", HERE / "plan.toml")
        for name in ("centroid", "nearest", "crowd", "ink-only", "cheat"):
            example.attempt("digits", CANDIDATES / name)
        example.attempt("digits", CANDIDATES / "nearest", "nearest-again", status=1)
        example.attempt("digits", CANDIDATES / "jittered")
        example.close("digits")


if __name__ == "__main__":
    main()
