// The package's entry for browsers. index.d.ts describes it.

import { dial } from "./browser.js";
import { openMicrophone } from "./microphone.js";
import { readUsage } from "./server.js";
import { Session } from "./session.js";

export { TuttiError } from "./errors.js";
export { openMicrophone };

/** @type {typeof import("tutti-asr").connect} */
export const connect = async (url, options = {}) => new Session(dial, url, options).open();

/** @type {typeof import("tutti-asr").usage} */
export const usage = (url, options) => readUsage(dial, url, options);

/** @type {typeof import("tutti-asr").listen} */
export async function listen(url, { audio, ...options } = {}) {
  const microphone = await openMicrophone(audio);
  const { sample_rate, channels } = microphone;
  try {
    return await new Session(dial, url, { ...options, encoding: "pcm_s16le", sample_rate, channels }).open(microphone);
  } catch (error) {
    microphone.stop();
    throw error;
  }
}
