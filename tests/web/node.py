"""Node, in a project that has installed the client from `npm pack`."""

import asyncio
import json
import os
import subprocess
from contextlib import asynccontextmanager

from tests.servers import ROOT

MODULES = ROOT / "js/node_modules"

_SHELL = """
import { createInterface } from "node:readline";
Object.assign(globalThis, await import("tutti-asr"), { bytes: (text) => Buffer.from(text, "base64") });
globalThis.all = async (session) => {
    const events = [];
    for await (const event of session) events.push(event);
    return events;
};
for await (const line of createInterface(process.stdin)) {
    const [source, values] = JSON.parse(line);
    const call = async () => eval(source)(...values);
    const answer = await call().catch(({ name, code, message }) => ({ name, code, message }));
    console.log(JSON.stringify(answer ?? null));
}
"""


def install(folder):
    """Its one dependency is packed too, so that no registry is needed."""
    (folder / "package.json").write_text('{"type": "module"}')
    npm = ["npm", "--offline", "--ignore-scripts", "--no-audit", "--no-update-notifier", "--silent"]
    subprocess.run([*npm, "pack", ROOT / "js", MODULES / "ws"], cwd=folder, check=True, capture_output=True)
    subprocess.run([*npm, "install", *folder.glob("*.tgz")], cwd=folder, check=True)


@asynccontextmanager
async def node(folder, *arguments, key=""):
    process = await asyncio.create_subprocess_exec(
        "node",
        *arguments,
        cwd=folder,
        env=os.environ | {"TUTTI_API_KEY": key},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        limit=2**24,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


@asynccontextmanager
async def shell(folder):
    """Yields `call(function, *values)`: the function's result, or its error. Node must then end by itself."""
    async with node(folder, "--input-type=module", "--eval", _SHELL) as process:

        async def call(source, *values):
            process.stdin.write(json.dumps([source, values]).encode() + b"\n")
            return json.loads(await asyncio.wait_for(process.stdout.readline(), 60))

        yield call
        process.stdin.close()
        assert await asyncio.wait_for(process.wait(), 15) == 0
