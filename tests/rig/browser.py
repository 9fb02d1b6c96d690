"""Debian's Chromium with no window, driven over its DevTools pipe. No host's name resolves in it."""

import base64
import itertools
import json
import os
import select
import signal
import subprocess

_FLAGS = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--hide-scrollbars"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe"),
]
_PATIENCE = 120


class Browser:
    def __init__(self, folder):
        self._folder, self._numbers, self._unread = folder, itertools.count(1), b""
        self._tab, self._events = {}, []

    def __enter__(self):
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *_FLAGS]
        self._process = subprocess.Popen(
            [*command, f"--user-data-dir={self._folder}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"HOME": str(self._folder)},
            start_new_session=True,
        )
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._tab = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        return self

    def __exit__(self, *_):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _PATIENCE)[0], "Chromium does not answer"
            data = self._process.stdout.read(1 << 16)
            assert data, "Chromium has ended. Has scripts/setup-tests installed it?"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message

    def call(self, method, **parameters):
        number = next(self._numbers)
        command = {"id": number, "method": method, "params": parameters, **self._tab}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while (answer := self._receive()).get("id") != number:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _heard(self, method):
        return [event["params"] for event in self._events if event["method"] == method]

    def open(self, path, *, width=1280, height=900, language="en-US"):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setUserAgentOverride", userAgent="", acceptLanguage=language)
        for address in ("about:blank", path.as_uri()):
            self._events.clear()
            self.call("Page.navigate", url=address)
            while not self._heard("Page.loadEventFired"):
                self._receive()

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """What can be seen of each element."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})].filter(one => one.checkVisibility())"
        return [" ".join(text.split()) for text in self.value(f"{found}.map(one => one.innerText)")]

    def click(self, selector):
        """With the mouse, so it misses what is hidden or covered."""
        element = f"document.querySelector({json.dumps(selector)})"
        box = self.value(f"{element}.scrollIntoView({{block: 'center'}}); {element}.getClientRects()[0].toJSON()")
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)
        self.value("new Promise(requestAnimationFrame)")

    def type(self, selector, text):
        self.click(selector)
        self.value("document.activeElement.select()")
        self.call("Input.insertText", text=text)

    def requests(self):
        return [event["request"]["url"] for event in self._heard("Network.requestWillBeSent")]

    def complaints(self):
        """Errors of scripts, and all that the page's content security policy has refused."""
        logged = [event["entry"]["text"] for event in self._heard("Log.entryAdded")]
        return logged + self._heard("Runtime.exceptionThrown")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
