// ffmpeg -i talk.mp3 -f s16le -ar 16000 -ac 1 - | node transcribe.mjs [URL]
import { connect } from "tutti-asr";

const session = await connect(process.argv[2]);
async function sendAll() {
  for await (const audio of process.stdin) await session.send(audio);
  await session.end();
}
sendAll();
for await (const event of session) if (event.type === "final" && event.text) console.log(event.text);
