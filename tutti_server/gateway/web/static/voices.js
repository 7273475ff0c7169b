// Who speaks: a voice is a speaker, a channel, or a speaker of one channel. People count from 1, and the server from 0.

export const CHANNEL_NAMES = ["Left", "Right"];
export const NAME_CHARS = 24;
const COLOURS = 8;

/** As the server's `speaker_names` have it. Empty where nothing tells who speaks. */
export const keyOf = ({ channel, speaker }) => [channel, speaker].filter((each) => each !== undefined).join(":");

export class Voices {
  /** By key, the names that the visitor has given. */
  names = {};
  /** Grows with the channels that are seen. */
  channels = 2;

  constructor(channelNames = CHANNEL_NAMES) {
    this.channelNames = channelNames;
  }

  label(voice) {
    return this.names[keyOf(voice)] ?? this.unnamed(voice);
  }

  unnamed(voice) {
    const side = voice.channel === undefined ? "" : this.channelNames[voice.channel] || `Channel ${voice.channel + 1}`;
    if (voice.speaker === undefined) return side;
    return `Speaker ${this.#number(voice) + 1}${side && ` (${side})`}`;
  }

  colour(voice) {
    return `voice-${this.#number(voice) % COLOURS}`;
  }

  /** Each channel counts its speakers from 0, so the channels take the numbers in turn. */
  #number({ channel, speaker = 0 }) {
    return channel === undefined ? speaker : speaker * this.channels + channel;
  }
}
