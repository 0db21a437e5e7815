import os
import re

import httpx
import pytest
from selenium.webdriver.common.by import By

from appliance.client import Code, connect
from appliance.core.published import WorkerStatus
from appliance.gateway.pages import EXCERPT_BYTES, ROWS
from tests.climb.samples import attempts, signed_plan
from tests.gateway.browser import sign_in
from tests.gateway.support import admission_of, grant_request, open_grant, publish, verdict_of
from tests.support.home import eventually, stamp

HOSTILE = '<img src=x onerror="document.title=1">"\'&amp;{{7*7}}\u202egpj\u200b\x1b[2J'
SPELLED = '<img src=x onerror="document.title=1">"\'&amp;{{7*7}}\\u202egpj\\u200b\\x1b[2J'


def text_of(browser, selector):
    return browser.find_element(By.CSS_SELECTOR, selector).text


def assert_plain(browser):
    """Nothing was injected, loaded or blocked, and the page's own style applies."""
    assert browser.find_elements(By.CSS_SELECTOR, "script, img, iframe, link, form, [onerror]") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []
    assert browser.find_element(By.TAG_NAME, "nav").value_of_css_property("display") == "flex"


def test_a_page_asks_a_browser_for_a_token(gateway):
    for path in (
        "/",
        "/grants",
        "/grants/x",
        "/climbs",
        "/climbs/x",
        "/jobs/x",
        "/jobs/x/file?path=a",
        "/jobs/x/input?path=a",
    ):
        for headers in ({}, {"Authorization": "Basic eDp4"}, {"Authorization": b"Basic \xff"}):
            response = httpx.get(gateway.url + path, headers=headers, trust_env=False)
            assert response.status_code == 401
            assert response.headers["WWW-Authenticate"].startswith("Basic ")


def test_the_overview_gives_the_command_for_each_request_and_the_newest_verdicts_first(gateway, browser):
    gateway.client("agent", "alice").submit("python", id="nightly", text="Count the rows")
    for number in range(ROWS + 5):
        publish(gateway.home, verdict_of(f"job{number}"))
    publish(gateway.home, verdict_of("slow", Code.EXECUTION_TIMED_OUT))
    sign_in(browser, gateway)
    assert "no worker is alive" in text_of(browser, ".notice")
    assert text_of(browser, "#pending .command") == "appliance approve nightly --key KEY"
    assert "alice" in text_of(browser, "#pending")
    rows = browser.find_elements(By.CSS_SELECTOR, "#verdicts tbody tr")
    assert len(rows) == ROWS
    assert "slow EXECUTION_TIMED_OUT" in rows[0].text
    assert_plain(browser)
    browser.find_element(By.LINK_TEXT, "nightly").click()
    assert text_of(browser, "#text pre") == "Count the rows"


def test_a_long_climb_and_its_comparisons_crowd_out_no_job(gateway):
    publish(gateway.home, verdict_of("nightly"))
    for attempt in attempts(signed_plan(), [{"a": 0.5}] * 2 * ROWS):
        publish(gateway.home, attempt.model_copy(update={"log_index": None}))
        publish(gateway.home, verdict_of(f"run-{attempt.attempt}", Code.COMPARISON_RUN_ENDED))
    for admission in admission_of("busy"), admission_of("trying", "candidate", climb_id="c"):
        gateway.home.job(admission.job_id).path.mkdir()
        gateway.home.job(admission.job_id).admission.write_bytes(admission.to_bytes())
    beat = {
        "name": "w",
        "time": stamp(),
        "phase": "serving",
        "problems": {},
        "slots": 2,
        "waiting_receipts": 0,
    }
    (gateway.home.workers / "w.json").write_bytes(WorkerStatus(**beat, running=["busy", "trying"]).to_bytes())
    page = gateway.http("viewer").get(gateway.url).text
    assert re.findall(r'href="\./jobs/([^"]+)"', page) == ["busy", "nightly"]


def test_all_that_a_job_says_stays_text(gateway, browser, tmp_path):
    (tmp_path / HOSTILE).write_text("input")
    connect(gateway.home.root).submit("python", id="job", text=HOSTILE, submitter=HOSTILE, input=tmp_path)
    publish(gateway.home, verdict_of("other", detail=HOSTILE))
    sign_in(browser, gateway)
    assert SPELLED in text_of(browser, "#pending")
    assert SPELLED in text_of(browser, "#verdicts")
    assert_plain(browser)

    publish(gateway.home, verdict_of("job", detail=HOSTILE))
    folder = gateway.home.job("job")
    folder.stdout.write_bytes(f"</pre>{HOSTILE}\n".encode() + b"\xff\rsecond line")
    folder.stderr.write_bytes(b"START" + b"x" * EXCERPT_BYTES + HOSTILE.encode())
    folder.output.mkdir()
    (folder.output / HOSTILE).write_text("output")
    browser.get(f"{gateway.url}/jobs/job")
    for section in ("#facts", "#text", "#stderr", "#inputs", "#outputs"):
        assert SPELLED in text_of(browser, section)
    assert text_of(browser, "#stdout pre") == f"</pre>{SPELLED}\n\\xff\\rsecond line"
    assert "START" not in text_of(browser, "#stderr")
    assert_plain(browser)
    for section in ("input", "output"):
        link = browser.find_element(By.CSS_SELECTOR, f"#{section}s a").get_attribute("href")
        assert gateway.http("viewer").get(link).text == section


def test_a_grant_leads_to_its_jobs_each_of_which_says_that_no_person_read_it(gateway, browser):
    open_grant(gateway.home, "tonight", ["first", "second"], purpose=HOSTILE)
    gateway.client("agent").enqueue(grant_request("tomorrow"))
    sign_in(browser, gateway)
    assert text_of(browser, "#pending .command").endswith("--holder FINGERPRINT")
    assert "1 of 3" in text_of(browser, "#grants") and SPELLED in text_of(browser, "#grants")
    browser.find_element(By.LINK_TEXT, "Grants").click()
    assert "tomorrow pending" in text_of(browser, "#grants")
    browser.find_element(By.LINK_TEXT, "tonight").click()
    assert SPELLED in text_of(browser, "#facts") and "2 EXECUTION_COMPLETED" in text_of(browser, "#jobs h2")
    assert_plain(browser)
    browser.find_element(By.LINK_TEXT, "first").click()
    assert text_of(browser, "#granted").startswith("No person read this job. It ran under the grant tonight")


def test_the_policy_would_stop_a_script_that_got_into_a_page(gateway, browser):
    sign_in(browser, gateway)
    browser.execute_script(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'document.title = 1'}))"
    )
    assert browser.title == "Overview · Receipt Appliance"
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_an_output_that_is_a_web_page_is_saved_and_not_shown(gateway, browser, tmp_path):
    publish(gateway.home, verdict_of("job"))
    gateway.home.job("job").output.mkdir()
    (gateway.home.job("job").output / "page.html").write_text("<script>document.title = 1</script>")
    sign_in(browser, gateway)
    browser.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    browser.get(f"{gateway.url}/jobs/job")
    browser.find_element(By.LINK_TEXT, "page.html").click()
    eventually(lambda: os.listdir(tmp_path) == ["page.html"])
    assert browser.title == "job · Receipt Appliance"


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/jobs/broken", 200, "JOB_MALFORMED"),
        ("/jobs/unknown", 404, "there is no job unknown"),
        ("/jobs/<b>", 422, "should match pattern"),
        ("/climbs/unknown", 404, "unknown"),
        ("/grants/unknown", 404, "there is no grant unknown"),
        ("/grants", 200, "No grant has been requested"),
        ("/climbs", 200, "No climb has been approved"),
    ],
)
def test_a_page_with_nothing_to_show_says_why(gateway, path, status, words):
    (gateway.home.queue / "broken").mkdir()
    response = gateway.http("viewer").get(gateway.url + path)
    assert (response.status_code, response.headers["Content-Type"]) == (status, "text/html; charset=utf-8")
    assert words in response.text
