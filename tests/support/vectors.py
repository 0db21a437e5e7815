"""The public test vectors, which are kept beside the checkout and not in it."""

import os

import pytest

from tests.support.home import CHECKOUT

VECTORS = CHECKOUT.parent / "shared" / "vectors"
# In CI such a test always runs, and so fails if its file is absent.
needs_vectors = pytest.mark.skipif(
    not (VECTORS.is_dir() or os.environ.get("CI")), reason="../shared/vectors is absent"
)
