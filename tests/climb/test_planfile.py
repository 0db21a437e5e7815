import re
import shutil
from datetime import UTC, datetime

import pytest

from appliance.approval.plan import PackedPlan
from appliance.climb.description import terms, warnings
from appliance.core.canonical import digest_value
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.job import Job, Request, digest_files
from appliance.core.published import Dataset, Identity
from appliance.core.route import DatasetPin
from appliance.experiment.plan.folder import PlanFolder
from appliance.experiment.plan.packing import pack
from appliance.experiment.templates import write_template
from appliance.home.tree import snapshot
from tests.climb.samples import MANIFEST

NOW = datetime(2030, 1, 1, tzinfo=UTC)
IDENTITY = Identity(
    audience="a",
    public_key="",
    verifier_key="",
    principal="operator",
    max_receipt_lifetime_seconds=60,
    routes={
        "python": MANIFEST,
        "fed": MANIFEST.model_copy(
            update={"dataset": DatasetPin(name="other", digest=digest_value("example"))}
        ),
    },
    datasets={
        name: Dataset(digest=digest_value(name), sealed=name == "example-sealed")
        for name in ("example", "other", "example-sealed")
    }
    | {
        "secret": Dataset(digest=digest_value(3), sealed=False, private=True),
        "flat": Dataset(digest=digest_value(1), sealed=False, lacks=["inputs", "labels"]),
        "unlabelled": Dataset(digest=digest_value(2), sealed=True, lacks=["labels"]),
    },
)


@pytest.fixture
def packed(tmp_path):
    """Packs the starter, with its [sealed] table uncommented, after passing its text through `edit`."""
    write_template(tmp_path / "starter")
    path = tmp_path / "starter" / "plan.toml"
    top, heading, table = path.read_text().partition("# [sealed]")
    text = top + (heading + table).replace("# ", "")

    def run(edit=str, encoding="utf-8"):
        path.write_bytes(edit(text).encode(encoding))
        with pack(PlanFolder.read(path, top=path.parent), IDENTITY.routes, IDENTITY.datasets, NOW) as made:
            target = shutil.copytree(made.folder, tmp_path / f"input-{len(list(tmp_path.iterdir()))}")
        return made.signed, [file.path for file in snapshot(target)]

    return run


def with_kit(*folders):
    return [f"{folder}/{name}" for folder in folders for name in ("main.py", "scorekit.py")]


def test_the_starter_packs_with_its_scorer_and_baseline_and_no_label(packed, tmp_path):
    signed_plan, paths = packed()
    assert paths == sorted([*with_kit("baseline", "scorer"), "plan.json"])
    assert signed_plan.sealed.baseline == digest_files(snapshot(tmp_path / "starter" / "candidate"))
    assert (signed_plan.deadline, signed_plan.dataset.digest) == (
        "2030-01-02T00:00:00Z",
        digest_value("example"),
    )


def test_an_old_plan_file_gets_version_3_and_30_runs(packed):
    signed_plan, _ = packed(lambda text: "schema_version = 1\n" + text)
    assert (signed_plan.schema_version, signed_plan.sealed.runs) == (3, 30)


def test_an_exact_plan_needs_no_data_set_and_keeps_its_fields(packed):
    def exact(text):
        text = text.partition("[sealed]")[0].replace("target = 1.0", "beyond_target = true")
        return text.replace('dataset = "example"', "exact = true\ndigits = 17\nfeedback = true")

    signed_plan, _ = packed(exact)
    assert (signed_plan.dataset, signed_plan.exact, signed_plan.digits, signed_plan.feedback) == (
        None,
        True,
        17,
        True,
    )
    assert signed_plan.plan.gauges["accuracy"].beyond_target
    assert [line.partition(":")[0] for line in warnings(signed_plan)[1:]] == ["FEEDBACK CAN LEAK LABELS"]
    assert {("Data set", "none"), ("Most runs", "20 of candidates and 26 of the scorer")} < {
        *terms(signed_plan)
    }


@pytest.mark.parametrize(
    ("edit", "warned"),
    [
        (str, []),
        (lambda text: text.partition("[sealed]")[0], ["NOTHING CAN BE CONFIRMED"]),
        (lambda text: text + "runs = 1", ["ONE RUN"]),
        (lambda text: text + "runs = 5", ["FEW RUNS"]),
        (lambda text: text + "level = 0.01", []),
        (lambda text: text + "baseline_at_floor = true", ["BASELINE AT THE FLOOR"]),
        (
            lambda text: re.sub(
                "shared = .*", "", text.replace('dataset = "example-sealed"', "generated = true")
            ),
            ["NO SEALED SET"],
        ),
        (lambda text: text + "[guards.accuracy]\nat_most = 0", ["NOTHING CAN BE ACCEPTED"]),
        (lambda text: text + "[gauges.wall_seconds]", ["SLOWER COUNTS AS BETTER"]),
        (
            lambda text: text.replace("open_candidates = true", 'candidates = ["candidate"]').replace(
                "min_attempts = 5", ""
            ),
            ["NOTHING CAN BE CONFIRMED"],
        ),
    ],
)
def test_a_plan_that_proves_little_is_warned_of(packed, edit, warned):
    headings = [warning.partition(":")[0] for warning in warnings(packed(edit)[0])]
    assert [heading for heading in headings if heading not in ("OPEN CANDIDATES", "PUBLIC DATA")] == warned


def on_set(name, said):
    return lambda text: text.replace('dataset = "example"', f'dataset = "{name}"').replace(
        "public = true", said
    )


@pytest.mark.parametrize(
    ("name", "said", "is_private", "warned"),
    [
        ("example", "public = true", False, "PUBLIC DATA"),
        ("example", "feedback = true", False, "PUBLIC DATA"),
        ("secret", "", True, "UNREAD CODE ON PRIVATE DATA"),
        ("secret", "public = false", True, "UNREAD CODE ON PRIVATE DATA"),
    ],
)
def test_a_plan_follows_the_stored_set_and_its_review_says_which(packed, name, said, is_private, warned):
    signed_plan, _ = packed(on_set(name, said))
    assert (
        signed_plan.dataset.private == is_private
        and not {"public", "made_up"} & signed_plan.model_dump().keys()
    )
    assert warnings(signed_plan)[1].partition(":")[0] == warned
    assert dict(terms(signed_plan))["Privacy"].startswith("private" if is_private else "public")


@pytest.mark.parametrize(
    ("name", "said", "field"),
    [
        ("secret", "public = true", "public"),
        ("secret", "feedback = true", "feedback"),
        ("secret", "exact = true", "exact"),
        ("example", "public = false", "dataset"),
        ("secret", 'public = "false"', "public"),
    ],
)
def test_a_plan_that_disagrees_with_the_stored_sets_privacy_is_refused(packed, name, said, field):
    with pytest.raises(ApplianceError, match=f"^plan.toml: {field}: "):
        packed(on_set(name, said))


def test_the_review_states_the_most_runs_and_time_and_refuses_a_flat_data_set(packed, tmp_path):
    def timed(text):
        text = text.replace('["accuracy"]', '["wall_seconds"]').replace("seed = 0", "rematch = 5")
        return text + "[gauges.wall_seconds]\nfloor = 9"

    signed_plan, _ = packed(timed)
    folder = next(tmp_path.glob("input-*"))
    job = Job.of(
        Request(schema_version=1, id="c", route="python", text=signed_plan.hypothesis), snapshot(folder)
    )
    shown = dict(PackedPlan.read(job, folder, IDENTITY, NOW).terms())
    # An opening of 5 + 1 runs and 5 spare, 20 attempts of 1 + 4 x 5, and a closing of 4 x 30 with as many
    # warm-ups. Each sandbox may take 10 minutes.
    assert shown["Most runs"] == "671 of candidates and 551 of the scorer"
    assert shown["Most time"].startswith("8d 11h 40m,") and shown["Baseline"].endswith("in baseline/")
    assert "holds the worker" in shown["Timing"] and "5 fresh pairs" in shown["Rematch"]

    flat = {"example": IDENTITY.datasets["example"].model_copy(update={"lacks": ["inputs"]})}
    with pytest.raises(Refusal, match="example has no files in inputs/"):
        PackedPlan.read(job, folder, IDENTITY.model_copy(update={"datasets": flat}), NOW)


def test_candidates_may_be_folders_or_digests(packed, tmp_path):
    other = digest_value("other")
    signed_plan, paths = packed(
        lambda text: text.replace("open_candidates = true", f'candidates = ["candidate", "{other}"]').replace(
            "min_attempts = 5", ""
        )
    )
    assert signed_plan.candidates == [digest_files(snapshot(tmp_path / "starter" / "candidate")), other]
    assert paths == sorted([*with_kit("baseline", "candidates/0", "scorer"), "plan.json"])


@pytest.mark.parametrize(
    "deadline", ['"1d"', "2030-01-02T00:00:00Z", '"2030-01-02T00:00:00Z"', "2030-01-02 01:00:00+01:00"]
)
def test_a_deadline_is_a_span_or_a_time_however_spelt(packed, deadline):
    assert packed(lambda text: text.replace('"24h"', deadline)) == packed()


def test_a_plan_saved_on_windows_is_the_same_plan(packed):
    assert packed(lambda text: text.replace("\n", "\r\n\r\n"), "utf-8-sig") == packed()


def test_line_ends_inside_a_long_hypothesis_do_not_change_the_plan(packed):
    def long(text):
        return text.replace('"Some rule', '"""Some\nrule').replace('alone."', 'alone."""')

    assert packed(lambda text: long(text).replace("\n", "\r\n")) == packed(long)


def test_a_plan_in_utf_16_is_refused_by_cause(packed):
    with pytest.raises(ApplianceError, match="save it as UTF-8"):
        packed(encoding="utf-16")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("attempts = 20", "attempts = 20 20", "line 14"),
        ("attempts = 20", "attempts = 20\nattempts = 21", "line 15"),
        ("attempts = 20", "attempts = true", "^plan.toml: attempts: "),
        ("attempts = 20", "attempts = 0", "^plan.toml: attempts: "),
        ("attempts = 20", "atempts = 20", "attempts: missing; atempts: unknown key"),
        ("floor = 0.0", 'floor = "0"', "^plan.toml: gauges.accuracy.floor: "),
        ("floor = 0.0", "floor = nan", "^plan.toml: gauges.accuracy.floor: "),
        ("floor = 0.0", "floor = 1", "^plan.toml: gauges.accuracy: floor and target"),
        (
            'candidate_route = "python"',
            'candidate_route = "ruby"',
            "^plan.toml: candidate_route: there is no route ruby",
        ),
        (
            'scorer_route = "python"',
            'scorer_route = "fed"',
            "^plan.toml: scorer_route: fed mounts other, which is the climb's open set",
        ),
        ('dataset = "example"', 'dataset = "absent"', "^plan.toml: dataset: there is no data set absent"),
        (
            'dataset = "example"',
            'dataset = "example-sealed"',
            "^plan.toml: dataset: example-sealed is sealed",
        ),
        (
            'dataset = "example-sealed"',
            'dataset = "other"',
            "^plan.toml: sealed.dataset: other was not added with",
        ),
        ('"24h"', "2029-12-31T23:59:59Z", "^plan.toml: deadline: .* has passed"),
        ('"24h"', "2031-01-01T00:00:00", "^plan.toml: deadline: .*with a zone"),
        ('"24h"', "2031-01-01", "^plan.toml: deadline: .*with a zone"),
        ('"24h"', '"tomorrow"', "^plan.toml: deadline: "),
        ('"24h"', '"12"', "^plan.toml: deadline: "),
        ('"24h"', '"9999999d"', "^plan.toml: deadline: "),
        ('"24h"', '"999999999999d"', "^plan.toml: deadline: "),
        ("open_candidates = true", "", "^plan.toml: candidates: either list them"),
        ("seed = 0", 'candidates = ["candidate"]', "^plan.toml: candidates: .*not both"),
        ("open_candidates = true", 'candidates = ["sha256:abc"]', "^plan.toml: candidates.0: "),
        ("open_candidates = true", 'candidates = ["absent"]', "^plan.toml: candidates.0: .* is not a folder"),
        (
            'scorer = "scorer"',
            'scorer = "dataset/inputs"',
            "^plan.toml: scorer: its route runs /input/main.py",
        ),
        ('["accuracy"]', '["acuracy"]', "^plan.toml: sealed.confirm_gauges: 'acuracy' is not one"),
        ("min_attempts = 5", "min_attempts = 21", "^plan.toml: sealed.min_attempts: is more than the 20"),
        ("min_attempts = 5", "level = 5", "^plan.toml: sealed.level: "),
        ("min_attempts = 5", "level = 0.1", "^plan.toml: sealed.level: should be at most 0.05"),
        (
            'baseline = "candidate"',
            f'baseline = "{digest_value(0)}"',
            "^plan.toml: sealed.baseline: .*its folder",
        ),
        ("min_attempts = 5", "generated = true", "^plan.toml: sealed.dataset: .*not both"),
        ("min_attempts = 5", "runs = 3", "^plan.toml: sealed.runs: should be at least 5, or 1"),
        ("min_attempts = 5", "runs = 0", "^plan.toml: sealed.runs: "),
        ("seed = 0", "rematch = 4", "^plan.toml: rematch: should be at least 5"),
        ("seed = 0", "rematch = true", "^plan.toml: rematch: "),
        ("seed = 0", "digits = 18", "^plan.toml: digits: "),
        ("seed = 0", 'feedback = "yes"', "^plan.toml: feedback: "),
        ("seed = 0", "exact = true", "^plan.toml: exact: .* no sealed set"),
        ('dataset = "example"', "", "^plan.toml: dataset: missing"),
        (
            'dataset = "example"',
            'dataset = "flat"',
            "^plan.toml: dataset: flat has no files in inputs/ or labels/",
        ),
        (
            '"example-sealed"',
            '"unlabelled"',
            "^plan.toml: sealed.dataset: unlabelled has no files in labels/",
        ),
    ],
)
def test_a_wrong_plan_is_refused_by_line_or_field(packed, old, new, message):
    with pytest.raises(ApplianceError, match=message):
        packed(lambda text: text.replace(old, new))


def test_a_link_in_the_scorer_is_refused(packed, tmp_path):
    (tmp_path / "starter" / "scorer" / "labels").symlink_to("../dataset/labels")
    with pytest.raises(ApplianceError, match=r"^plan\.toml: scorer: 'labels' is a link"):
        packed()


def test_a_folder_that_would_publish_the_labels_is_refused(packed, tmp_path):
    (tmp_path / "starter" / "main.py").touch()
    with pytest.raises(ApplianceError, match=r"^plan\.toml: scorer: .* holds a data set"):
        packed(lambda text: text.replace('scorer = "scorer"', 'scorer = "."'))


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "plan.toml").write_text("mine")
    with pytest.raises(ApplianceError, match="not empty"):
        write_template(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
