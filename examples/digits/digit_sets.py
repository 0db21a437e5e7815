"""The open and the sealed data set, from the handwritten digits that scikit-learn ships.

The images are the test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak,
from the UCI Machine Learning Repository: 1,797 images of 8 by 8 pixels, each pixel from 0 to 16.
"""

import random

from sklearn.datasets import load_digits

HELD_OUT = 650
NOISE = 9


def _conditions(image: list[int], rng: random.Random) -> dict[str, list[int]]:
    down, right = rng.choice([(0, 1), (0, -1), (1, 0), (-1, 0)])
    grid = {divmod(place, 8): pixel for place, pixel in enumerate(image)}
    return {
        "clean": image,
        "noisy": [max(0, min(pixel + rng.randint(-NOISE, NOISE), 16)) for pixel in image],
        "shifted": [grid.get((row - down, column - right), 0) for row, column in grid],
    }


def make_datasets() -> list[dict[str, object]]:
    """Both sets have the same 497 training images, and 650 of their own in each of three conditions."""
    images, labels = load_digits(return_X_y=True)
    digits = list(zip(images.astype(int).tolist(), labels.tolist(), strict=True))
    rng = random.Random(0)
    rng.shuffle(digits)
    train = digits[2 * HELD_OUT :]
    datasets = []
    for held_out in digits[:HELD_OUT], digits[HELD_OUT : 2 * HELD_OUT]:
        items = [
            (*variant, label) for image, label in held_out for variant in _conditions(image, rng).items()
        ]
        # So that an image's place says nothing of its condition or of which others are copies of it.
        rng.shuffle(items)
        rows = [(place, condition, label) for place, (condition, _, label) in enumerate(items)]
        files = {
            "inputs/train.json": train,
            "inputs/test.json": [image for _, image, _ in items],
            "labels/test.csv": [("id", "condition", "label"), *rows],
        }
        datasets.append(files)
    return datasets
