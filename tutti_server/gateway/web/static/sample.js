// The sample, played aloud and given at the pace of speech, as a microphone would give it.

import { send } from "./server.js";

const RATE = 16_000;
const TICK_MS = 40;

export async function openSample() {
  const blob = await send("static/sample.wav", null, { read: (response) => response.blob() });
  const audio = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(await blob.arrayBuffer());
  const samples = Int16Array.from(audio.getChannelData(0), (sample) => Math.max(-1, Math.min(1, sample)) * 32767);
  let stopped = false;
  return {
    sample_rate: RATE,
    channels: 1,
    ends: true,
    stop: () => (stopped = true),
    async *[Symbol.asyncIterator]() {
      const speaker = new Audio(URL.createObjectURL(blob));
      // The clock sets the pace, so the sample also works where there is no sound.
      speaker.play().catch(() => {});
      const startMs = performance.now();
      for (let given = 0; given < samples.length && !stopped; ) {
        await new Promise((resolve) => setTimeout(resolve, TICK_MS));
        yield samples.subarray(given, (given = Math.round(((performance.now() - startMs) * RATE) / 1000)));
      }
      speaker.pause();
      URL.revokeObjectURL(speaker.src);
    },
  };
}
