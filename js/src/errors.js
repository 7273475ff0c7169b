// What the client throws. Each message names the cause and the way out.

export class TuttiError extends Error {
  name = "TuttiError";

  /**
   * @param {string} code
   * @param {string} message
   * @param {{cause?: unknown, retry_after_s?: number}} [options]
   */
  constructor(code, message, options = {}) {
    super(message, options);
    this.code = code;
    this.retry_after_s = options.retry_after_s;
  }
}

/** @type {(root: string, cause?: string) => TuttiError} */
export const unreachable = (root, cause) =>
  new TuttiError("unreachable", `${root} cannot be reached${cause ? ` (${cause})` : ""}; start it with \`tutti serve\`, or check the URL`);

/**
 * A refused handshake or request. One with no body of Tutti's comes from a proxy, or from another program.
 * @type {(root: string, status: number | undefined, body: any, retry_after_s?: number, what?: string) => TuttiError}
 */
export function refusal(root, status, body, retry_after_s, what = "stream") {
  if (!body?.code) return unreachable(root, `HTTP ${status}`);
  if (status === 401) return new TuttiError(body.code, `${root} needs a valid key or token; give one as \`token\``);
  return new TuttiError(body.code, `${root} refused the ${what}: ${body.message}`, { retry_after_s });
}
