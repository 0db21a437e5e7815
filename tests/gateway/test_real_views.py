"""Two agents on a real worker. Bob marks all that he has, and none of it may reach Alice."""

import itertools
import json
import re
from types import SimpleNamespace

import pytest
from fastapi.routing import APIRoute

from appliance.client import ApplianceError, Code, NotFound
from appliance.core.job import Request
from appliance.gateway import pages
from appliance.gateway.downloads import QUIET
from tests.gateway.browser import sign_in
from tests.gateway.night import Night
from tests.gateway.private import add_private_route, release
from tests.gateway.support import listener
from tests.support.gateway import Gateway
from tests.support.home import eventually, write_files

pytestmark = pytest.mark.engine

MARK = "bobsown"
PROGRAM = """
import sys
print("{0}"), print("{0}", file=sys.stderr)
for name in "{0}.txt", "kept.txt":
    open("/output/" + name, "w").write("{0}")
"""
PATHS = ("stdout", "main.py", "verdict.json", "refusal.json", f"output/{MARK}.txt", "held.age")

# For each route: the queries to ask it with. A route that is not here fails the first test.
ONCE, EACH_FILE = [{}], [{"path": path} for path in PATHS]
SUBMISSIONS = [{"route": "{id}", "kind": kind} for kind in ("candidate", "close")]
ABOUT_AN_ID = {
    "GET /api/v1/jobs/{id}": ONCE,
    "GET /api/v1/jobs/{id}/state": ONCE,
    "GET /api/v1/jobs/{id}/logs": [{"stream": "stdout"}, {"stream": "stderr"}],
    "GET /api/v1/jobs/{id}/files": ONCE,
    "GET /api/v1/jobs/{id}/file": EACH_FILE,
    "GET /api/v1/jobs/{id}/input": EACH_FILE,
    "GET /api/v1/batch": [{"path": "{id}/stdout"}, {"path": "{id}/main.py", "inputs": True}],
    "POST /api/v1/jobs/{id}/cancellation": ONCE,
    "POST /api/v1/jobs/{id}/rejection": ONCE,
    "POST /api/v1/jobs": SUBMISSIONS,
    "GET /api/v1/room": SUBMISSIONS,
    "GET /api/v1/grants/{id}": ONCE,
    "GET /api/v1/grants/{id}/jobs": ONCE,
    "GET /api/v1/climbs/{id}/notes": ONCE,
    "GET /api/v1/climbs/{id}/entries": ONCE,
    "GET /api/v1/climbs/{id}/attestation": ONCE,
    "GET /api/v1/climbs/{id}/report": ONCE,
    "GET /jobs/{id}": ONCE,
    "GET /jobs/{id}/file": EACH_FILE[:1],
    "GET /jobs/{id}/input": EACH_FILE[:2],
    "GET /grants/{id}": ONCE,
    "GET /climbs/{id}": ONCE,
}
# A viewer finds the mark in each of these.
LISTS = {
    "GET /api/v1/status": ONCE,
    "GET /api/v1/pending": ONCE,
    "GET /api/v1/verdicts": [{"limit": 1000}, {"limit": 1000, "outputs": False}],
    "GET /api/v1/routes/{name}/last-approved": ONCE,
    "GET /api/v1/grants": ONCE,
    "GET /api/v1/climbs": ONCE,
    "GET /api/v1/log/entries": ONCE,
    "GET /api/v1/log/recent": [{"limit": 1000}],
    "GET /api/v1/log/unsigned": ONCE,
    "GET /": ONCE,
    "GET /grants": ONCE,
    "GET /climbs": ONCE,
}
# Nobody finds it in these.
IMPERSONAL = {
    "GET /api/v1/identity": ONCE,
    "GET /api/v1/bearer": ONCE,
    "GET /api/v1/log/checkpoint": ONCE,
    "GET /api/v1/log/inclusion": [{"index": 0, "size": 9}],
    "GET /api/v1/log/inclusions": [{"index": 0, "size": 9}],
    "GET /api/v1/jobs": [{"limit": 1000}],
    "GET /api/v1/log/consistency": [{"old_size": 2, "size": 9}],
    "POST /api/v1/receipts": ONCE,
    "GET /healthz": ONCE,
}
ANSWER, METRICS = "GET /api/v1/receipts/{name}", "GET /metrics"


def plan(shared, remote, name, climb_id, **edits):
    folder = shared.folder / climb_id
    shared.cli("climb", "init", folder)
    text = (folder / "plan.toml").read_text().replace('dataset = "example"', 'dataset = "points"')
    for field, line in edits.items():
        text = re.sub(rf"^{field} = .*$", line, text, flags=re.M)
    (folder / "plan.toml").write_text(text)
    if "points" not in shared.client.identity().datasets:
        shared.cli("dataset", "add", "points", folder / "dataset", "--public")
    remote(name, "climb", "plan", folder, "--id", climb_id)
    shared.approve(climb_id)
    assert shared.wait(climb_id).ok
    return folder / "candidate"


@pytest.fixture(scope="module")
def day(shared):
    with Gateway(shared.home) as gateway, listener(lambda _: (204, {}, b"")) as hook:
        gateway.configure(webhook={"url": hook.url})
        add_private_route(shared)
        alice, bob = gateway.client("agent", "alice"), gateway.client("agent", MARK)

        def remote(name, *arguments, check=True):
            env = {"APPLIANCE_TOKEN": gateway.token("viewer" if name == "viewer" else "agent", name)}
            return shared.cli("--url", gateway.url, *arguments, env=env, check=check)

        def submit(client, job_id, route="python"):
            word = client.transport.bearer().name
            files = write_files(shared.folder / job_id, {"main.py": PROGRAM.format(word), f"{word}.py": ""})
            return client.submit(route, id=job_id, text=word, input=files, grant=False)

        def run(client, job_id, route="python"):
            shared.approve(submit(client, job_id, route))
            assert client.wait(job_id, 120).ok

        night = Night(shared, alice, "night")
        alice.wait(night.submit("granted"), 120)
        run(alice, "plain")
        run(alice, "held", "private")
        release(shared, "held", "stdout", "output/alice.txt")
        run(alice, "undecided", "private")

        # A third agent's climb, which anyone may try. Only what its candidate prints is marked.
        candidate = plan(shared, remote, "carol", "open")
        (candidate / "main.py").write_text(
            f"print({MARK[::-1]!r}[::-1])\n" + (candidate / "main.py").read_text()
        )
        carol = gateway.client("agent", "carol")
        assert carol.wait(carol.submit("open", kind="candidate", id="carols", input=candidate), 120).accepted

        run(bob, f"{MARK}-done")
        run(bob, f"{MARK}-held", "private")
        released = release(shared, f"{MARK}-held", "stdout")
        run(bob, f"{MARK}-undecided", "private")
        bob.wait(Night(shared, bob, f"{MARK}-grant").submit(f"{MARK}-granted", PROGRAM.format(MARK)), 120)
        listed = {"hypothesis": f'hypothesis = "{MARK}"', "open_candidates": 'candidates = ["candidate"]'}
        candidate = plan(shared, remote, MARK, f"{MARK}-climb", **listed)
        for job_id in (f"{MARK}-try", f"{MARK}-again"):
            bob.wait(
                bob.submit(f"{MARK}-climb", kind="candidate", id=job_id, text=MARK, input=candidate), 120
            )
        for job_id in (f"{MARK}-end", f"{MARK}-late"):
            bob.wait(bob.submit(f"{MARK}-climb", kind="close", id=job_id), 120)
        bob.enqueue(Request(schema_version=1, kind="climb", id=f"{MARK}-plan", route="python", text=MARK))
        submit(bob, f"{MARK}-queued")
        shared.client.reject(submit(bob, f"{MARK}-rejected"), MARK)
        bob.wait(f"{MARK}-rejected", 120)
        names = [bob.cancel(submit(bob, f"{MARK}-cancelled")).receipt_name]
        names.append(
            gateway.http("agent", MARK).post(f"/jobs/{MARK}-done/cancellation").json()["receipt_name"]
        )
        names.append(shared.client.drop(shared.sign(shared.fields(submit(bob, f"{MARK}-last")))))
        assert bob.wait(f"{MARK}-last", 120).ok
        for name in names:
            eventually(lambda name=name: bob.answer(name))
        alice.cancel("night")

        ids = {each.job_id for each in shared.client.history() if MARK in (each.job_id or "")}
        ids |= {f"{MARK}-queued", f"{MARK}-plan", released.job_id}
        yield SimpleNamespace(
            gateway=gateway, remote=remote, hook=hook, alice=alice, bob=bob, ids=sorted(ids), names=names
        )


@pytest.fixture(scope="module")
def ask(day):
    clients = {"alice": day.gateway.http("agent", "alice"), "viewer": day.gateway.http("viewer")}

    def ask(who, route, query, id="", name="python"):
        method, path = route.split()
        params = {
            key: value.format(id=id) if key in ("route", "path") else value for key, value in query.items()
        }
        return clients[who].request(method, day.gateway.url + path.format(id=id, name=name), params=params)

    return ask


def described(day):
    paths = day.gateway.http("viewer").get(f"{day.gateway.url}/openapi.json").json()["paths"]
    found = {
        f"{method.upper()} {path}": each["operationId"]
        for path in paths
        for method, each in paths[path].items()
    }
    assert all(isinstance(route, APIRoute) for route in pages.router.routes)
    return found | {
        f"{method} {each.path}": each.name for each in pages.router.routes for method in each.methods
    }


def test_every_route_of_the_description_and_every_page_has_a_rule_here(day):
    assert described(day).keys() == {*ABOUT_AN_ID, *LISTS, *IMPERSONAL, ANSWER, METRICS}
    assert set(described(day).values()) >= QUIET


@pytest.mark.parametrize("route", ABOUT_AN_ID)
def test_anothers_id_is_answered_exactly_as_one_that_does_not_exist(day, ask, route):
    assert len(day.ids) == 16
    for query in ABOUT_AN_ID[route]:
        absent = ask("alice", route, query, "absent-id")
        assert absent.status_code in (403, 404)
        for job_id in day.ids:
            answer = ask("alice", route, query, job_id)
            assert (answer.status_code, answer.text.replace(job_id, "absent-id")) == (
                absent.status_code,
                absent.text,
            )
    if route.startswith("GET") and not route.endswith("/room"):
        asked = itertools.product(ABOUT_AN_ID[route], day.ids)
        assert any(ask("viewer", route, query, job_id).is_success for query, job_id in asked)


@pytest.mark.parametrize("route", [*LISTS, *IMPERSONAL])
def test_no_list_shows_anothers_work(ask, route):
    for query in (LISTS | IMPERSONAL)[route]:
        answer = ask("alice", route, query)
        assert answer.status_code == (200 if route.startswith("GET") else 403)
        assert MARK not in answer.text
        assert (MARK in ask("viewer", route, query).text) == (route in LISTS)


def test_a_climb_is_named_in_the_metrics_only_on_the_port_for_prometheus(day, ask):
    def marked(answer):
        return [line.split()[0] for line in answer.raise_for_status().text.splitlines() if MARK in line]

    address, agent = f"127.0.0.1:{day.gateway.metrics_port}", day.gateway.http("agent", "alice")
    assert marked(agent.get(f"http://{address}/metrics")) == [
        f'appliance_climb_best_score{{climb="{MARK}-climb"}}'
    ]
    assert marked(ask("alice", METRICS, {})) == []
    assert marked(agent.get(f"{day.gateway.url}/metrics", headers={"Host": address})) == []
    for path in ("/", "/openapi.json", "/api/v1/status"):
        assert agent.get(f"http://{address}{path}").status_code == 404


def test_the_answer_to_anothers_receipt_or_cancellation_never_comes(day, ask):
    for name in day.names:
        assert ask("alice", ANSWER, {}, name=name).json() == {"admission": None, "verdict": None}
        assert MARK in ask("viewer", ANSWER, {}, name=name).text


def test_an_agent_sees_all_of_its_own_even_after_the_gateway_restarts(day, shared):
    def check():
        assert {each.job_id for each in day.bob.history() if MARK in (each.job_id or "")} == {
            each.job_id for each in shared.client.history() if MARK in (each.job_id or "")
        }
        assert [day.bob.state(job_id) for job_id in day.ids] == list(map(shared.client.state, day.ids))
        assert list(map(day.bob.answer, day.names)) == list(map(shared.client.answer, day.names))

    check()
    day.gateway.stop()
    day.gateway.start()
    check()
    assert day.bob.wait(f"{MARK}-late", 0).code is Code.CLIMB_CLOSED
    assert day.bob.wait(f"{MARK}-again", 0).code is Code.CANDIDATE_ALREADY_TRIED


def test_counts_and_limits_apply_to_what_is_left_after_filtering(day):
    status = day.alice.status()
    assert (status.pending, status.held, status.executions) == (0, 1, {"EXECUTION_COMPLETED": 4})
    assert [(each.id, each.kind) for each in day.alice.pending(1)] == [("undecided", "release")]
    assert [each.job_id for each in day.alice.log(3)] == ["night", "carols", "open"]
    assert day.alice.last_approved("python") == "plain"


def test_of_an_open_climb_another_agent_sees_plan_scores_and_candidates_but_not_what_they_print(
    day, ask, shared, tmp_path
):
    assert day.alice.climb_entries("open") == shared.client.climb_entries("open")
    assert "main.py" in day.alice.fetch("open", tmp_path / "winner")
    assert day.alice.state("carols").verdict.score > 0
    assert MARK in shared.stdout("carols")
    for route, queries in ABOUT_AN_ID.items():
        for job_id in ("open", "carols") if route.startswith("GET") else ():
            for query in queries:
                assert MARK not in ask("alice", route, query, job_id).text.replace(f"{MARK}.txt", "")
    with pytest.raises(ApplianceError, match="another submitter"):
        day.alice.submit("open", kind="close")

    carol = day.gateway.client("agent", "carol")
    assert carol.wait(carol.submit("open", kind="close"), 120).ok
    refused = day.remote("alice", "export", "open", "--out", tmp_path / "bundle", check=False)
    assert refused.returncode == 1 and "viewer's token" in refused.stderr
    assert not (tmp_path / "bundle").exists()


def test_from_takes_only_its_own_results(day):
    with pytest.raises(NotFound):
        day.alice.submit("python", from_jobs=[f"{MARK}-done"])
    job_id = day.bob.submit("python", from_jobs=[f"{MARK}-held"], grant=False)
    assert [file.path for file in day.bob.job(job_id).files] == [f"from/{MARK}-held/stdout"]


@pytest.mark.parametrize(
    ("name", "job_id", "included"),
    [
        ("alice", "plain", "stdout"),
        ("alice", "granted", "grant/revoked.json"),
        ("alice", "held", "output/alice.txt"),
        (MARK, f"{MARK}-climb", "job.json"),
    ],
)
def test_an_agent_exports_its_own_work_and_the_evidence_verifies(
    day, shared, tmp_path, name, job_id, included
):
    day.remote(name, "export", job_id, "--out", tmp_path / "out")
    assert (tmp_path / "out" / included).exists()
    shared.cli(
        "verify",
        tmp_path / "out",
        "--appliance",
        shared.home.identity,
        "--signers",
        shared.home.allowed_signers,
    )


@pytest.mark.parametrize("command", ["verify", "audit"])
def test_a_check_of_the_whole_log_asks_an_agent_for_a_viewers_token(day, command):
    result = day.remote("alice", command, check=False)
    assert (result.returncode, result.stdout) == (1, "") and "viewer's token" in result.stderr
    day.remote("viewer", command)


@pytest.mark.parametrize("caller", [("agent", "alice"), ("viewer",), ("operator",)])
def test_only_an_operator_lists_or_downloads_the_encrypted_copy(day, shared, caller):
    http, is_operator = day.gateway.http(*caller), caller == ("operator",)
    folder = shared.home.job("undecided")
    draft = folder.path / ".held.age.draft"
    draft.write_bytes(eventually(lambda: folder.encrypted.exists() and folder.encrypted.read_bytes()))
    try:
        assert ("held.age" in http.get("/jobs/undecided/files").text) == is_operator
        for route in ("/api/v1/jobs/undecided/file", "/api/v1/batch", "/jobs/undecided/file"):
            for name in ("held.age", draft.name):
                answer = http.get(
                    day.gateway.url + route, params={"path": "undecided/" * ("batch" in route) + name}
                )
                assert answer.status_code == (200 if is_operator else 403)
        second = http.get("/batch", params={"path": ["undecided/verdict.json", "undecided/held.age"]})
        assert (b"age-encryption" in second.content) == is_operator
    finally:
        draft.unlink()


def test_the_webhook_says_that_results_are_held_and_takes_no_release_for_a_run(day):
    eventually(lambda: f"{MARK}-last" in str(day.hook.calls))
    events = [call.json for call in day.hook.calls]
    held = {event["job_id"]: event["text"] for event in events if event["event"] == "held"}
    assert held.keys() == {"held", "undecided", f"{MARK}-held", f"{MARK}-undecided"}
    assert all(text.endswith(f"appliance release {job_id} --key KEY") for job_id, text in held.items())
    assert "RESULTS_RELEASED" not in json.dumps(events)


def test_the_pages_show_what_is_held_released_and_rejected(day, shared, browser):
    def text_of(selector):
        return [each.text for each in browser.find_elements("css selector", selector)]

    shared.client.reject("held", "the other file has rows in it")
    eventually(lambda: day.alice.state("held").rejection)
    sign_in(browser, day.gateway)
    assert sorted(text_of("#held .command")) == [
        f"appliance release {job_id} --key KEY" for job_id in (f"{MARK}-undecided", "undecided")
    ]
    browser.find_element("link text", "undecided").click()
    assert text_of("#held") and text_of(".command") == ["appliance release undecided --key KEY"]
    assert not {"Exit code", "Ran for"} & set(text_of("th")) and not text_of("#stdout, #outputs, #releases")

    browser.get(f"{day.gateway.url}/jobs/held")
    assert text_of("#releases td a")[1:] == ["stdout", "output/alice.txt"]
    assert day.alice.state("held").releases[0].signers[0].fingerprint in text_of("#releases")[0]
    assert (text_of("#stdout pre"), text_of("#stderr")) == (["alice"], [])
    assert text_of("#rejection p") == ["the other file has rows in it"]
    browser.find_element("css selector", "#releases td a").click()
    assert text_of("#facts td")[0] == "held"
    assert browser.get_log("browser") == []


def test_a_submitter_lists_all_of_its_own_requests_with_the_unfinished_first(day, shared):
    rows = day.bob.jobs("alice", limit=1000)
    by_id = {row.id.removeprefix(f"{MARK}-"): row for row in rows}
    assert len(by_id) == len(rows) and {row.submitter for row in rows} == {MARK}
    # Other tests may have queued more since.
    waiting = sum(row.code is None for row in rows)
    assert [(row.id, row.waits_for) for row in rows[waiting - 2 : waiting]] == [
        (f"{MARK}-queued", "person"),
        (f"{MARK}-plan", "person"),
    ]
    assert [row.time for row in rows[waiting:]] == sorted((row.time for row in rows[waiting:]), reverse=True)
    for name, kind, route, code in [
        ("done", "job", "python", Code.EXECUTION_COMPLETED),
        ("rejected", "job", "python", Code.JOB_REJECTED),
        ("grant", "grant", "python", Code.GRANT_OPENED),
        ("climb", "climb", "python", Code.CLIMB_OPENED),
        ("try", "candidate", f"{MARK}-climb", Code.EXECUTION_COMPLETED),
        ("again", "candidate", f"{MARK}-climb", Code.CANDIDATE_ALREADY_TRIED),
        ("end", "close", f"{MARK}-climb", Code.CLIMB_CONCLUDED),
    ]:
        assert (by_id[name].kind, by_id[name].route, by_id[name].code) == (kind, route, code)
    assert shared.client.jobs(MARK, limit=1000) == rows
    assert day.bob.jobs(offset=1, limit=3) == rows[1:4]


def test_proofs_asked_for_together_are_those_asked_for_alone(day, shared):
    alone = [shared.client.inclusion_proof(index, 9) for index in range(9)]
    assert day.alice.inclusion_proofs([*range(9)] * 50, 9) == alone * 50
    assert day.gateway.http().get("/log/inclusion?index=3&size=9").json()["hashes"] == [
        *map(bytes.hex, alone[3])
    ]
