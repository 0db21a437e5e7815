import json
from array import array
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.climb.answer import Setting
from appliance.climb.confirmation import confirm
from appliance.climb.description import describe
from appliance.climb.gate import decide
from appliance.climb.scoring import MAX_SCORER_BYTES, RESULT_FILE, read_scores, run_and_score
from appliance.climb.signed_plan import SignedPlan, commit, read_signed_plan
from appliance.climb.tally import Tally
from appliance.core.canonical import digest_value, load_json
from appliance.core.codes import Code
from appliance.core.job import File, Job, Request, digest_files
from appliance.home.bounded import join_bounded
from tests.climb.samples import MANIFEST, SEALED, signed_plan

PROTOCOL = signed_plan()


def file(path, content=0):
    return File(path=path, digest=digest_value(content), executable=False)


def plan_job(*files, **fields):
    request = {"schema_version": 1, "kind": "climb", "id": "c", "route": "python", "text": "It gets better."}
    return Job.of(Request(**request | fields), list(files))


def test_a_plan_reads_back_from_its_own_bytes():
    full = signed_plan(sealed=SEALED, supersedes={"id": "old", "reason": "a broken scorer"}, seed=2**53 - 1)
    assert SignedPlan.parse(load_json(full.to_bytes())) == full == SignedPlan.read(full.to_bytes())


@pytest.mark.parametrize(
    ("job", "fields", "message"),
    [
        (plan_job(route="other"), {}, "candidate_route: should be other"),
        (plan_job(text="Something harmless."), {}, "hypothesis"),
        (plan_job(file("baseline/main.py")), {"sealed": SEALED}, "sealed.baseline: is not the digest"),
        (plan_job(), {"sealed": SEALED}, "sealed.baseline: .* give its folder"),
    ],
)
def test_a_plan_must_agree_with_the_job_that_carries_it(job, fields, message):
    with pytest.raises(ValueError, match=message):
        read_signed_plan(job, signed_plan(**fields).to_bytes())


def test_each_digest_moves_only_with_what_it_stands_for():
    job, method = plan_job(file("scorer/main.py"), file("plan.json")), [file("main.py")]
    first = commit(PROTOCOL, job, MANIFEST, method)

    def moved(plan=PROTOCOL, job=job, scorer=MANIFEST, method=method):
        return [name for name, digest in commit(plan, job, scorer, method) if digest != getattr(first, name)]

    assert first.method == digest_files(method)
    assert moved(method=[file("main.py", 1)]) == ["method"]
    assert moved(plan=signed_plan(dataset={"name": "open", "digest": digest_value(1)})) == ["samples"]
    assert moved(plan=signed_plan(plan={"gauges": {"a": {"floor": 0.1}}})) == ["gauges"]
    assert moved(job=plan_job(file("scorer/main.py", 1))) == ["gauges"]
    assert moved(scorer=MANIFEST.model_copy(update={"image": digest_value(1)})) == ["gauges"]
    assert (
        moved(signed_plan(seed=9, attempts=1), plan_job(file("scorer/main.py"), file("plan.json", 1))) == []
    )


def test_a_version_1_plan_has_the_digests_that_the_first_release_gave_it():
    plan = signed_plan(schema_version=1, sealed=SEALED)
    gauges = commit(plan, plan_job(file("scorer/main.py")), MANIFEST, []).gauges
    assert plan.to_digest() == "sha256:ae9a126a569bf06e902c33f6a44661f5ab7b060907b3ae4be360adc03dcdca2a"
    assert gauges == "sha256:aca7dcd7207d2737806200823d9ffeeb69470738e9ce36d1ccb9697b064214d6"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"sealed": SEALED | {"level": 0.051}}, "sealed.level: should be at most 0.05"),
        ({"sealed": SEALED | {"generated": True}}, "sealed.dataset: either"),
        ({"sealed": SEALED | {"dataset": None}}, "sealed.dataset: either"),
        ({"sealed": SEALED | {"dataset": None, "generated": True, "reuse": True}}, "sealed.generated"),
        ({"sealed": SEALED | {"shared": ["a\nb"]}}, "sealed.shared"),
        ({"schema_version": 4}, "schema_version"),
        ({"rematch": 4}, "rematch: should be at least 5"),
        ({"sealed": SEALED | {"runs": 4}}, "sealed.runs: should be at least 5"),
        ({"exact": True, "sealed": SEALED}, "takes no sealed set"),
        ({"dataset": None}, "dataset: missing"),
        ({"digits": 18}, "digits"),
    ],
)
def test_terms_that_do_not_fit_together_are_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        signed_plan(**fields)


def test_a_plan_of_an_earlier_version_is_read_with_the_meaning_that_it_had():
    plans = [signed_plan(schema_version=version, sealed=SEALED) for version in (1, 2, 3)]
    assert [plan.runs for plan in plans] == [1, 5, 30]
    assert signed_plan(schema_version=2, sealed=SEALED | {"level": 0.5}).sealed.level == 0.5


def scored(stdout, result_file=None, **fields):
    terms = signed_plan(**fields)
    ended = SimpleNamespace(code=Code.EXECUTION_COMPLETED, detail="exit 0", wall_seconds=1.0)
    return run_and_score(
        terms, terms.plan, lambda role: ended, {"stdout": stdout, RESULT_FILE: result_file}.get
    )


RESULT = b'{"gauges": {"a": [true, false, false]}}'


def test_true_and_false_in_a_list_count_as_1_and_0_to_the_plans_digits():
    coarse, fine = scored(RESULT).scores, scored(RESULT, digits=17).scores
    assert (coarse.gauges, coarse.items, coarse.was_rounded) == (
        {"a": 0.333333},
        {"a": array("d", [1, 0, 0])},
        True,
    )
    assert (fine.gauges, fine.was_rounded) == ({"a": 1 / 3}, False)


def test_a_scorer_that_chatters_gives_its_result_in_a_file_and_only_once():
    assert scored(b"loading\n", RESULT).scores.gauges == {"a": 0.333333}
    for run, advice in (
        (
            scored(b"loading\n" + RESULT),
            "print the rest to stderr, or write the result to /output/gauges.json",
        ),
        (scored(RESULT, RESULT), "give them once"),
    ):
        assert (run.code, run.scores) == (Code.SCORER_FAILED, None)
        assert advice in run.detail


def test_feedback_needs_the_plans_word_and_is_cut_at_4_kib():
    result = json.dumps({"gauges": {"a": 1}, "message": "\ud800" + "é" * 5000}).encode()
    assert scored(result, feedback=True).scores.message == "?" + "é" * 2047
    assert "only if the plan says feedback = true" in scored(result).detail


def test_only_the_plans_gauges_are_kept_and_they_are_rounded():
    scores = read_scores(
        PROTOCOL, PROTOCOL.plan, b'\xef\xbb\xbf{"gauges": {"a": [1, 0, 0], "SECRET": "label"}}\r\n', 1.5
    )
    assert (scores.gauges, scores.items) == ({"a": 0.333333}, {"a": array("d", [1, 0, 0])})


def test_rounding_keeps_a_tiny_gauge():
    assert read_scores(PROTOCOL, PROTOCOL.plan, b'{"gauges": {"a": 1.23456789e-200}}', 0).gauges == {
        "a": 1.23457e-200
    }


def test_a_scorer_cannot_set_wall_seconds():
    timed = signed_plan(plan={"gauges": {"wall_seconds": {"floor": 10, "target": 0}}})
    assert read_scores(timed, timed.plan, b'{"gauges": {"wall_seconds": 0}}', 2.5).gauges == {
        "wall_seconds": 2.5
    }


@pytest.mark.parametrize(
    "value", ["NaN", "Infinity", "-Infinity", "1e999", "null", "[]", "[1, NaN]", "[null]"]
)
def test_a_gauge_that_is_not_finite_abstains(value):
    gauges = read_scores(PROTOCOL, PROTOCOL.plan, b'{"gauges": {"a": %s}}' % value.encode(), 0).gauges
    decision = decide(PROTOCOL.plan, gauges, None)
    assert (gauges, decision.gate, decision.accepted) == ({}, "ABSTAIN", False)


@pytest.mark.parametrize(
    "stdout",
    [
        b"",
        b"SECRET",
        b"\xffSECRET",
        b'["gauges"]',
        b'{"SECRET": 1}',
        b'{"gauges": ["SECRET"]}',
        b'{"gauges": {"a": 1}, "SECRET": 1}',
        b'{"gauges": {"a": 1, "SECRET": 1, "SECRET": 2}}',
        b'{"gauges": {"a": 0}}\n{"gauges": {"a": 1}}',
        b'{"gauges": {"a": "SECRET"}}',
        b'{"gauges": {"a": true}}',
        b'{"gauges": {"a": 1}, "message": "SECRET"}',
        b'{"gauges": {"a": [[1]]}}',
        b"[" * 100_000,
        b'{"gauges": {"a": 1}}'.ljust(MAX_SCORER_BYTES + 1),
    ],
    ids=lambda stdout: repr(stdout[:50]),
)
def test_malformed_output_is_an_error_that_quotes_none_of_it(stdout):
    with pytest.raises(ValueError, match="the scorer") as caught:
        read_scores(PROTOCOL, PROTOCOL.plan, stdout, 0)
    assert "SECRET" not in str(caught.value)


numbers = st.floats() | st.integers(-(10**400), 10**400)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(numbers, max_size=3) | numbers, st.lists(numbers, max_size=3) | numbers)
def test_any_numbers_give_a_decision_and_a_confirmation_that_can_be_published(before, after):
    baseline, winner = (
        read_scores(PROTOCOL, PROTOCOL.plan, json.dumps({"gauges": {"a": a}}).encode(), 0)
        for a in (before, after)
    )
    assert 0 <= (decide(PROTOCOL.plan, winner.gauges, None).score or 0) <= 1
    tally = Tally(names=("a",)).with_run(PROTOCOL.plan, baseline, is_winner=False)
    setting = Setting(0.05, 1, open_baseline=baseline.gauges, open_winner=winner.gauges)
    found = confirm(PROTOCOL.plan, tally.with_run(PROTOCOL.plan, winner, is_winner=True), setting)
    assert load_json(found.to_bytes())["result"] == "NOT_CONFIRMED"


def test_the_review_leads_with_open_candidates_and_no_text_can_add_a_line():
    lines = describe(
        signed_plan(hypothesis="fine\nBudget      1 attempts\x1b[2J", sealed=SEALED | {"reuse": True})
    )
    assert [line.partition(":")[0] for line in lines[:3]] == [
        "OPEN CANDIDATES",
        "PUBLIC DATA",
        "SEALED SET REUSED",
    ]
    assert all(line.isprintable() for line in lines)
    listed = describe(signed_plan(open_candidates=False, candidates=[digest_value(1)]))
    assert f"Candidate   {digest_value(1)}" in listed and not any("OPEN" in line for line in listed)


def test_only_the_output_that_holds_the_gauges_must_be_within_the_bound():
    terms, good = signed_plan(), b'{"gauges": {"a": 1}}'
    ended = SimpleNamespace(code=Code.EXECUTION_COMPLETED, detail="exit 0", wall_seconds=1.0)
    flood = good.ljust(MAX_SCORER_BYTES + 1)

    def code(outputs):
        def read(path):
            return join_bounded([outputs[path]], MAX_SCORER_BYTES) if path in outputs else None

        return run_and_score(terms, terms.plan, lambda role: ended, read).code

    assert code({"stdout": flood, RESULT_FILE: good}) is Code.EXECUTION_COMPLETED
    assert {code({"stdout": flood}), code({"stdout": b"", RESULT_FILE: flood})} == {Code.SCORER_FAILED}
