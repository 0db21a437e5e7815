import os
import socket
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from appliance.client import ApplianceError, NotFound, TimedOut, connect
from appliance.gateway.tokens import revoke_token
from tests.gateway.support import admission_of, listener, publish, verdict_of
from tests.support.home import eventually, write_files


def start_printing(gateway, data):
    gateway.client("agent").submit("python", id="job")
    folder = gateway.home.job("job")
    folder.path.mkdir()
    folder.stdout.write_bytes(data)
    folder.admission.write_bytes(admission_of("job").to_bytes())
    return folder


def test_more_waiters_than_threads_starve_no_request_and_all_get_their_own_verdict(gateway):
    # The gateway's pool has 40 threads.
    ids = [gateway.client("agent", "crowd").submit("python") for _ in range(64)]
    gateway.configure(limits={"open_requests": len(ids)})
    http, other = gateway.http("agent", "crowd"), gateway.http("viewer")

    def hold(job_id):
        while (response := http.get(f"/jobs/{job_id}/state?hold=60")).status_code == 429:
            pass
        return response.json()["verdict"]["job_id"]

    with ThreadPoolExecutor(len(ids)) as pool:
        answers = pool.map(hold, ids)
        try:
            eventually(lambda: "open_requests" in http.get("/identity").text)
            assert other.get("/status", timeout=20).json()["pending"] == len(ids)
        finally:
            for job_id in ids:
                publish(gateway.home, verdict_of(job_id))
        assert list(answers) == ids


@pytest.mark.parametrize("route", ["state?hold=60", "logs?follow=60"])
def test_a_waiter_that_hangs_up_frees_its_place(gateway, route):
    gateway.client("agent").submit("python", id="job")
    gateway.configure(limits={"open_requests": 1})
    http = gateway.http("viewer", "fickle")
    with pytest.raises(httpx.ReadTimeout):
        http.get(f"/jobs/job/{route}", timeout=0.5)
    assert eventually(lambda: http.get("/identity").is_success)


def test_waiting_ends_with_the_callers_timeout_or_an_unknown_id(gateway):
    client = gateway.client("agent")
    with pytest.raises(TimedOut, match="still queued"):
        client.wait(client.submit("python"), timeout=0.2)
    with pytest.raises(NotFound):
        client.wait("unknown")


def test_following_gives_each_byte_once_as_it_is_printed_even_across_a_restart(own_gateway):
    folder = start_printing(own_gateway, b"first \xff")
    chunks = own_gateway.client("viewer").follow("job")
    assert next(chunks) == b"first \xff"
    own_gateway.process.kill()
    own_gateway.process.wait()
    with folder.stdout.open("ab") as stdout:
        stdout.write(b" second")
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(b"".join, chunks)
        own_gateway.start()
        publish(own_gateway.home, verdict_of("job"))
        assert rest.result() == b" second"


def test_revoking_a_token_cuts_the_log_that_it_follows(gateway):
    folder = start_printing(gateway, b"before")
    chunks = gateway.client("viewer", "watcher").follow("job")
    assert next(chunks) == b"before"
    revoke_token(gateway.home, "watcher")
    folder.stdout.write_bytes(b"before and after")
    with pytest.raises(ApplianceError, match="revoked"):
        next(chunks)


@pytest.mark.parametrize("route", ["/api/v1/jobs/job/file", "/jobs/job/file"])
@pytest.mark.parametrize("name", ["page.html", "picture.svg", 'a";\r\nSet-Cookie: é.js'])
def test_an_output_is_an_inert_attachment_whatever_it_is_called(gateway, route, name):
    folder, content = start_printing(gateway, b""), b"<html><script>alert(1)</script>"
    folder.output.mkdir()
    (folder.output / name).write_bytes(content)
    response = gateway.http("viewer").get(gateway.url + route, params={"path": f"output/{name}"})
    assert response.content == content
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert response.headers["Content-Disposition"].startswith('attachment; filename="')
    assert response.headers["Content-Disposition"].count('"') == 2
    assert response.headers["Content-Security-Policy"].endswith("sandbox")
    assert "Set-Cookie" not in response.headers


def test_the_first_page_and_a_scrape_read_only_the_end_of_a_long_log(gateway):
    gateway.home.entries.write_bytes((verdict_of("old").to_bytes() + b"\n") * 100_000)
    publish(gateway.home, verdict_of("newest"))
    http, process = gateway.http("viewer"), psutil.Process(gateway.process.pid)
    for path, expected in (("/", "newest"), ("/metrics", "appliance_executions_total")):
        # The first call also reads templates and modules.
        for _ in range(2):
            before = process.io_counters().read_chars
            assert expected in http.get(gateway.url + path).text
        assert process.io_counters().read_chars - before < gateway.home.entries.stat().st_size / 100


def test_the_log_arrives_entry_for_entry_without_a_line_still_being_written(gateway):
    entries = [verdict_of(f"job{number}", detail="x" * number * 50).to_bytes() for number in range(200)]
    gateway.home.entries.write_bytes(b"\n".join([*entries, b'{"unfinished']))
    client = gateway.client("viewer")
    assert list(client.entries()) == entries
    assert list(client.entries(198)) == entries[198:]
    assert list(client.entries(200)) == []


def test_many_files_arrive_in_order_in_few_requests_and_a_missing_one_is_named(gateway):
    folder = start_printing(gateway, b"")
    contents = {f"{'é' * (number % 100)}&{number}": os.urandom(number % 7) for number in range(500)}
    contents["big"] = os.urandom(3 << 20)
    for path, content in contents.items():
        (folder.path / path).write_bytes(content)
    # Too few to ask for each file by itself.
    gateway.configure(limits={"requests_per_minute": 60})
    client = gateway.client("viewer", "batcher")
    assert [b"".join(chunks) for chunks in client.read_many("job", list(contents))] == list(contents.values())
    files = client.read_many("job", ["big", "stdout", "absent", "big"])
    next(files)
    assert list(next(files)) == []
    with pytest.raises(NotFound, match="absent"):
        list(next(files))


def member(name, data=b"", **fields):
    header = tarfile.TarInfo(name)
    for field, value in {"size": len(data), **fields}.items():
        setattr(header, field, value)
    return header.tobuf(tarfile.GNU_FORMAT) + data + bytes(-len(data) % 512)


WHOLE = member("job/a", b"abc") + member("job/b", b"d") + bytes(1024)


def read_batch(body):
    with listener(lambda _: (200, {}, body)) as server, connect(url=server.url, token="t") as client:
        return [b"".join(chunks) for chunks in client.read_many("job", ["a", "b"])]


@pytest.mark.parametrize("size", [0, 100, 514, 1024, 1100, 1536, 2048])
def test_a_batch_that_is_cut_anywhere_is_an_error(size):
    assert read_batch(WHOLE) == [b"abc", b"d"]
    with pytest.raises(ApplianceError, match="cut short"):
        read_batch(WHOLE[:size])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (bytes(1024), "it is empty"),
        (b"x" * 1024, "invalid header"),
        (member("job/b") + bytes(1024), "not asked for"),
        (WHOLE[:2048] + WHOLE, "not asked for"),
        (member("job/a", type=tarfile.SYMTYPE, linkname="/x") + bytes(1024), "other than a plain file"),
        (member("job/a", type=tarfile.XHDTYPE, size=1 << 40), "other than a plain file"),
        (member("job/a", type=tarfile.GNUTYPE_LONGNAME, size=1 << 40), "other than a plain file"),
        (member("job/a", size=-512), "other than a plain file"),
        (member("job/a", b"job/a", type=tarfile.GNUTYPE_LONGNAME) * 2000, "recursion"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_batch_that_holds_anything_but_the_files_asked_for_is_an_error(body, cause):
    with pytest.raises(ApplianceError, match=cause):
        read_batch(body)


def test_one_batch_holds_files_of_several_jobs_and_is_a_plain_tar(gateway):
    for job_id in "ab":
        write_files(gateway.home.job(job_id).path, {"stdout": job_id})
    files = gateway.client("viewer").read_across([("b", "stdout"), ("a", "stdout")])
    assert [b"".join(chunks) for chunks in files] == [b"b", b"a"]
    body = gateway.http("viewer").get("/batch", params={"path": ["a/stdout", "b/stdout"]}).content
    assert subprocess.run(["tar", "-xO"], input=body, capture_output=True, check=True).stdout == b"ab"
    assert gateway.http("viewer").get("/batch", params={"path": "../config/tokens.toml"}).status_code == 422


def test_no_viewer_of_the_api_is_served_from_another_site(gateway):
    for path in ("/docs", "/redoc"):
        assert gateway.http("viewer").get(gateway.url + path).status_code == 404


@pytest.mark.parametrize(
    ("url", "token", "cause"),
    [
        ("127.0.0.1:{port}", "t", "URL looks like"),
        ("http://user:password@127.0.0.1:{port}", "t", "no password"),
        ("http://127.0.0.1:{port}", None, "set APPLIANCE_TOKEN"),
        ("http://127.0.0.1:{port}", "t\nHeader: é", "copy it again"),
        ("http://127.0.0.1:{port}", "t", "cannot reach the gateway"),
    ],
)
def test_a_wrong_url_or_token_is_named(monkeypatch, url, token, cause):
    monkeypatch.delenv("APPLIANCE_TOKEN", raising=False)
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(ApplianceError, match=cause):
            connect(url=url.format(port=not_listening.getsockname()[1]), token=token).status()


def test_a_token_read_from_a_file_with_its_line_end_works(gateway):
    with connect(url=f"{gateway.url}/", token=gateway.token("viewer") + "\r\n") as client:
        assert client.route_names() == ["python"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((307, {"Location": "/elsewhere"}, b""), "HTTP 307"),
        ((404, {}, b"<html>"), "not as a gateway does"),
        ((404, {}, b'{"detail": "Not Found"}'), "not as a gateway does"),
        ((200, {}, b'{"audience": 1}'), "not a valid Identity"),
        ((200, {"Content-Length": 99}, b"{"), "cannot reach"),
        ((400, {}, b'{"code": null, "detail": "\\u001b[2Jclear\\nline"}'), r"^\\x1b\[2Jclear\\nline$"),
        ((429, {"Retry-After": 9999}, b'{"code": null, "detail": "slow down"}'), "slow down"),
    ],
)
def test_a_strange_reply_is_a_plain_error_and_no_redirect_is_followed(reply, cause):
    with listener(lambda _: reply) as server, connect(url=server.url, token="t") as client:
        with pytest.raises(ApplianceError, match=cause) as caught:
            client.identity()
        assert not isinstance(caught.value, NotFound)
        assert len(server.calls) == 1


def test_a_read_outlasts_a_restart_behind_a_proxy_and_a_write_is_not_repeated():
    statuses = iter([200, 502, 200, 502])
    with (
        listener(lambda _: (next(statuses), {}, b"note")) as proxy,
        connect(url=proxy.url, token="t") as client,
    ):
        assert client.checkpoint() == client.checkpoint() == b"note"
        with pytest.raises(ApplianceError, match="HTTP 502"):
            client.reject("job", "no")
        assert len(proxy.calls) == 4


@pytest.fixture
def set_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return monkeypatch.setenv


@pytest.mark.parametrize("scheme", ["http", "socks5", "socks4", "socks"])
@pytest.mark.parametrize("name", ["http_proxy", "ALL_PROXY"])
def test_loopback_uses_no_proxy_and_minds_no_proxy_setting(gateway, set_proxy, name, scheme):
    with listener(lambda _: (502, {}, b"")) as proxy:
        set_proxy(name, proxy.url.replace("http", scheme))
        assert gateway.client("viewer").route_names() == ["python"]
        assert proxy.calls == []


@pytest.mark.parametrize("setting", ["socks4://user:SECRET@127.0.0.1:1", "http://127.0.0.1:SECRET"])
def test_an_unusable_proxy_setting_is_named_without_its_password(set_proxy, setting):
    set_proxy("ALL_PROXY", setting)
    with pytest.raises(ApplianceError, match="a proxy setting cannot be used") as caught:
        connect(url="http://gateway.invalid", token="t")
    assert "SECRET" not in str(caught.value)


def test_a_socks_proxy_is_used_and_one_that_answers_nonsense_is_a_plain_error(set_proxy):
    def answer_nonsense():
        with proxy.accept()[0] as connection:
            greeting = connection.recv(99)
            connection.sendall(b"nonsense")
            return greeting

    with socket.create_server(("127.0.0.1", 0)) as proxy, ThreadPoolExecutor() as pool:
        proxy.settimeout(30)
        set_proxy("ALL_PROXY", f"socks5h://127.0.0.1:{proxy.getsockname()[1]}")
        greeting = pool.submit(answer_nonsense)
        with pytest.raises(ApplianceError, match="cannot reach the gateway"):
            connect(url="http://gateway.invalid", token="t").status()
        assert greeting.result()[0] == 5
