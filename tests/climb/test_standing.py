"""What the terminal, the report and the list make of each state of a climb, from its records alone."""

import html
import re

import pytest

from appliance.climb.answer import Setting
from appliance.climb.confirmation import compare, confirm, not_confirmed
from appliance.climb.records import Rematch, RematchPair
from appliance.climb.scores import gather
from appliance.climb.tally import Tally
from appliance.core.canonical import digest_value
from appliance.core.codes import NOT_OPENED, Code
from appliance.core.verdict import Admission, Baseline, Verdict
from appliance.experiment.render.plots import gauge_plot, score_plot
from appliance.experiment.render.report import MAX_LISTED_CANDIDATES, render_report
from appliance.experiment.render.terminal import describe_leader, overview_lines
from appliance.experiment.render.wording import describe_rematch, outcome
from appliance.experiment.results.overview import overview_of
from tests.climb.samples import SEALED, attempts, closing, signed_plan

GAUGES = {"gauges": {"a": {}, "recall": {}}, "guards": {"answered": {"at_least": 0.5}}}
PLAN = signed_plan(schema_version=3, sealed=SEALED, plan=GAUGES)
OPEN = {"a": 0.375, "recall": 0.375, "answered": 1}
BASELINE = Baseline(score=0.375, gauges=OPEN, runs=[OPEN], replaced=0)
WON = attempts(PLAN, [{"a": 0.75, "recall": 0.75, "answered": 1}])
_RECORD = {"time": "2030-01-01T00:00:00Z", "audience": "a", "job_id": "c", "receipt_name": "r"}
ADMISSION = Admission(
    **_RECORD,
    log_index=0,
    job_kind="climb",
    job_digest=digest_value("plan"),
    route="python",
    submitter="planner",
    nonce="0" * 32,
    receipt_digest=digest_value("receipt"),
    signers=[],
    worker="w",
)


def verdict(code, admission_index=0, **fields):
    return Verdict(
        **_RECORD, code=code, step=10, detail="its detail", admission_index=admission_index, **fields
    )


OPENING = [ADMISSION, verdict(Code.CLIMB_OPENED, baseline=BASELINE)]


def texts(overview):
    page = re.sub("</?code>", "`", render_report(overview))
    return "\n".join(overview_lines(overview, 50)), html.unescape(page)


def run(right, recall, answered=1):
    return {"a": [1] * right + [0] * (20 - right), "recall": recall, "answered": answered}


def closed(before, after, made=30, look=1, plan=PLAN):
    tally = Tally(names=("a",))
    for _ in range(made):
        tally = tally.with_run(plan.plan, gather(plan.plan, before), is_winner=False)
        tally = tally.with_run(plan.plan, gather(plan.plan, after), is_winner=True)
    found = confirm(plan.plan, tally, Setting(0.05, plan.runs, look))
    return overview_of("c", plan, [*OPENING, *WON, closing(WON, found)])


def test_a_climb_is_opening_until_its_own_verdict_whatever_its_runs_say():
    overview = overview_of("c", PLAN, [ADMISSION, verdict(Code.COMPARISON_RUN_ENDED, admission_index=1)])
    assert (overview.status, overview.answer.word, overview.best) == ("opening", "UNKNOWN", None)
    assert all(overview.answer.headline in text for text in texts(overview))


@pytest.mark.parametrize("end", [[], [closing([], not_confirmed("it did not open", None))]])
@pytest.mark.parametrize("code", NOT_OPENED)
def test_a_climb_that_did_not_open_names_the_check_before_and_after_it_is_ended(code, end):
    overview = overview_of("c", PLAN, [ADMISSION, verdict(code), *end])
    answer = overview.answer
    assert (overview.status, overview.attempts_left, answer.word) == ("not_opened", 0, "NOT_OPENED")
    assert (answer.result, answer.reason) == (code, "its detail") and code in answer.headline
    assert all("its detail" in text and "NOT_CONFIRMED" not in text for text in texts(overview))


def test_the_baseline_leads_until_an_attempt_is_accepted():
    overview = overview_of("c", PLAN, OPENING)
    assert (overview.status, overview.best, overview.winner_id) == ("open", 0.375, None)
    assert "baseline" in describe_leader(overview) and overview.who_read_it is None
    assert all(text.count("0.375") >= 4 for text in texts(overview))

    overview = overview_of("c", PLAN, [*OPENING, *WON])
    assert (overview.best, overview.winner_id, overview.baseline) == (0.75, "try-0", BASELINE)
    for plot in score_plot(overview), gauge_plot(overview, "a"):
        first, second = sorted(plot.marks, key=lambda mark: mark.x)
        assert (first.kind, second.kind) == ("baseline", "accepted") and plot.height > first.y > second.y
        assert plot.leader.startswith(f"M{first.x} {first.y}H") and plot.x_ticks == [(second.x, "#0")]


def test_a_yes_is_its_claim_and_shows_what_got_worse():
    overview = closed(run(8, 0.875), run(19, 0.625, answered=0.75))
    answer, found = overview.answer, overview.closing.confirmation
    assert (answer.word, answer.headline) == ("YES", f"Yes: {found.claim}.")
    assert [tuple(dict(each).values()) for each in answer.figures] == [
        ("score", "score", found.score.baseline, found.score.winner, False),
        ("a", "gauge", 0.4, 0.95, False),
        ("recall", "gauge", 0.875, 0.625, True),
        ("answered", "guard", 1, 0.75, True),
    ]
    assert "recall, answered" in answer.cautions[0]
    terminal, page = texts(overview)
    assert terminal.count("WORSE") == page.count('<tr class="worse">') == 2
    assert all(f"{found.score.winner:g}" in text for text in (terminal, page))


def test_each_reason_for_not_saying_yes_has_its_own_headline():
    answers = [
        closed(run(8, 0.9), run(19, 0.9), look=2).answer,
        closed(run(8, 0.9), run(8, 0.9), made=10).answer,
        closed(run(8, 0.9), run(19, 0.1)).answer,
        closed(run(8, 0.9), run(19, 0.9, answered=0)).answer,
        closed(run(8, 0.9), run(9, 0.9)).answer,
        closed(run(8, 0.9), run(19, 0.9) | {"a": [1]}, made=1).answer,
    ]
    assert {answer.word for answer in answers} == {"NOT_SHOWN"}
    assert len({answer.headline for answer in answers}) == len(answers)
    assert "look 2" in answers[0].headline and "10 of 30" in answers[1].headline
    assert answers[2].figures[0].is_worse and all(answer.figures for answer in answers)


def test_a_generated_plan_needs_no_data_set_and_speaks_of_no_look():
    sealed = SEALED | {"dataset": None, "generated": True}
    plan = signed_plan(schema_version=3, dataset=None, sealed=sealed, plan=GAUGES)
    assert "sealed set" not in overview_of("c", plan, OPENING).answer.headline
    overview = closed(run(8, 0.9), run(19, 0.9), plan=plan)
    assert overview.answer.word == "YES" and all("look 1" not in text for text in texts(overview))


def test_an_old_yes_says_that_its_test_was_weaker():
    plan = signed_plan(schema_version=2, sealed=SEALED, plan=GAUGES)
    found = compare(plan.plan, ["a"], [run(8, 0.9)], [run(19, 0.9)])
    found = found.model_copy(update={"claim": None, "values": {}, "score": None})
    overview = overview_of("c", plan, [ADMISSION, verdict(Code.CLIMB_OPENED), *WON, closing(WON, found)])
    assert overview.answer.word == "YES" and "weaker" in overview.answer.headline
    assert "version 2" in overview.answer.cautions[0] and "Most runs" not in render_report(overview)


AS_EARLIER_VERSIONS_WROTE_IT = {
    "detail": "NOT_CONFIRMED: it had to close, and could run nothing more: SCHEMA_VERSION_NOT_ACCEPTED: old"
}


@pytest.mark.parametrize("fields", [{"ended_by": "upgrade"}, AS_EARLIER_VERSIONS_WROTE_IT])
@pytest.mark.parametrize("tried", [[], WON])
def test_a_climb_that_an_upgrade_ended_gives_no_verdict_on_the_gain_and_points_to_a_successor(tried, fields):
    ended = closing(tried, not_confirmed("too old", None)).model_copy(update=fields)
    overview = overview_of("c", signed_plan(schema_version=2, sealed=SEALED, plan=GAUGES), [*tried, ended])
    assert (overview.status, overview.answer.word) == ("closed", "UNKNOWN")
    assert all("`appliance climb start`" in text for text in texts(overview))


def test_words_that_an_agent_chose_do_not_pass_for_an_upgrade():
    ended = closing(WON, not_confirmed("it failed", None))
    ended = ended.model_copy(
        update={"detail": f"NOT_CONFIRMED: {Code.SCHEMA_VERSION_NOT_ACCEPTED} got worse"}
    )
    assert overview_of("c", PLAN, [*OPENING, *WON, ended]).answer.word == "NOT_SHOWN"


@pytest.mark.parametrize("cause", ["no_improvement", "target_reached", "tied_by_rounding", "rematch_lost"])
def test_a_rejection_is_named_by_its_field_whatever_its_reason_says(cause):
    rejected = WON[0].model_copy(update={"accepted": False, "rejected_for": cause, "reason": "other words"})
    assert outcome(rejected) == f"rejected: {cause.replace('_', ' ')}"


def test_a_senders_name_is_short_text_beside_each_attempt():
    hostile = "<script>\x1b[2J\nWinner: #9\u202e" + "x" * 200
    first, second = attempts(PLAN, [OPEN | {"a": 0.5}, OPEN | {"a": 0.75}])
    records = [
        first.model_copy(update={"submitter": "alice"}),
        second.model_copy(update={"submitter": hostile}),
    ]
    overview = overview_of("c", PLAN, [*OPENING, *records])
    for text in texts(overview):
        assert "alice" in text and text.count("<script>\\x1b[2J\\nWinner: #9\\u202e") == 2
        assert "x" * 65 not in text and overview.who_read_it in text
    assert "<script" not in render_report(overview) and describe_leader(overview).isprintable()


@pytest.mark.parametrize(
    ("leader", "said"), [({"a": 0.25}, "baseline a 0.25, leaving out the 1"), ({}, "failed")]
)
def test_a_rematch_names_the_baseline_and_its_failed_runs(leader, said):
    pairs = [
        RematchPair(seed=0, challenger_first=True, challenger={"a": 1}, leader=each) for each in ({}, leader)
    ]
    rematch = Rematch(leader_id="c", first_gauges={"a": 1}, pairs=pairs, replaced=0, failure=None)
    words = describe_rematch(WON[0].model_copy(update={"rematch": rematch}))
    assert "the baseline" in words and said in words


def test_a_report_names_only_the_first_of_many_listed_candidates():
    listed = [digest_value(number) for number in range(500)]
    page = render_report(
        overview_of("c", signed_plan(schema_version=3, candidates=listed, open_candidates=False), [])
    )
    assert sum(digest in page for digest in listed) == MAX_LISTED_CANDIDATES and "480, which" in page
