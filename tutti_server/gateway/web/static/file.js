// An audio or video file as a source, decoded in the browser. transcribe.js says what a source is.

import { toInt16 } from "./pcm.js";

// A browser decodes a file whole, so these bound the tab's memory.
const MAX_MEGABYTES = 400;
const MAX_MINUTES = 30;
const WAY_OUT = "The command “tutti replay” takes any length and more formats.";

export const DECODED_RATE = 16_000;
export const FILE_LIMITS = `Files of up to ${MAX_MINUTES} minutes and ${MAX_MEGABYTES} MB.`;

export async function openFile(file) {
  const refusal = (cause) => new Error(`“${file.name}” ${cause}. ${WAY_OUT}`);
  if (!file.size) throw new Error(`“${file.name}” is empty.`);
  if (file.size > MAX_MEGABYTES * 1e6) throw refusal(`is larger than this page's limit of ${MAX_MEGABYTES} MB`);
  const checkLength = (seconds) => {
    if (seconds > MAX_MINUTES * 60) throw refusal(`is longer than this page's limit of ${MAX_MINUTES} minutes`);
  };
  checkLength(await statedSeconds(file));
  const samples = await decode(file).catch(() => {
    throw refusal("holds no audio that this browser can read");
  });
  const durationS = samples.length / DECODED_RATE;
  checkLength(durationS);
  return {
    name: file.name,
    activity: "Transcribing the file",
    live: false,
    sampleRate: DECODED_RATE,
    durationS,
    start({ write, end }) {
      write(samples);
      end();
    },
  };
}

/** The audio of a Blob, mixed to mono at DECODED_RATE. */
export async function decode(blob) {
  const audio = await new OfflineAudioContext(1, 1, DECODED_RATE).decodeAudioData(await blob.arrayBuffer());
  const channels = Array.from({ length: audio.numberOfChannels }, (_, number) => audio.getChannelData(number));
  const samples = new Int16Array(audio.length);
  for (let index = 0; index < samples.length; index++) {
    let sum = 0;
    for (const channel of channels) sum += channel[index];
    samples[index] = toInt16(sum / channels.length);
  }
  return samples;
}

/** The length in a file's header, or 0. A small file can hold hours, so this is asked before decoding. */
async function statedSeconds(file) {
  const url = URL.createObjectURL(file);
  const audio = new Audio();
  await new Promise((resolve) => {
    Object.assign(audio, { onloadedmetadata: resolve, onerror: resolve, preload: "metadata", src: url });
    // A phone, or a tab in the background, may put off loading.
    setTimeout(resolve, 3000);
  });
  URL.revokeObjectURL(url);
  return Number.isFinite(audio.duration) ? audio.duration : 0;
}
