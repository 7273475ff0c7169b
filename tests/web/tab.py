"""A tab that is driven the same way in Chromium and in Firefox, so that one test serves both."""

import asyncio
import json
import re
import time
from base64 import b64encode

_PATIENCE_S = 40


def one(selector):
    return f"document.querySelector({json.dumps(selector)})"


class Tab:
    """A browser adds `go`, `close`, `evaluate`, `click`, `press` and `choose`."""

    async def open(self, url, state="Ready"):
        await self.go("about:blank")
        await self.go(url)
        await self.wait_for("#server-state", state)

    async def type(self, text):
        """In place of what the field holds."""
        await self.evaluate("document.activeElement.select()")
        await self.press(*text)

    async def texts(self, selector):
        """Of the elements that are on show."""
        shown = (
            f"[...document.querySelectorAll({json.dumps(selector)})].filter((node) => node.checkVisibility())"
        )
        return await self.evaluate(f"{shown}.map((node) => node.textContent.trim())")

    async def wait_for(self, selector, wanted):
        """`wanted` is the list of texts, or a pattern for all of them together."""
        async for _ in _tries():
            texts = await self.texts(selector)
            if texts == wanted if isinstance(wanted, list) else re.search(wanted, " ".join(texts)):
                return
        raise AssertionError(
            f"{selector} read {texts}, not {wanted}: {await self.texts('#activity, .notice')}"
        )

    async def until(self, script):
        async for _ in _tries():
            if await self.evaluate(script):
                return
        raise AssertionError(f"never true: {script}: {await self.texts('#activity, .notice')}")

    async def has_focus(self, selector):
        await self.until(f"document.activeElement.matches({json.dumps(selector)})")

    async def set_options(self, **values):
        fields = "document.querySelector('#options').elements"
        await self.evaluate(
            f"""Object.entries({json.dumps(values)}).forEach(([name, value]) => {{
                const box = name === "redact" && [...{fields}[name]].find((each) => each.value === value);
                const field = box || {fields}[name];
                field[box || value === true ? "checked" : "value"] = box ? true : value;
                field.dispatchEvent(new Event("input", {{ bubbles: true }}));
            }})"""
        )

    async def play(self, wav):
        """Send this at the pace of speech, in the sample's place."""
        await self.evaluate(
            f"""(() => {{
                const bytes = Uint8Array.from(atob("{b64encode(wav).decode()}"), (c) => c.charCodeAt(0));
                const [real, sample] = [fetch, async () => new Response(bytes)];
                window.fetch = (url, more) => (/sample.wav/.test(url) ? sample() : real(url, more));
            }})()"""
        )
        await self.click("#sample")

    async def download(self, selector):
        """What a press would save."""
        await self.evaluate(
            """(() => {
                const real = URL.createObjectURL;
                window.saved = null;
                HTMLAnchorElement.prototype.click = () => {};
                URL.createObjectURL = (blob) => ((URL.createObjectURL = real), real((window.saved = blob)));
            })()"""
        )
        await self.click(selector)
        await self.until("Boolean(saved)")
        return await self.evaluate("saved.text()")


class ChromiumTab(Tab):
    def __init__(self, page):
        self._page = page
        self.go, self.close, self.evaluate = page.goto, page.close, page.evaluate

    async def click(self, selector, count=1):
        await self._page.locator(selector).first.click(click_count=count)

    async def press(self, *keys):
        for key in keys:
            await (self._page.keyboard.type if len(key) == 1 else self._page.keyboard.press)(key)

    async def choose(self, *paths, picker="#file"):
        await self._page.locator(picker).first.set_input_files(paths)


async def _tries():
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        yield
        await asyncio.sleep(0.05)
