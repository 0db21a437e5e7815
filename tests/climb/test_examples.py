"""The examples that compare methods or verify an answer, run as their users run them."""

import base64
import re
import runpy
import subprocess
import sys

import pytest

from tests.support.home import CHECKOUT, write_files

EXAMPLES = CHECKOUT / "examples"
GRID = [(0.1 + 0.2 * column, 0.1 + 0.2 * row, 0.1) for row in range(5) for column in range(5)]


def run_example(name, folder):
    """What it printed, and its report."""
    command = [sys.executable, "-B", EXAMPLES / name / "run.py", "--report", folder / "report.html"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, (folder / "report.html").read_text()


def shown(said, climb):
    """What `climb show` printed, on one line."""
    return " ".join(said.partition(f"$ appliance climb show {climb}\n")[2].partition("\n$ ")[0].split())


def headline(report):
    return re.search(r"<h1[^>]*>(.*?)</h1>", report)[1]


def sum_of_radii(folder):
    return runpy.run_path(EXAMPLES / "circles/scorer/main.py")["sum_of_radii"](folder)


@pytest.mark.engine
def test_the_digits_example_confirms_an_honest_gain_and_nothing_else(tmp_path):
    said, report = run_example("digits", tmp_path)
    for line in (
        "nearest  accepted",
        "crowd  rejected: no improvement",
        "ink-only  rejected: ZERO",
        "cheat  rejected: ZERO",
        "nearest-again  refused: CANDIDATE_ALREADY_TRIED",
        "jittered  accepted",
    ):
        assert f"\n{line}" in said
    assert re.search(r"\bCONFIRMED", shown(said, "digits")) and headline(report).startswith("Yes")


@pytest.mark.engine
def test_in_a_noisy_regression_a_real_change_is_confirmed_and_a_lucky_seed_is_not(tmp_path):
    said, report = run_example("regression", tmp_path)
    assert "\nstandardised  accepted" in said and "\nlucky  accepted" in said
    assert re.search(r"\bCONFIRMED", shown(said, "real-change")) and "NOT_CONFIRMED" in shown(said, "luck")
    assert headline(report).startswith("Yes") and "Efron" in report
    assert not headline((tmp_path / "report-luck.html").read_text()).startswith("Yes")


@pytest.mark.engine
def test_a_faster_function_is_confirmed_and_a_fast_wrong_one_is_rejected(tmp_path):
    said, report = run_example("speed", tmp_path)
    assert "\ncareless  rejected" in said and "past the guard's limit: correct" in said
    assert "\nbisecting  accepted" in said
    assert re.search(r"\bCONFIRMED.* times as fast .* in 5 timed pairs", shown(said, "speed"))
    assert headline(report).startswith("Yes") and "times as fast" in report and " s faster" in report


@pytest.mark.engine
def test_the_packing_in_the_report_is_the_one_that_was_verified(tmp_path):
    said, report = run_example("circles", tmp_path)
    assert "\noverlapping  rejected" in said and "two circles overlap" in said
    assert re.search(r"\bVERIFIED", shown(said, "circles"))
    found = re.search(r"radii sum to ([\d.]+): .* of the best published, 2.63598308", said)[1]
    assert float(found) > 2.6 and found in report and "2.63598308 (Wang" in report
    (picture,) = set(re.findall(r"data:image/svg\+xml;base64,([\w+/=]+)", report))
    drawn = write_files(tmp_path / "drawn", {"packing.svg": base64.b64decode(picture)})
    assert sum_of_radii(drawn) == pytest.approx(float(found), abs=1e-8)


@pytest.mark.parametrize(
    ("last", "added", "others", "message"),
    [
        ((0.2, 0.2, 0.041421356238), "", {}, "overlap"),  # Too large by less than 1e-12.
        ((0.0, 0.2, 0.001), "", {}, "crosses the square's edge"),
        ((0.2, 0.2, 0.04), "<style>circle { r: 0.2px }</style>", {}, "in the scorer's form"),
        ((0.2, 0.2, 0.04), "", {"flattering.svg": "<svg/>"}, "nothing else"),
    ],
)
def test_the_packings_scorer_allows_no_overlap_and_no_other_picture(tmp_path, last, added, others, message):
    drawing = runpy.run_path(EXAMPLES / "circles/drawing.py")["draw"]([*GRID, last])
    write_files(tmp_path, {"packing.svg": drawing.replace("</svg>", f"{added}</svg>")} | others)
    with pytest.raises(ValueError, match=message):
        sum_of_radii(tmp_path)
