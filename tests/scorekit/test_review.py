"""A review folds the signer's own scorekit, and no other."""

from pathlib import Path

import pytest

from appliance import scorekit
from tests.client.unserved import UnservedHome, flat

OWN = Path(scorekit.__file__).read_text()
LAST = OWN.splitlines()[-1].strip()[:30]


@pytest.fixture
def review(tmp_path):
    unserved = UnservedHome(tmp_path)

    def review(source, **options):
        job_id = unserved.submit({"main.py": "import scorekit\n", "scorekit.py": source})
        return flat(" ".join(unserved.review(job_id, **options)))

    return review


def test_the_signers_own_copy_is_one_line_and_no_warning(review):
    shown = review(OWN)
    assert "your own copy of scorekit" in shown and LAST not in shown and "WARNING" not in shown


@pytest.mark.parametrize("options", [{"full": True}, {"show": ["scorekit.py"]}])
def test_it_is_shown_when_asked_for(review, options):
    assert LAST in review(OWN, **options)


def test_a_copy_that_differs_at_its_very_end_is_shown_whole(review):
    shown = review(OWN + "BLOCKS = 2\n")
    assert "BLOCKS = 2" in shown and "your own copy" not in shown and "NOT SHOWN" not in shown
