"""The baseline: the digit whose mean image is nearest."""

import json
from math import dist
from pathlib import Path

import scorekit

train, test = (json.loads(Path(f"/data/{name}.json").read_bytes()) for name in ("train", "test"))
means = []
for digit in range(10):
    images = [image for image, label in train if label == digit]
    means.append([sum(pixels) / len(images) for pixels in zip(*images, strict=True)])
answers = [min(range(10), key=lambda digit: dist(image, means[digit])) for image in test]
scorekit.write_answers(["id", "label"], enumerate(answers))
