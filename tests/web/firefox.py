"""Drives Debian's Firefox over WebDriver BiDi, as Playwright needs a patched build."""

import json
import os
import subprocess
from contextlib import asynccontextmanager

from websockets.asyncio.client import connect

from tests.servers import until
from tests.web.tab import Tab, one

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


_KEYS = {
    "Enter": "\ue007",
    "Escape": "\ue00c",
    "Tab": "\ue004",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}


class Firefox:
    def __init__(self, socket):
        self._socket = socket
        self.errors = []

    async def start(self):
        await self.command("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": "accept"}})
        await self.command("session.subscribe", events=["log.entryAdded"])

    async def new_tab(self):
        return FirefoxTab(self, (await self.command("browsingContext.create", type="window"))["context"])

    async def command(self, method, **params):
        await self._socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (message := json.loads(await self._socket.recv()))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


class FirefoxTab(Tab):
    def __init__(self, firefox, context):
        self._firefox, self._context = firefox, context

    async def go(self, url):
        await self._command("browsingContext.navigate", url=url, wait="complete")

    async def close(self):
        await self._command("browsingContext.close")

    async def evaluate(self, script):
        result = await self._evaluate(f"(async () => JSON.stringify((await ({script})) ?? null))()")
        return json.loads(result["value"])

    async def click(self, selector, count=1):
        await self.until(f"{one(selector)}?.checkVisibility()")
        await self.evaluate(f"{one(selector)}.scrollIntoView({{block: 'center'}})")
        origin = {"type": "element", "element": await self._find(selector)}
        moves = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        moves += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")] * count
        await self._command(
            "input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": moves}]
        )
        # Or the next click at the same place would count as the second of two.
        await self._command("input.releaseActions")

    async def press(self, *keys):
        moves = [
            {"type": kind, "value": _KEYS.get(key, key)} for key in keys for kind in ("keyDown", "keyUp")
        ]
        await self._command("input.performActions", actions=[{"type": "key", "id": "keys", "actions": moves}])

    async def choose(self, *paths, picker="#file"):
        await self._command("input.setFiles", element=await self._find(picker), files=list(map(str, paths)))

    async def _find(self, selector):
        return {"sharedId": (await self._evaluate(one(selector)))["sharedId"]}

    async def _evaluate(self, script):
        target = {"context": self._context}
        answer = await self._firefox.command(
            "script.evaluate", expression=script, target=target, awaitPromise=True
        )
        assert answer["type"] == "success", answer
        return answer["result"]

    async def _command(self, method, **params):
        return await self._firefox.command(method, context=self._context, **params)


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
