// The package's public types. The options and events are those of Tutti's protocol; times are seconds of the audio.

/** What `configure` can change. Null restores the server's default. */
export interface Changes {
  language?: string | null;
  /** The only languages that may be spoken. */
  languages?: string | readonly string[] | null;
  hint?: string | readonly string[] | null;
  expect?: "digits" | "letters" | null;
  numerals?: boolean | null;
  endpoint_ms?: number | null;
  turn_min_ms?: number | null;
  turn_max_ms?: number | null;
}

export type Redaction = "numbers" | "identifiers" | "names";

export interface SessionOptions extends Changes {
  encoding?: "pcm_s16le" | "pcm_f32le" | "mulaw" | "alaw" | "opus" | "container";
  sample_rate?: number;
  channels?: number;
  split_channels?: boolean;
  track?: number;
  partial_ms?: number;
  max_segment_s?: number;
  turns?: boolean;
  speakers?: boolean;
  max_speakers?: number;
  relabel?: boolean;
  stall_ms?: number;
  redact?: Redaction | readonly Redaction[];
  /** Each is "heard:written". */
  replace?: string | readonly string[];
  spoken_punctuation?: boolean;
  fillers?: boolean;
  /** The only one of the server's models to use. */
  model?: string;
  translate?: "en";
}

export interface Options extends SessionOptions {
  /** A key or a token, or a function that fetches one for each new session on a server. In Node, TUTTI_API_KEY by default. */
  token?: string | null | (() => string | null | Promise<string | null>);
  /** How long a lost connection is retried: 60 by default, and 0 for not at all. The first one is tried once. */
  reconnect_s?: number;
  /** Told when the connection is lost, and when the session goes on. */
  onconnection?: (connected: boolean) => void;
  /** Stops connecting, or closes the session. */
  signal?: AbortSignal;
}

export interface Word {
  word: string;
  start: number;
  end: number;
  confidence: number;
  speaker?: number;
  /** In a final with `turns` and `numerals`, the words that this one was written from, if they differ. */
  spoken?: string;
}

/** The first event: the session, the model and the options in force. */
export interface Ready extends SessionOptions {
  type: "ready";
  session: string;
  model: string;
  encoding: NonNullable<SessionOptions["encoding"]>;
  sample_rate: number;
  channels: number;
  hint: string[];
}

export interface SpeechMark {
  type: "speech_start" | "speech_end";
  segment: number;
  time: number;
  channel?: number;
}

/** A segment's whole text so far. Later partials keep the prefix `stable`. */
export interface Partial {
  type: "partial";
  segment: number;
  text: string;
  stable: string;
  start: number;
  end: number;
  channel?: number;
}

/** A segment's settled text, which may be empty. */
export interface Final {
  type: "final";
  segment: number;
  text: string;
  start: number;
  end: number;
  words: Word[];
  reason: "pause" | "length" | "finalize" | "end" | "stall";
  channel?: number;
  speaker?: number;
  /** Why `text` is empty. "unrecognized" is speech for which the model gave no words. */
  no_text?: "noise" | "fillers" | "other_final" | "unrecognized";
  /** A code such as "en", or null where the words cannot tell. */
  language: string | null;
  translation?: string;
}

/** The speaker has finished, as was decided at `time`. `text` is the whole turn. */
export interface TurnEnd {
  type: "turn_end";
  turn: number;
  text: string;
  start: number;
  end: number;
  time: number;
  words: Word[];
  reason: Final["reason"];
  language: string | null;
  translation?: string;
  channel?: number;
}

/** Who spoke when, judged over all the audio: each time, with the speaker from then on. */
export interface Relabel {
  type: "relabel";
  changes: [time: number, speaker: number][];
  channel?: number;
}

/** Answers one `configure`, with the options in force after it. */
export interface Configured extends Changes {
  type: "configured";
  hint: string[];
}

/** `bytes` of audio are taken. No final is owed for audio before the time `settled`. */
export interface Ack {
  type: "ack";
  bytes: number;
  settled: number;
}

/** The session goes on after it. With `segment`, it stands in for that segment's final. */
export interface Problem {
  type: "error";
  code: string;
  message: string;
  fatal: false;
  segment?: number;
  start?: number;
  end?: number;
  channel?: number;
}

export type Event =
  | Ready
  | SpeechMark
  | Partial
  | Final
  | TurnEnd
  | Relabel
  | Configured
  | Ack
  | Problem
  | { type: "finalized" }
  | { type: "draining" }
  | { type: "done" };

/** Send audio, and iterate for the events from `ready` to `done`. Once it has failed, every method throws TuttiError. */
export interface Session extends AsyncIterable<Event> {
  readonly ready: Ready;
  /** How often it went on after a dropped connection. */
  readonly resumes: number;
  /** How often it went on in a new session on a server. */
  readonly restarts: number;
  /** Queue a copy of the audio, cut anywhere. Resolves when there is room for more. */
  send(audio: ArrayBuffer | ArrayBufferView): Promise<void>;
  /** End the open segment now. One `finalized` follows the finals of the audio sent so far. */
  finalize(): Promise<void>;
  /** Change options for the audio that follows. Answered by `configured`, or by a `bad_option` event. */
  configure(changes: Changes): Promise<void>;
  /** No more audio. The remaining finals and `done` follow. */
  end(): Promise<void>;
  /** Give the session up at once, with any finals that are still owed. */
  close(): void;
}

/** Iterate for its audio, as `pcm_s16le` at `sample_rate` with `channels` interleaved. */
export interface Microphone extends AsyncIterable<Int16Array> {
  readonly sample_rate: number;
  readonly channels: number;
  /** Release the device. Iteration ends after the last sample, as it does when the device is unplugged. */
  stop(): void;
}

/** `code` is the server's word for the cause, or else `unreachable`, `refused` or `microphone`. */
export class TuttiError extends Error {
  constructor(code: string, message: string, options?: { cause?: unknown; retry_after_s?: number });
  code: string;
  retry_after_s?: number;
}

/** Open a session. `url` is the server's, as ws://, wss://, http:// or https://. */
export function connect(url?: string | URL, options?: Options): Promise<Session>;

export interface Usage {
  account: string;
  /** The sum of `days`. */
  audio_s: number;
  /** One for each day in UTC, model and kind, oldest first. */
  days: { day: string; model: string; kind: "stream" | "file" | "job"; audio_s: number }[];
  /** False where the server has no data folder, and so counts only since its start. */
  stored: boolean;
}

/** What the key's account has used. `since` and `until` are the first and the last day, such as "2026-01-31". */
export function usage(url?: string | URL, options?: { token?: Options["token"]; since?: string; until?: string }): Promise<Usage>;

/** Open a session that streams the microphone until its `end()`. Browsers only; call it from a click. */
export function listen(url?: string | URL, options?: Options & { audio?: MediaTrackConstraints }): Promise<Session>;

/** The microphone alone, for a program that wants its samples too. Browsers only; call it from a click. */
export function openMicrophone(audio?: MediaTrackConstraints): Promise<Microphone>;
