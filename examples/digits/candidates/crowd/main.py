"""A vote among the 25 nearest training images: a fair idea that turns out worse."""

import json
from math import dist
from pathlib import Path
from statistics import mode

import scorekit

train, test = (json.loads(Path(f"/data/{name}.json").read_bytes()) for name in ("train", "test"))
ranked = (sorted(train, key=lambda known: dist(image, known[0])) for image in test)
answers = [mode(label for _, label in neighbours[:25]) for neighbours in ranked]
scorekit.write_answers(["id", "label"], enumerate(answers))
