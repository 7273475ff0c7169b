// The package's entry for Node, whose own WebSocket is missing in version 20 and later hides why it was refused.

import { json } from "node:stream/consumers";

import { WebSocket } from "ws";

import { TuttiError, refusal, unreachable } from "./errors.js";
import { readUsage } from "./server.js";
import { Session } from "./session.js";

export { TuttiError };

/** @type {typeof import("tutti-asr").connect} */
export const connect = async (url, options = {}) =>
  new Session(dial, url, { ...options, token: options.token ?? process.env.TUTTI_API_KEY }).open();

/** @type {typeof import("tutti-asr").usage} */
export const usage = (url, options = {}) => readUsage(dial, url, { ...options, token: options.token ?? process.env.TUTTI_API_KEY });

export async function openMicrophone() {
  throw new TuttiError("microphone", "only a browser has a microphone to open; in Node, send() your own audio");
}

export { openMicrophone as listen };

/** @type {import("./server.js").Dial} */
function dial(root, url, secret) {
  const headers = secret ? { Authorization: `Bearer ${secret}` } : {};
  const socket = new WebSocket(url, { headers, perMessageDeflate: false });
  /** @type {TuttiError | undefined} */
  let fault;
  socket.on("error", (error) => (fault ??= unreachable(root, error.message)));
  socket.on("unexpected-response", async (_, response) => {
    const body = await json(response).catch(() => null);
    fault = refusal(root, response.statusCode, body, Number(response.headers["retry-after"]) || undefined);
    socket.terminate();
  });
  return { socket, drop: () => socket.terminate(), explain: async () => fault ?? unreachable(root) };
}
