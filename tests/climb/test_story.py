"""Notes and diffs of real climbs, as the terminal, JSON, the report and the gateway tell them."""

import html
import json

import pytest

from appliance.admin.prune import prune
from appliance.client.views import MAX_NOTE_CHARACTERS
from appliance.climb.signed_plan import Sealed
from appliance.experiment.render import changes
from appliance.experiment.render.changes import MAX_FILE_BYTES, STEP_LIMITS, read_changes
from appliance.experiment.render.report import read_report
from tests.climb.climber import Climber, solver
from tests.climb.samples import SEALED
from tests.support.gateway import Gateway

pytestmark = pytest.mark.engine

HOSTILE = "</q><script>alert(1)</script>\x1b[2J\u202e{{7*7}}\nIs the gain real? Yes."
SPELLED = "</q><script>alert(1)</script>\\x1b[2J\\u202e{{7*7}}"


@pytest.fixture(scope="module")
def story(shared):
    """#0 and #2 were accepted and #1 was not, and then #1 was sent three times more."""
    climber = Climber(shared)
    climber.climb = climber.open(sealed=climber.sealed())
    words = ["climb", "try", climber.climb, climber.folder(solver(12)), "--wait", "--json", "--note", HOSTILE]
    climber.first = json.loads(shared.cli(*words).stdout)["job_id"]
    climber.loser = climber.attempt(climber.climb, solver(3), text="long " * 100_000).job_id
    climber.winner = climber.attempt(climber.climb, solver(19), files={"<i>.txt": HOSTILE}).job_id
    for _ in range(3):
        climber.attempt(climber.climb, solver(3))
    return climber


def changes_of(climber, climb):
    return read_changes(climber.client, climber.overview(climb))


def counts_in(diff):
    """The old and the new number of right answers, from the line of `solver` that holds it."""
    (main,) = (file for file in diff.files if file.path == "main.py")
    return [int(line.text.split(">= ")[1].split(")")[0]) for line in main.lines if ">= " in line.text]


def test_notes_are_bounded_text_everywhere(story):
    cli = story.appliance.cli
    notes = json.loads(cli("climb", "show", story.climb, "--json").stdout)["notes"]
    assert notes == {story.first: HOSTILE, story.loser: ("long " * 200)[: MAX_NOTE_CHARACTERS - 1] + "…"}
    assert "(over 700 more characters)" in cli("climb", "show", story.climb).stdout
    for options in [], ["--all"]:
        shown = cli("climb", "show", story.climb, *options).stdout
        assert f"note | {SPELLED}" in shown and "\nIs the gain" not in shown and len(shown) < 5000
    report = read_report(story.client, story.climb)
    assert SPELLED in html.unescape(report) and "<script" not in report and "<i>.txt" not in report


def test_repeats_are_folded_and_are_no_attempts(story):
    shown = story.appliance.cli("climb", "show", story.climb).stdout
    for text in shown, read_report(story.client, story.climb):
        assert text.count("CANDIDATE_ALREADY_TRIED") == 1 and "3 of 20" in text
        assert "3 in a row" in text and "the same files as #1" in text
    assert story.appliance.cli("climb", "show", story.climb, "--all").stdout.count("ALREADY_TRIED") == 3


def test_the_winner_is_set_against_the_packed_baseline_and_each_step_against_the_last(story):
    found = changes_of(story, story.climb)
    assert found.baseline == "the baseline that is packed in the plan" and counts_in(found.winner) == [8, 19]
    assert {number: (diff.against, counts_in(diff)) for number, diff in found.steps.items()} == {
        0: ("the baseline", [8, 12]),
        2: ("#0", [12, 19]),
    }
    assert [(file.path, file.status) for file in found.winner.files] == [
        ("<i>.txt", "added"),
        ("main.py", "changed"),
    ]


def test_the_gateway_links_each_attempt_and_is_asked_nothing_about_a_rejected_one(story, monkeypatch):
    with Gateway(story.home) as gateway:
        client, asked = gateway.client("viewer"), []
        send = client.transport._send
        monkeypatch.setattr(
            client.transport, "_send", lambda request: asked.append(request.url.path) or send(request)
        )
        assert read_report(client, story.climb) == read_report(story.client, story.climb)
        page, front = (
            gateway.http().get(gateway.url + path).text for path in (f"/climbs/{story.climb}", "/")
        )
    assert story.winner in str(asked) and story.loser not in str(asked)
    for number, job_id in enumerate([story.first, story.loser, story.winner]):
        assert f'<a href="../jobs/{job_id}">#{number}</a>' in page and job_id not in front
    assert front.count(f'href="./climbs/{story.climb}"') == 1 and "ALREADY_TRIED" not in front


def test_the_winner_counts_as_read_only_if_its_own_files_were_in_the_signed_plan(story, climber, monkeypatch):
    assert story.overview(story.climb).winner_was_packed is False
    climb = climber.open(candidates=[climber.digest(solver(6)), str(climber.folder(solver(9)))])
    said = set()
    for right, was_packed in (6, False), (9, True):
        climber.attempt(climb, solver(right))
        said.add((overview := climber.overview(climb)).who_read_it)
        assert overview.winner_was_packed is was_packed
    describe = climber.client.job
    monkeypatch.setattr(
        climber.client, "job", lambda job_id: describe(job_id).model_copy(update={"files": []})
    )
    assert (overview := climber.overview(climb)).winner_was_packed is None
    assert len(said | {overview.who_read_it}) == 3


def test_a_baseline_that_an_earlier_plan_did_not_pack_is_a_tried_candidate_or_else_the_first_accepted(
    climber,
):
    climb = climber.open()
    sealed = Sealed.parse(SEALED | {"baseline": climber.digest(solver(4))})

    def changes_after(right):
        climber.attempt(climb, solver(right))
        overview = climber.overview(climb)
        plan = overview.plan.model_copy(update={"schema_version": 2, "sealed": sealed})
        return read_changes(climber.client, overview.model_copy(update={"plan": plan}))

    assert changes_after(6).winner is None
    found = changes_after(9)
    assert found.baseline == "#0, the first accepted attempt, as the plan's baseline has not been tried"
    assert counts_in(found.winner) == [6, 9]
    found = changes_after(4)
    assert (found.baseline, counts_in(found.winner)) == ("the baseline, which was tried as #2", [4, 9])


def test_big_binary_and_changed_files_are_named_and_not_shown(climber, monkeypatch, tamper):
    climb = climber.open()
    climber.attempt(climb, solver(1), files={"crlf": "a\nb\n", "gone": "a"})
    files = {"big": "x" * (MAX_FILE_BYTES + 1), "binary": "\0", "crlf": "a\r\nb\r\n", "long": "line\n" * 5000}
    winner = climber.home.job(climber.attempt(climb, solver(2), files=files | {"swapped": "signed"}).job_id)
    tamper(winner.input / "swapped", "forged")
    found = changes_of(climber, climb)
    assert found.baseline.endswith("as the plan names no baseline")
    assert {file.path: file.remark or (file.added, file.removed) for file in found.winner.files} == {
        "big": f"not shown: it is larger than {MAX_FILE_BYTES} bytes",
        "binary": "not shown: it is not UTF-8 text",
        "crlf": "only in its line endings or byte order mark",
        "gone": (0, 1),
        "long": (5000, 0),
        "main.py": (1, 1),
        "swapped": "not shown: it is not the file on record",
    }
    step = found.steps[1]
    assert counts_in(step) == [1, 2] and sum(len(file.lines) for file in step.files) <= STEP_LIMITS[1]

    # Enough for `long` once, so the winner's diff leaves too little for the step's.
    monkeypatch.setattr(changes, "MAX_COMPARED_LINES", 6000)
    found = changes_of(climber, climb)
    assert (found.winner.files[4].added, counts_in(found.steps[1])) == (5000, [1, 2])
    assert found.steps[1].files[4].remark == "not shown: a report compares 6000 lines"

    monkeypatch.setattr(changes, "MAX_COMPARED_FILES", 2)
    assert changes_of(climber, climb).winner.files[2].remark == "not shown: a report compares 2 files"

    # A running worker would mend a damaged job.json, so the client is made to misreport it.
    overview, describe = climber.overview(climb), climber.client.job
    monkeypatch.setattr(
        climber.client, "job", lambda job_id: describe(job_id).model_copy(update={"files": []})
    )
    assert read_changes(climber.client, overview).winner.fault.endswith("is not the one on record")
    monkeypatch.setattr(climber.client, "job", lambda job_id: describe("absent"))
    assert "cannot be listed" in read_changes(climber.client, overview).winner.fault


def test_a_pruned_climb_keeps_its_notes_and_the_winners_diff(own_climber):
    climber = own_climber
    climb = climber.open(sealed=climber.sealed())
    first = climber.attempt(climb, solver(12), text="a first guess").job_id
    climber.attempt(climb, solver(19))
    climber.close(climb)
    prune(climber.home, -120, on_each=str)
    found = changes_of(climber, climb)
    assert climber.overview(climb).notes == {first: "a first guess"} and counts_in(found.winner) == [8, 19]
    assert found.steps[1].files[0].remark == "not shown: it cannot be read, and may have been pruned"
