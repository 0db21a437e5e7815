import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.home import CHECKOUT


@pytest.mark.parametrize(("ci", "outcome"), [("", "skipped"), ("true", "failure")])
def test_absent_vectors_are_skipped_except_in_ci(tmp_path, ci, outcome):
    """In a checkout that has no `shared` beside it."""
    checkout, report = tmp_path / "checkout", tmp_path / "report.xml"
    shutil.copytree(CHECKOUT / "tests/support", checkout / "tests/support")
    shutil.copy(CHECKOUT / "tests/evidence/test_merkle.py", checkout)
    subprocess.run(
        [sys.executable, "-m", "pytest", "test_merkle.py", "-k", "public_vectors", f"--junitxml={report}"],
        cwd=checkout,
        env=os.environ | {"CI": ci, "PYTHONPATH": str(CHECKOUT)},
        capture_output=True,
    )
    assert {child.tag for case in ElementTree.parse(report).iter("testcase") for child in case} == {outcome}
