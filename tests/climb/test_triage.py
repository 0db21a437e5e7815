"""Findings by pair of climbs, and what may and may not explain them."""

import html
import json
import random
from datetime import timedelta
from types import SimpleNamespace

import pytest

from appliance.climb.records import Rematch
from appliance.core.canonical import digest_bytes, digest_value
from appliance.core.codes import Code
from appliance.core.job import File, Job
from appliance.core.verdict import Commitment
from appliance.experiment.render.terminal import audit_lines
from appliance.experiment.results.audit import run_audit
from tests.climb.climber import SCORER, solver
from tests.climb.samples import attempts, signed_plan
from tests.gateway.support import admission_of
from tests.support.gateway import Gateway

(UNSCORED,) = attempts(signed_plan(), [None])


class Log:
    """Climbs whose attempts are given as three letters: the method, the samples and the gauges."""

    def __init__(self):
        self.entries, self.jobs, self.plans = [], {}, {}

    def open(self, climb, supersedes=None):
        said = supersedes and {"id": supersedes, "reason": f"{supersedes} was wrong"}
        self.plans[climb] = plan = signed_plan(supersedes=said).to_bytes()
        files = [File(path="plan.json", digest=digest_bytes(plan), executable=False)]
        self.jobs[climb] = job = Job(schema_version=1, kind="climb", id=climb, route="python", files=files)
        opening = admission_of(climb, "climb").model_copy(update={"job_digest": job.to_digest()})
        self.entries.append(opening.to_bytes())
        return self

    def attempt(self, climb, letters, score=0.5, **fields):
        digests = Commitment(**dict(zip(Commitment.model_fields, map(digest_value, letters), strict=True)))
        fields |= {
            "job_id": f"try-{len(self.entries)}",
            "climb_id": climb,
            "digests": digests,
            "score": score,
        }
        self.entries.append(UNSCORED.model_copy(update=fields).to_bytes())
        return self

    def audit(self):
        client = SimpleNamespace(job=self.jobs.get, read_input=lambda climb, path: [self.plans[climb]])
        return run_audit(self.entries, timedelta(hours=1), client)

    def pairs(self):
        return [
            (pair.climb_id, pair.earlier_climb_id, pair.explanation) for pair in self.audit().monitor.pairs
        ]


@pytest.mark.parametrize("decoy", ["never_scored", "superseded"])
def test_an_innocent_attempt_that_the_record_names_does_not_hide_a_guilty_one(decoy):
    log = Log().open("decoy").open("failed", "decoy" if decoy == "superseded" else None)
    log.attempt("decoy", "ms1", None if decoy == "never_scored" else 0.5).attempt("failed", "ms2", 0.1)
    log.open("tuned", "decoy").attempt("tuned", "ms3", 0.9)
    audit = log.audit()
    assert [finding.earlier for finding in audit.findings] == ["try-2", "try-2"]
    assert log.pairs() == [("tuned", "failed", None), ("failed", "decoy", decoy), ("tuned", "decoy", decoy)]
    assert (audit.monitor.critical, audit.monitor.unexplained, audit.monitor.suspects) == (2, 1, {"try-5"})


def test_one_unscored_attempt_does_not_explain_the_rest_of_its_climb():
    log = Log().open("old").open("new").attempt("old", "as1", None).attempt("old", "bs1")
    log.attempt("new", "as2").attempt("new", "bs2")
    assert log.pairs() == [("new", "old", None), ("new", "old", "never_scored")]


@pytest.mark.parametrize(
    "told",
    [
        {"score": 0.0},
        {"gauges": {"a": 0.2}},
        {"message": "4 of 20 right"},
        {"rematch": Rematch(leader_id=None, first_gauges={"a": 0.2}, pairs=[], replaced=0, failure="x")},
    ],
)
def test_an_attempt_that_published_anything_to_learn_from_explains_nothing(told):
    log = Log().open("old").open("new").attempt("old", "ms1", **{"score": None} | told).attempt("new", "ms2")
    assert log.pairs() == [("new", "old", None)]


def test_a_chain_of_signed_plans_explains_a_pair_and_gives_each_reason():
    log = Log().open("a").open("b", "a").open("c", "b").attempt("a", "ms1").attempt("c", "ms2")
    (pair,) = log.audit().monitor.pairs
    assert [said.reason for said in pair.declared] == ["b was wrong", "a was wrong"]


def test_a_declaration_is_shown_beside_a_second_roll_and_does_not_explain_it():
    log = Log().open("old").open("new", "old").attempt("old", "ms1", 0.5).attempt("new", "ms1", 0.6)
    log.attempt("old", "ns1").attempt("new", "ns2").attempt("old", "os1").attempt("new", "ot1")
    assert log.pairs() == [("new", "old", None), ("new", "old", "superseded")]
    monitor = log.audit().monitor
    assert (monitor.critical, monitor.unexplained, monitor.suspects) == (3, 1, {"try-3"})
    rolled = "\n".join(audit_lines(log.audit())).partition("Declared")[0]
    assert "UNEXPLAINED" in rolled and "No declaration explains" in rolled and "old was wrong" in rolled


def test_going_back_to_a_superseded_climb_is_not_explained():
    log = Log().open("old").open("new", "old").attempt("new", "ms2").attempt("old", "ms1")
    assert log.pairs() == [("old", "new", None)]


def test_plans_that_supersede_each_other_explain_no_third():
    log = Log().open("x").open("a", "b").open("b", "a").attempt("x", "ms1").attempt("a", "ms2")
    assert log.pairs() == [("a", "x", None)]


@pytest.mark.parametrize("swapped", [["plans"], ["plans", "jobs"]])
def test_a_plan_that_is_not_the_signed_one_declares_nothing(swapped):
    log = Log().open("old").open("new").attempt("old", "ms1").attempt("new", "ms2")
    for part in swapped:
        getattr(log, part).update(getattr(Log().open("new", "old"), part))
    assert log.pairs() == [("new", "old", None)]


def test_a_malformed_digest_is_never_explained():
    log = Log().open("c").attempt("c", "ms1")
    log.entries[-1] = log.entries[-1].replace(digest_value("m").encode(), b"md5:0")
    assert log.pairs() == [("c", None, None)]


def test_repeats_are_counted_by_climb_and_named_only_in_json():
    log = Log()
    for climb in "abb":
        log.attempt(climb, "mst", attempt=None, code=Code.CANDIDATE_ALREADY_TRIED)
    assert list(audit_lines(log.audit()))[-1] == "Refused as CANDIDATE_ALREADY_TRIED: 2 in b, 1 in a"
    fields = json.loads(log.audit().to_bytes())
    assert fields["resubmissions"] == ["try-0", "try-1", "try-2"] and "repeats" not in fields


def test_pattern_d_takes_one_line_however_often_it_fires():
    log = Log().open("a").open("b").attempt("a", "mst")
    for number in range(89):
        log.attempt("b", [number, "other", "other"])
    totals, folded = audit_lines(log.audit())
    assert totals.endswith("Warnings: 89.") and "triple-shift, a warning, on 89 attempts" in folded
    assert len(log.audit().findings) == 89


@pytest.mark.parametrize("seed", range(5))
def test_a_finding_is_unexplained_exactly_when_some_scored_attempt_fits_its_pattern(seed):
    rng, log, seen, expected = random.Random(seed), Log(), [], 0
    for number in range(60):
        new, score = (
            [rng.choice(letters) for letters in ("abcdefgh", "st", "12")],
            rng.choice([None, None, 0.1, 0.2]),
        )
        log.open(f"c{number}").attempt(f"c{number}", new, score)
        fits = {
            (old[1] == new[1], old[2] == new[2])
            for old, before in seen
            if before and old[0] == new[0] and (old != new or score not in (None, before))
        }
        expected += len(fits - {(False, False)})
        seen.append((new, score))
    monitor = log.audit().monitor
    assert 0 < monitor.unexplained == expected < monitor.critical


@pytest.mark.engine
def test_show_the_report_and_audit_explain_real_findings_alike(climber):
    reason = "<b>the floor was wrong</b>\x1b[2J"
    broken = climber.open(scorer="raise SystemExit(1)")
    climber.attempt(broken, solver(5))
    floored = climber.open(gauges={"a": {"floor": 0.1}})
    climber.attempt(floored, solver(5))
    mended = climber.open(supersedes={"id": floored, "reason": reason})
    climber.attempt(mended, solver(5))
    tuned = climber.open(scorer=SCORER + "# kinder", supersedes={"id": floored, "reason": reason})
    climber.attempt(tuned, solver(5))

    answer = climber.overview(mended).answer
    assert (answer.cautions, answer.remarks) == (
        [],
        ["Critical findings by the cheat monitor: 1, all explained."],
    )
    assert climber.overview(tuned).answer.cautions[0].endswith("1, 1 of them unexplained.")
    with Gateway(climber.home) as gateway:
        environment = {"APPLIANCE_TOKEN": gateway.token("viewer")}
        remote = climber.appliance.cli("--url", gateway.url, "audit", "--json", env=environment).stdout
    cli = climber.appliance.cli
    assert json.loads(remote) == json.loads(cli("audit", "--json").stdout)
    report = cli("climb", "report", tuned, "--out", "-").stdout
    assert "<b>the floor" not in report
    for text in cli("audit").stdout, cli("climb", "show", tuned).stdout, html.unescape(report):
        places = [text.index(f"{tuned} after {earlier}") for earlier in (mended, floored, broken)]
        assert text.index("UNEXPLAINED") < places[0] < places[1] < places[2]
        assert "its author's word" in text and "<b>the floor was wrong</b>\\x1b[2J" in text
        assert "never had a score" in text
