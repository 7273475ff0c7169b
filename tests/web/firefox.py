"""Drives Debian's Firefox over WebDriver BiDi, as Playwright needs a patched build."""

import asyncio
import json
import os
import re
import subprocess
from contextlib import asynccontextmanager

from websockets.asyncio.client import connect

from tests.servers import until

PREFERENCES = {
    # The microphone is a tone of 1000 Hz, and needs no permission.
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    # Only loopback: no name is looked up, and every other address goes to a proxy that cannot be found.
    "network.dns.disabled": True,
    "network.proxy.type": 1,
    "network.proxy.socks": "none.invalid",
    "network.proxy.socks_port": 1080,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.preonboarding.enabled": False,
}


class Firefox:
    def __init__(self, socket):
        self._socket = socket
        self._tab = None
        self.errors = []

    async def start(self):
        await self._command("session.new", capabilities={})
        await self._command("session.subscribe", events=["log.entryAdded"])
        self._tab = (await self._command("browsingContext.getTree"))["contexts"][0]["context"]

    async def open(self, url):
        await self._command("browsingContext.navigate", context=self._tab, url=url, wait="complete")
        await self.wait_for("#server-state", "Ready")

    async def click(self, selector):
        origin = {"type": "element", "element": await self._find(selector)}
        moves = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        moves += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        actions = [{"type": "pointer", "id": "mouse", "actions": moves}]
        await self._command("input.performActions", context=self._tab, actions=actions)

    async def choose(self, path):
        picker = await self._find("#file")
        await self._command("input.setFiles", context=self._tab, element=picker, files=[str(path)])

    async def text(self, selector):
        script = f"[...document.querySelectorAll({selector!r})].map((node) => node.textContent).join(' ')"
        return (await self._evaluate(script))["value"]

    async def wait_for(self, selector, pattern):
        for _ in range(600):
            if re.search(pattern, await self.text(selector)):
                return
            await asyncio.sleep(0.1)
        raise AssertionError(f"{selector} never read {pattern}: {await self.text('#activity, .notice')}")

    async def _find(self, selector):
        return {"sharedId": (await self._evaluate(f"document.querySelector({selector!r})"))["sharedId"]}

    async def _evaluate(self, script):
        target = {"context": self._tab}
        return (await self._command("script.evaluate", expression=script, target=target, awaitPromise=True))[
            "result"
        ]

    async def _command(self, method, **params):
        await self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (message := json.loads(await self._socket.recv()))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


@asynccontextmanager
async def _running(command, environment, is_ready):
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            await until(is_ready, 120)
            yield
        finally:
            process.terminate()


@asynccontextmanager
async def firefox(program, profile):
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    address, sound = profile / "WebDriverBiDiServer.json", profile / "sound"
    own = {"HOME": str(profile), "XDG_RUNTIME_DIR": str(profile), "PULSE_SERVER": f"unix:{sound}"}
    environment = {"PATH": os.environ["PATH"]} | own
    # Firefox runs no AudioContext without somewhere to play it.
    modules = ["-L", "module-null-sink", "-L", f"module-native-protocol-unix auth-anonymous=1 socket={sound}"]
    speaker = ["pulseaudio", "-n", "--exit-idle-time=-1", *modules]
    command = [
        program,
        "--headless",
        "--no-remote",
        "--profile",
        profile,
        "--remote-debugging-port",
        "0",
        "about:blank",
    ]
    async with (
        _running(speaker, environment, sound.exists),
        _running(command, environment, lambda: address.exists() and address.read_text()),
    ):
        port = json.loads(address.read_text())["ws_port"]
        async with connect(f"ws://127.0.0.1:{port}/session", proxy=None, ping_interval=None) as socket:
            browser = Firefox(socket)
            await browser.start()
            yield browser
