"""The pages, the API's description and the client, behind a reverse proxy that strips a path prefix."""

from urllib.parse import urljoin, urlsplit

import pytest

from appliance.client import connect
from tests.climb.climber import Climber, solver
from tests.gateway.browser import sign_in
from tests.gateway.night import Night
from tests.support.gateway import Gateway
from tests.support.home import eventually, write_files
from tests.support.reverse_proxy import reverse_proxy

pytestmark = pytest.mark.engine

STATUS = "return performance.getEntriesByType('navigation')[0].responseStatus"
# The links in a plot are SVG's, whose `href` is not a string.
LINKS = """return [...document.querySelectorAll('[href], [src], [action]')].map(each => new URL(
    each.getAttribute('href') ?? each.getAttribute('src') ?? each.getAttribute('action'), document.baseURI
).href.split('#')[0])"""


@pytest.fixture(scope="module")
def proxied(shared):
    with Gateway(shared.home) as gateway, reverse_proxy(gateway.url) as url:
        yield gateway, url


def test_every_link_of_every_page_stays_under_the_prefix_and_leads_somewhere(proxied, shared, browser):
    gateway, url = proxied
    climber = Climber(shared)
    climber.attempt(climb := climber.open(), solver(10), id="attempt")
    shared.wait(Night(shared, shared.client, "night").submit("granted", "open('/output/a b', 'w')"))
    shared.submit(id="waiting")
    sign_in(browser, gateway, url)

    def load(link):
        browser.get(link)
        return browser.execute_script(STATUS)

    wrong = {url + path for path in ("nothing", "jobs/nothing", "jobs/a%2Fb", "a/b/c/")}
    found, followed = {url, *wrong}, set()
    while found - followed:
        followed.add(link := min(found - followed))
        assert link.startswith(url)
        if urlsplit(link).query:  # The browser would save it, and show no page.
            assert gateway.http("viewer").get(link).status_code == 200, link
            continue
        assert eventually(lambda: load(link)) == (404 if link in wrong else 200), link
        found.update(browser.execute_script(LINKS))
    pages = "grants", "grants/night", "climbs", f"climbs/{climb}", "jobs/attempt", "jobs/waiting"
    files = "openapi.json", "jobs/granted/input?path=main.py", "jobs/granted/file?path=output/a%20b"
    assert followed >= {url + path for path in pages + files}


def test_the_description_of_the_api_leads_to_the_api(proxied):
    gateway, url = proxied
    http = gateway.http("viewer")
    description = http.get(url + "openapi.json").json()
    base = urljoin(url + "openapi.json", description["servers"][0]["url"]).rstrip("/")
    (path,) = (path for path in description["paths"] if path.endswith("/status"))
    assert http.get(base + path).json()["audience"]


@pytest.mark.parametrize("ending", ["", "/"])
def test_the_client_runs_a_job_through_the_prefix(proxied, shared, tmp_path, ending):
    gateway, url = proxied
    with connect(url=url.rstrip("/") + ending, token=gateway.token("agent")) as client:
        job_id = client.submit("python", input=write_files(tmp_path / "in", {"main.py": "print(7)"}))
        shared.approve(job_id)
        assert b"".join(client.follow(job_id)) == b"7\n"
        assert "stdout" in client.fetch(job_id, tmp_path / "out")
