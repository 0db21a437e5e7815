"""Debian's headless Chromium, able to reach loopback only."""

from contextlib import contextmanager

from selenium import webdriver

from tests.support.home import eventually


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = "/usr/bin/chromium"
    for argument in (
        "--headless=new",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1200,900",
    ):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as browser:
        yield browser


def sign_in(browser, gateway, url=None):
    """Answer the browser's password prompt once. It remembers the answer for the other pages."""
    url = url or gateway.url
    prompted = url.replace("://", f"://anyone:{gateway.token('viewer')}@")

    def is_signed_in():
        # Chromium drops a request when any interface of the machine changes, as when a container starts,
        # and the driver does not report that. What is left is an error page, or no password for the next.
        browser.get_log("browser")
        browser.get(prompted)
        browser.get(url)
        status = browser.execute_script("return performance.getEntriesByType('navigation')[0].responseStatus")
        return status not in (0, 401)

    eventually(is_signed_in, "the browser to sign in")
