"""A function made faster while it stays correct, timed by the worker on inputs that no attempt has seen."""

import random
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from throwaway import serving

SEQUENCES, LENGTH, VALUES = 10, 1800, 200


def longest_rise(numbers: list[int]) -> int:
    """The right answer, by a way that no candidate uses: the longest rise that ends in each value."""
    ending_in = [0] * VALUES
    for number in numbers:
        ending_in[number] = 1 + max(ending_in[:number], default=0)
    return max(ending_in)


def make_dataset(seed: int) -> dict[str, object]:
    rng = random.Random(seed)
    sequences = [rng.choices(range(VALUES), k=LENGTH) for _ in range(SEQUENCES)]
    lengths = enumerate(map(longest_rise, sequences))
    return {"inputs/sequences.json": sequences, "labels/test.csv": [("id", "length"), *lengths]}


def main() -> None:
    with serving("speed", __doc__) as example:
        example.add_dataset("sequences", make_dataset(1))
        example.add_dataset("sequences-sealed", make_dataset(2), sealed=True)
        folder = example.with_scorekit(Path(__file__).parent)
        example.open("speed", folder / "plan.toml")
        for name in ("careless", "bisecting"):
            example.attempt("speed", folder / "candidates" / name)
        example.close("speed")


if __name__ == "__main__":
    main()
