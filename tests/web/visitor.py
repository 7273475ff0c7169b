"""Someone using the page."""

import io
import re
import wave

from playwright.async_api import expect

from tests.fakes import pcm, say

PATIENCE_MS = 15_000
#: The browser maps it to loopback, but does not count it as secure.
INSECURE_HOST = "tutti.internal"
#: Chromium itself logs each request that fails.
_NETWORK_ERROR = re.compile(r"Failed to load resource|WebSocket connection to .* failed|.* blocked by CORS")


def wav(script, rate=16_000):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(pcm(say(script, rate)))
    return buffer.getvalue()


class Visitor:
    def __init__(self, page):
        self.page = page
        self.expects_failed_requests = False
        self.urls = []
        self.activity, self.problem = page.locator("#activity"), page.locator("#problem")
        self.transcript = page.locator(".transcript").first
        self.finals = self.transcript.locator(".final .text")
        self.notes = self.transcript.locator(".notes")
        self.dialogs = []
        self._errors = []
        page.on("dialog", lambda dialog: self.dialogs.append(dialog.type) or dialog.accept())
        page.on("pageerror", lambda error: self._errors.append(str(error)))
        page.on("console", lambda line: line.type == "error" and self._errors.append(line.text))
        page.on("request", lambda request: self.urls.append(request.url))
        page.on("websocket", lambda socket: self.urls.append(socket.url))

    def complaints(self):
        excused = self.expects_failed_requests
        return [text for text in self._errors if not (excused and _NETWORK_ERROR.match(text))]

    async def open(self, url):
        await self.page.goto(url)
        await expect(self.page.locator("#server-state")).not_to_have_text("Connecting")

    async def press(self, name):
        await self.page.get_by_role("button", name=name, exact=True).first.click()

    async def choose(self, content, name="talk.wav"):
        await self.page.locator("#file").set_input_files({"name": name, "mimeType": "", "buffer": content})

    async def choose_all(self, contents):
        files = [{"name": name, "mimeType": "", "buffer": data} for name, data in contents.items()]
        await self.page.locator("#file").set_input_files(files)

    async def option(self, label):
        if not await self.page.locator("#options").is_visible():
            await self.page.locator("#options-panel summary").click()
        return self.page.get_by_label(label)

    async def enter_key(self, secret):
        await expect(self.page.get_by_label("API key or token")).to_be_focused()
        await self.page.keyboard.insert_text(secret)
        await self.page.keyboard.press("Enter")

    async def play(self, script):
        """Send tones at the pace of speech, in the sample's place."""
        await self.page.route("**/sample.wav", lambda route: route.fulfill(body=wav(script)))
        await self.press("Play the sample")

    async def words_when_done(self):
        await expect(self.activity).to_have_text(re.compile("Done|Stopped|No speech"))
        assert (await self.activity.text_content(), await self.problem.text_content()) == ("Done", "")
        return " ".join(await self.finals.all_text_contents()).split()

    async def download(self, name):
        async with self.page.expect_download() as started:
            await self.press(f"Download {name}")
        download = await started.value
        return download.suggested_filename, (await download.path()).read_text()
