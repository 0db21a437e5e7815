"""Every MCP reply fits 10,000 bytes, which `Agent` checks, and whatever is left out can still be had."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.client.holder import Holder
from appliance.core.codes import Code
from appliance.core.job import Job
from appliance.core.verdict import Output
from appliance.mcp.sizes import ROOM, cost, shorten
from tests.client.agent import serving
from tests.climb.samples import MANIFEST, attempts, signed_plan
from tests.gateway.support import (
    DIGEST,
    admission_of,
    bare_home,
    change_identity,
    open_grant,
    publish,
    verdict_of,
)

pytestmark = pytest.mark.lengthy

# Each of these grows when it is encoded, escaped or escaped again.
WIDE = '漢😀"\\\x01\n\x1b'


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return bare_home(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="module")
def agent(home, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("project"), {"APPLIANCE_HOME": str(home.root)}) as made:
        yield made


def whole(agent, reply, *path):
    """A part of a shortened reply, as read_reply's pages give it."""
    return list(agent.pages("read_reply", reply_id=reply["shortened"]["reply_id"], path=list(path)))


def test_thousands_of_routes_and_data_sets_and_one_huge_route(agent, home):
    names = [f"route-{number:04}" for number in range(1000)]
    routes = {name: MANIFEST.model_copy(update={"name": name}) for name in names}
    packages = {f"package-{number}": "1.0" for number in range(3000)}
    sets = {f"set-{number}": {"digest": DIGEST, "sealed": False} for number in range(2000)}
    identity = json.loads(home.identity.read_bytes()) | {"datasets": sets, "packages": {names[50]: packages}}
    home.identity.write_text(
        json.dumps(identity | {"routes": {n: r.model_dump() for n, r in routes.items()}})
    )
    pages = list(agent.pages("list_routes"))
    assert [route["name"] for page in pages for route in page["routes"]] == names
    first, huge = (page for page in pages if "shortened" in page)
    assert (first["shortened"]["fields"], huge["shortened"]["fields"]) == (["datasets"], ["routes"])
    assert {name for page in whole(agent, first, "datasets") for (name,) in page["items"]} == set(sets)
    listed = whole(agent, huge, "routes", 0, "packages")
    assert {name for page in listed for (name,) in page["items"]} == set(packages)
    assert "route-0000" in agent.fault("run_job", route="missing")
    change_identity(home)


def test_a_thousand_grants(agent, home):
    holder = Holder.load_or_make(agent.root / ".config/appliance/holder")
    names = {f"{'g' * 59}{number}" for number in range(1000)}
    for name in names:
        open_grant(home, name, holder=holder.public_key)
    first = agent.call("list_grants")
    assert len(first["grants"]) + first["grants_not_listed"] == 1000 and first["next_page"]
    last = agent.call("list_grants", offset=990)
    assert (len(last["grants"]), last["next_offset"]) == (10, None)


def test_thousands_of_files_with_long_names_and_streams_that_grow_when_escaped(agent, home):
    paths = [f"output/{number}{WIDE}" for number in range(3000)] + ["output/" + "/".join([WIDE * 20] * 15)]
    text = ('"\\\n\t漢' * 10 + "\x01") * 500
    streams = [Output(path=name, digest=DIGEST, size=len(text.encode())) for name in ("stdout", "stderr")]
    outputs = streams + [Output(path=path, digest=DIGEST, size=0) for path in paths[-1:] + paths[:-1]]
    publish(home, verdict_of("many", Code.EXECUTION_FAILED, outputs=outputs, detail=WIDE * 2000))
    for stream in (home.job("many").stdout, home.job("many").stderr):
        stream.write_text(text)

    shown = agent.call("wait_for_job", id="many", show=True)
    assert len(shown["outputs"]) + shown["outputs_not_listed"] == len(paths) and shown["next_page"]
    assert shown["stdout"][:50] == text[:50] and shown["stderr"][-50:] == text[-50:]
    assert "".join(page["text"] for page in agent.pages("read_result", id="many", max_bytes=65536)) == text
    first = agent.call("wait_for_job", id="many")
    assert first["verdict"]["code"] == "EXECUTION_FAILED" and first["next_offset"] == len(first["outputs"])
    assert "".join(page["text"] for page in whole(agent, first, "verdict", "detail")) == WIDE * 2000
    long, last = (agent.call("wait_for_job", id="many", offset=at) for at in (2, len(outputs) - 1))
    assert long["next_offset"] > 2 and (last["outputs"][0]["path"], last["next_offset"]) == (paths[-2], None)


def test_a_climb_of_thousands_of_attempts_with_every_gauge_and_long_notes(agent, home):
    names = [f"{'g' * 62}{number:02}" for number in range(64)]
    plan = signed_plan(
        hypothesis="漢" * 5000,
        plan={"gauges": {name: {} for name in names}},
        open_candidates=False,
        candidates=[f"sha256:{number:064x}" for number in range(5000)],
    )
    opening, folder = admission_of("c", "climb", log_index=0), home.job("c")
    folder.input.mkdir(parents=True)
    folder.admission.write_bytes(opening.to_bytes())
    (folder.input / "plan.json").write_bytes(plan.to_bytes())
    records = [opening]
    for attempt in attempts(plan, [dict.fromkeys(names, 0.123456)] * 2000):
        index, job_id = len(records), attempt.job_id
        records.append(admission_of(job_id, "candidate", log_index=index, climb_id="c"))
        words = {"submitter": WIDE * 100, "message": WIDE * 100}
        records.append(attempt.model_copy(update={"log_index": index + 1, "admission_index": index} | words))
        home.job(job_id).path.mkdir()
        job = Job(schema_version=1, id=job_id, route="c", kind="candidate", text=WIDE * 200, files=[])
        home.job(job_id).job.write_bytes(job.to_bytes())
    home.climb("c").mkdir(parents=True)
    for record in records:
        (home.climb("c") / f"{record.log_index:012d}.json").write_bytes(record.to_bytes())

    shown = agent.call("show_climb", climb_id="c")
    assert (shown["status"], shown["attempts"][-1]["job_id"]) == ("open", "try-1999")
    assert len(shown["attempts"]) + shown["attempts_not_listed"] == 2000 and shown["answer"]["headline"]
    listed = [each for page in whole(agent, shown, "plan", "candidates") for each in page["items"]]
    assert listed == plan.candidates
    earlier = agent.call("show_climb", climb_id="c", offset=shown["next_offset"])
    assert earlier["attempts"][-1]["job_id"] == f"try-{1999 - len(shown['attempts'])}"
    assert [row["id"] for row in agent.rows("climbs", "list_climbs")] == ["c"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("x" * 50_000, {}),
        ("run_job", {"route": "python", "files": {WIDE * 5000: 1}}),
        ("fetch_results", {"id": "any", "folder": "../" + WIDE * 5000}),
        ("read_reply", {"reply_id": WIDE * 5000}),
    ],
    ids=["name", "arguments", "folder", "reply"],
)
def test_a_long_error_is_cut_and_says_so(agent, tool, arguments):
    assert "characters left out" in agent.fault(tool, **arguments)


_TEXTS = st.builds(
    lambda text, times: text * times, st.text(WIDE + "a\udc80", max_size=8), st.integers(0, 3000)
)
_VALUES = st.recursive(
    st.none() | st.floats(allow_nan=False) | _TEXTS,
    lambda inner: (
        st.builds(lambda items, times: items * times, st.lists(inner, max_size=3), st.integers(0, 4))
        | st.dictionaries(_TEXTS, inner, max_size=4)
    ),
    max_leaves=6,
)


@settings(deadline=None, max_examples=60)
@given(st.lists(_VALUES, max_size=12))
def test_any_result_is_shortened_to_fit_and_keeps_every_field_and_the_short_ones_whole(values):
    result = {f"field_{number}": value for number, value in enumerate(values)} | {"id": "i" * 64}
    short = shorten(result, "reply-00000000")
    assert cost(short) <= ROOM and short["id"] == result["id"]
    assert short["shortened"]["fields"] == [name for name in result if short[name] != result[name]]
