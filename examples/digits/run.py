"""A whole climb on handwritten digits, in a throwaway appliance with a throwaway key."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from throwaway import serving


def main() -> None:
    with serving("digits", __doc__) as example:
        try:
            from digit_sets import make_datasets
        except ModuleNotFoundError:
            sys.exit("The digits come with scikit-learn: install 'receipt-appliance[example]'.")
        open_set, sealed_set = make_datasets()
        example.add_dataset("digits", open_set)
        example.add_dataset("digits-sealed", sealed_set, sealed=True)
        folder = example.with_scorekit(Path(__file__).parent)
        candidates = folder / "candidates"
        example.open("digits", folder / "plan.toml")
        for name in ("nearest", "crowd", "ink-only", "cheat"):
            example.attempt("digits", candidates / name)
        example.attempt("digits", candidates / "nearest", "nearest-again", status=1)
        example.attempt("digits", candidates / "jittered")
        example.close("digits")


if __name__ == "__main__":
    main()
