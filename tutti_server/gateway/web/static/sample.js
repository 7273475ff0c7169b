// The sample as a source, played aloud and sent at the pace of speech. transcribe.js says what a source is.

import { DECODED_RATE, decode } from "./file.js";
import { Refusal } from "./server.js";

const SAMPLE_URL = new URL("sample.wav", import.meta.url);
const TICK_MS = 40;

export async function openSample() {
  const response = await fetch(SAMPLE_URL).catch(() => {
    throw new Refusal("offline");
  });
  if (!response.ok) throw new Error(`The server has no sample to play (HTTP ${response.status}).`);
  const blob = await response.blob();
  const samples = await decode(blob);
  const speaker = new Audio(URL.createObjectURL(blob));
  let timer;
  let length = samples.length;
  let sent = 0;
  return {
    name: "Sample",
    activity: "Playing the sample",
    live: true,
    sampleRate: DECODED_RATE,
    start({ write, end }) {
      // The clock sets the pace, so the sample also works where there is no sound.
      speaker.play().catch(() => {});
      const startMs = performance.now();
      timer = setInterval(() => {
        const due = Math.min(length, Math.round(((performance.now() - startMs) * DECODED_RATE) / 1000));
        write(samples.subarray(sent, due));
        sent = due;
        if (sent === length) end();
      }, TICK_MS);
    },
    stop() {
      length = sent;
    },
    close() {
      clearInterval(timer);
      speaker.pause();
      URL.revokeObjectURL(speaker.src);
    },
  };
}
