"""The tags that keep images on the engine. Set-up imports this too, so it needs only the standard library."""

import hashlib
import re

_HELD = "appliance-held"


def holders_under(folder: str) -> str:
    """The start of `holder()` for every home under this folder of the engine's host."""
    words = "-".join(re.findall("[a-z0-9]+", folder.lower()))
    return f"{_HELD}/{words[:150].rstrip('-')}-"


def holder(config: str) -> str:
    """The repository of one home's tags, from the path of its `config/` on the engine's host."""
    return holders_under(config) + hashlib.sha256(config.encode(errors="surrogateescape")).hexdigest()[:12]


def tag_in(repository: str, image_id: str) -> str:
    return f"{repository}:{image_id.removeprefix('sha256:')}"
