"""Headless Chromium, driven through chromedriver's WebDriver protocol, which is plain HTTP."""

import base64
import http.client
import json
import os
import re
import signal
import subprocess
from contextlib import closing, contextmanager

from tests.e2e.harness.shell import eventually

TAB, ENTER = "\ue004", "\ue007"
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server", "--window-size=1200,900"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium(tools, folder):
    flags = [*FLAGS, f"--user-data-dir={folder / 'profile'}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    log = folder / "chromedriver.log"
    with log.open("w") as output:
        command = [tools.path("chromedriver"), "--port=0"]
        driver = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        port = eventually(lambda: re.search(r"successfully on port (\d+)", log.read_text()), "chromedriver")[1]
        yield Browser(int(port), {"binary": str(tools.path("chromium")), "args": flags})
    finally:
        os.killpg(driver.pid, signal.SIGKILL)
        driver.wait()


class Browser:
    def __init__(self, port, options):
        self._port, self._session = port, "/session"
        started = self._call("", capabilities={"alwaysMatch": {"goog:chromeOptions": options}})
        self._session += f"/{started['sessionId']}"

    def open(self, url):
        self._call("/url", url=url)

    def evaluate(self, expression):
        return self._call("/execute/sync", script=f"return {expression}", args=[])

    def visible(self, selector):
        """The text of each element that a reader can see."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.filter(it => it.checkVisibility()).map(it => it.innerText)")

    def text(self, selector):
        return next(iter(self.visible(selector)), "")

    def wait_for(self, selector, text):
        __tracebackhide__ = True

        def shown():
            assert text in (seen := self.text(selector)), seen
            return True

        eventually(shown, f"{text!r} in {selector}")

    def click(self, selector):
        (element,) = self._call("/element", using="css selector", value=selector).values()
        self._call(f"/element/{element}/click")

    def skip(self, seconds):
        """Moves the page's clock forward."""
        self.evaluate(f"void (Date.now = (now => () => now() + {1000 * seconds})(Date.now))")

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self.devtools("Emulation.setDeviceMetricsOverride", **metrics)

    def press(self, keys):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._call("/actions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    def devtools(self, command, **params):
        return self._call("/goog/cdp/execute", cmd=command, params=params)

    def prefer(self, scheme):
        self.devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def screenshot(self):
        return base64.b64decode(self.devtools("Page.captureScreenshot")["data"])

    def _call(self, path, **body):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=120)) as connection:
            connection.request("POST", self._session + path, json.dumps(body))
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value
