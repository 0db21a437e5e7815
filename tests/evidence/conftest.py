import shutil

import pytest

from tests.evidence import keep
from tests.support.home import Appliance


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """An appliance that ran the job `hello` and the climb `ascent`, refused `late`, and was stopped."""
    with Appliance(tmp_path_factory.mktemp("finished")) as made:
        made.start()
        keep.run_job(made)
        shutil.copy(made.home.checkpoint, made.folder / "early.checkpoint")
        made.approve(made.submit(id="late"), max_wall_seconds=10**6)
        assert not made.wait("late").ok
        keep.run_climb(made)
        made.stop()
        keep.gather(made, made.folder / "handed", job="hello", climb="ascent")
        yield made


@pytest.fixture
def handed(finished, tmp_path):
    """The test's own copy of `job/`, `climb/`, `appliance.json` and `allowed_signers`."""
    return shutil.copytree(finished.folder / "handed", tmp_path / "handed")
