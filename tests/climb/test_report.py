import random
import struct
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

from appliance.climb.answer import Setting
from appliance.climb.confirmation import confirm, not_confirmed
from appliance.climb.exact import not_verified, verify_answer
from appliance.climb.limits import LIMITS
from appliance.climb.records import Confirmation, Finding, GaugeTest
from appliance.climb.scores import Scores
from appliance.climb.tally import Tally
from appliance.core.canonical import digest_bytes, digest_value
from appliance.core.codes import Code
from appliance.core.verdict import Output
from appliance.experiment.render.plots import gain_bars, gauge_plot, score_plot
from appliance.experiment.render.report import render_report
from appliance.experiment.render.terminal import attempt_lines, overview_lines
from appliance.experiment.results.overview import overview_of
from appliance.experiment.results.pictures import MAX_PICTURE_BYTES, MAX_PICTURES, read_pictures
from tests.climb.samples import SEALED, attempts, closing, signed_plan

PLAN = signed_plan(sealed=SEALED | {"runs": 1})
EXACT = signed_plan(exact=True, dataset=None)
RISING = attempts(PLAN, [{"a": 0.5}, {"a": 0.25}, None, {"a": 0.75}])


class Page(HTMLParser):
    def __init__(self, overview):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(render_report(overview))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        if data.strip():
            self.texts.append((self.lasttag, data.strip()))

    @property
    def text(self):
        return " ".join(text for _, text in self.texts)


def confirmation(before, after):
    baseline, winner = (Scores({"a": sum(items) / len(items)}, {"a": items}) for items in (before, after))
    tally = Tally(names=("a",)).with_run(PLAN.plan, baseline, is_winner=False)
    setting = Setting(0.05, 1, open_baseline={"a": 0.5}, open_winner={"a": 0.75})
    return confirm(PLAN.plan, tally.with_run(PLAN.plan, winner, is_winner=True), setting)


def closed(confirmation, records=RISING, plan=PLAN):
    return overview_of("c", plan, [*records, closing(records, confirmation)])


@pytest.mark.parametrize(
    ("overview", "answer"),
    [
        (closed(confirmation([0] * 9, [1] * 9)), "Yes: "),
        (closed(confirmation([0, 1], [1, 1])), "Not shown. The gain was not confirmed"),
        (closed(not_confirmed("a run failed", 1)), "Not shown. The sealed test could not"),
        (closed(None, plan=signed_plan()), "Unknown."),
        (closed(not_confirmed("no winner", None), []), "No. No candidate was tried."),
        (
            closed(not_confirmed("no winner", None), attempts(PLAN, [{"a": 0}])),
            "No. Nothing beat",
        ),
        (closed(None, attempts(PLAN, [{"a": 0}]), signed_plan()), "No. No attempt was accepted."),
        (
            closed(
                None, plan=signed_plan(schema_version=2, sealed=SEALED | {"baseline": digest_value("winner")})
            ),
            "No. Nothing beat",
        ),
        (closed(verify_answer({"a": 1}, {"a": 1}), plan=EXACT), "Verified."),
        (closed(verify_answer({"a": 1}, {"a": 2}), plan=EXACT), "Not verified. The winner's"),
        (closed(not_verified("no attempt was accepted"), [], EXACT), "Not verified. No answer"),
        (overview_of("c", EXACT, RISING), "Not verified yet."),
        (overview_of("c", PLAN, RISING), "Too early"),
        (overview_of("c", PLAN, []), "Not started."),
    ],
)
def test_the_page_and_the_terminal_lead_with_the_answer_and_state_the_limits(overview, answer):
    page, lines = Page(overview), list(overview_lines(overview, None))
    assert next(text for tag, text in page.texts if tag in ("h1", "h2")).startswith(answer)
    assert lines[0].startswith(
        f"{'Does the best answer hold' if overview.plan.exact else 'Is the gain real'}? {answer}"
    )
    assert all(limit in page.text and limit in "".join(lines) for limit in LIMITS)


@pytest.mark.parametrize("second", [None, {"a": 0}])
def test_a_no_is_qualified_if_a_challenger_was_never_scored(second):
    overview = closed(None, attempts(PLAN, [{"a": 0}, second]))
    assert overview.answer.headline == "No. Nothing beat the baseline."
    for text in Page(overview).text, " ".join(overview_lines(overview, None)):
        assert ("The scorer failed on 1 of 2 attempts (#1)." in text) == (second is None)


def test_a_crash_points_to_its_logs():
    crash = RISING[2].model_copy(update={"code": Code.EXECUTION_FAILED, "detail": "exit 1"})
    overview = overview_of("c", PLAN, [crash])
    for lines in [Page(overview).text], overview_lines(overview, 50), attempt_lines(crash):
        assert "exit 1; see `appliance logs try-2`" in " ".join(lines)


def test_an_attempt_lists_only_critical_findings_and_says_where_they_are_explained():
    def printed(*kinds):
        found = [Finding(pattern=p, severity=s, attempt="x", earlier="y", detail="") for p, s in kinds]
        return " ".join(attempt_lines(RISING[0].model_copy(update={"findings": found})))

    shift, tuning = ("triple-shift", "warning"), ("gauge-tuning-after-fail", "critical")
    assert printed(shift) == printed() and printed(shift, tuning) == printed(tuning)
    assert tuning[0] in printed(tuning) and "`appliance climb show c`" in printed(tuning)


def test_a_yes_carries_its_cautions():
    finding = Finding(
        pattern="gauge-tuning-after-fail", severity="critical", attempt="x", earlier="y", detail=""
    )
    flagged = [*RISING[:-1], RISING[-1].model_copy(update={"findings": [finding]})]
    overview = closed(confirmation([0] * 9, [1] * 9), flagged)
    assert overview.answer.word == "YES"
    assert "Critical findings by the cheat monitor: 1" in Page(overview).text
    assert [mark.title[:2] for mark in score_plot(overview).marks if mark.flagged] == ["#3"]


@pytest.mark.parametrize(("gain", "word"), [(0.25, "YES"), (0.0, "NOT_SHOWN"), (-0.091, "NOT_SHOWN")])
def test_an_old_releases_confirmed_is_a_yes_only_if_the_mean_is_better(gain, word):
    tests = {"a": GaugeTest(open_gain=0.25, sealed_gain=gain, p_value=0.01075, passed=True)}
    old = Confirmation(result="CONFIRMED", reason="it passed", look=1, sealed_gate="TRUE", gauges=tests)
    overview = closed(old, plan=signed_plan(schema_version=1, sealed=SEALED))
    assert (overview.answer.word, overview.answer.result) == (word, "CONFIRMED")
    for text in Page(overview).text, " ".join(overview_lines(overview, None)):
        assert f"{gain:+g}" in text and "a sign test on one run" in text and "None" not in text
        assert ("its mean is no better" in text) == (gain <= 0)


@pytest.mark.parametrize("scores", [[0.5, 2, 40], [0.99, 1.001, 1.002], [1.5, 1.51, 1.52], [1, 1e150, 1e299]])
def test_scores_above_1_are_drawn_in_order_and_inside_the_plot(scores):
    plan = signed_plan(plan={"gauges": {"a": {"beyond_target": True}}})
    overview = overview_of("c", plan, attempts(plan, [{"a": score} for score in scores]))
    for plot in score_plot(overview), gauge_plot(overview, "a"):
        first, second, third = (mark.y for mark in sorted(plot.marks, key=lambda mark: mark.x))
        assert plot.height > first >= second > third > 0


def test_only_a_few_small_pictures_that_are_on_record_are_shown():
    def pictures(files, served=None):
        answer = [
            Output(path=path, digest=digest_bytes(data), size=len(data)) for path, data in files.items()
        ]
        client = SimpleNamespace(read_bytes=lambda job, path, limit: served or files[path])
        return [
            picture.fault or picture.uri.partition(";")[0] for picture in read_pictures(client, "j", answer)
        ]

    def png(side):
        return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 1, side)

    assert pictures({"a.PNG": png(4096), "b.html": b"", "c.svg": b""}) == [
        "data:image/png",
        "data:image/svg+xml",
    ]
    assert (
        pictures({"a.png": png(4097), "b.png": b"<p>"})
        == ["it is not a PNG of at most 4096 pixels a side"] * 2
    )
    assert pictures({"a.svg": b" " * (MAX_PICTURE_BYTES + 1)}) == ["it is larger than 1048576 bytes"]
    assert pictures({"a.svg": b"<svg/>"}, served=b"other") == ["it is not the file on record"]
    assert len(pictures({f"{n}.svg": b"" for n in range(50)})) == MAX_PICTURES


def test_rejects_and_errors_are_plotted_in_their_places():
    plot = score_plot(overview_of("c", PLAN, RISING))
    marks, levels = sorted(plot.marks, key=lambda mark: mark.x), {text: y for y, text in plot.y_ticks}
    assert plot.x_ticks == [(mark.x, f"#{index}") for index, mark in enumerate(marks)]
    assert [mark.kind for mark in marks] == ["accepted", "rejected", "missing", "accepted"]
    assert marks[0].y == levels["0.5"]
    assert marks[3].y < marks[0].y < marks[1].y < marks[2].y and plot.lanes == [(marks[2].y, "none")]


@pytest.mark.parametrize("gap", [1e-3, 1e-11])
def test_close_scores_are_drawn_apart_even_beside_a_zero(gap):
    plan = signed_plan(digits=17)
    overview = overview_of("c", plan, attempts(plan, [{"a": 0.951}, {"a": -5}, {"a": 0.951 + gap}]))
    for plot in score_plot(overview), gauge_plot(overview, "a"):
        first, zero, last = sorted(plot.marks, key=lambda mark: mark.x)
        assert first.y - last.y > plot.height / 2
        assert (zero.kind, plot.lanes) == ("rejected", [(zero.y, "below")])
        assert len({text for _, text in plot.y_ticks}) == len(plot.y_ticks) > 1


def test_outliers_among_a_thousand_attempts_go_to_lanes_and_do_not_flatten_the_rest():
    rng, plan = random.Random(0), signed_plan(plan={"gauges": {"a": {}}, "guards": {"g": {"at_most": 1e30}}})
    reports = [{"a": round(rng.gauss(0.9, 0.002), 5), "g": rng.gauss(5, 1)} for _ in range(1000)]
    reports[::50] = [{"a": 0.01, "g": 1e12}] * 20
    overview = overview_of("c", plan, attempts(plan, reports))
    assert len({mark.job_id for mark in score_plot(overview).marks}) == 1000
    for plot, lane in (score_plot(overview), "below"), (gauge_plot(overview, "g"), "above"):
        ((place, name),) = plot.lanes
        heights = [mark.y for mark in plot.marks if mark.y != place]
        assert name == lane and len(plot.marks) - len(heights) == 20
        assert max(heights) - min(heights) > plot.height / 2


def test_a_refused_repeat_is_not_drawn_or_scored_whatever_its_record_carries():
    carried = {"attempt": None, "code": Code.CANDIDATE_ALREADY_TRIED, "job_id": "again", "log_index": 9}
    repeat = RISING[1].model_copy(update=carried | {"score": 0.123456, "gauges": {"a": 0.123456}})
    overview = overview_of("c", PLAN, [*RISING, repeat])
    assert len(score_plot(overview).marks) == len(RISING)
    for text in Page(overview).text, " ".join(overview_lines(overview, 50)):
        assert "again" in text and "0.123456" not in text


def test_a_loss_is_drawn_on_the_other_side_of_zero():
    overview = closed(confirmation([1] * 4, [0.75] * 4))
    zero, bars = gain_bars(overview, overview.closing.confirmation)
    assert (zero, [(bar.start, bar.length, bar.text) for bar in bars["a"]]) == (
        50,
        [(50, 50, "+0.25"), (0, 50, "-0.25")],
    )


def test_the_page_is_self_contained_and_an_agents_words_stay_text():
    hostile = '</style><script src="x"></script><img src=x onerror=alert(1)>\u202e\x1b[2J'
    overview = closed(confirmation([0], [1]), plan=signed_plan(sealed=SEALED, hypothesis=hostile))
    page = Page(overview)
    assert not page.tags & {"script", "img", "link", "iframe"} and not page.attributes & {
        "src",
        "href",
        "onerror",
    }
    assert "<img src=x onerror=alert(1)>\\u202e\\x1b[2J" in page.text
    assert "url(" not in page.text and all("\x1b" not in line for line in overview_lines(overview, None))


@pytest.mark.parametrize(
    "values", [[1.7e308, -1.7e308], [5e-324, 0], [1e300, 1e300], [3, 3], [1e20, 1e20 + 1e5]]
)
def test_wild_numbers_stay_inside_the_plot(values):
    plan = signed_plan(plan={"gauges": {"a": {"target": 1e308}}, "guards": {"g": {"at_most": values[0]}}})
    overview = overview_of("c", plan, attempts(plan, [{"a": value, "g": value} for value in values]))
    for plot in gauge_plot(overview, "a"), gauge_plot(overview, "g"):
        assert plot.marks and all(0 < mark.y < plot.height for mark in plot.marks)
        assert 1 <= len(plot.y_ticks) <= 7


def test_a_long_climb_makes_a_small_page_that_keeps_every_acceptance():
    rng = random.Random(0)
    records = attempts(PLAN, [{"a": round(rng.gauss(0.5, 0.02), 4)} for _ in range(10_000)])
    page = render_report(overview_of("c", PLAN, records))
    assert len(page) < 850_000 and "And 9000 earlier" in page
    assert page.count('<tr class="accepted">') == sum(record.accepted for record in records)
