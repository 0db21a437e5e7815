"""The digit of the nearest training image."""

import json
from math import dist
from pathlib import Path

import scorekit

train, test = (json.loads(Path(f"/data/{name}.json").read_bytes()) for name in ("train", "test"))
answers = [min(train, key=lambda known: dist(image, known[0]))[1] for image in test]
scorekit.write_answers(["id", "label"], enumerate(answers))
