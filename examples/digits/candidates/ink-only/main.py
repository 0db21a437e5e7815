"""Sees only which pixels have any ink, and tries each shift. It gains on shifts by giving up on noise."""

import json
from pathlib import Path

import scorekit


def ink(image):
    return sum(1 << place for place, pixel in enumerate(image) if pixel)


train, test = (json.loads(Path(f"/data/{name}.json").read_bytes()) for name in ("train", "test"))
known = [((ink(image) << 8 >> by) % 2**64, label) for image, label in train for by in (0, 7, 8, 9, 16)]
answers = [min(known, key=lambda one: (one[0] ^ seen).bit_count())[1] for seen in map(ink, test)]
scorekit.write_answers(["id", "label"], enumerate(answers))
