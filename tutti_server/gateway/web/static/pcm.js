// Conversion to the 16-bit samples that go on the wire, and their loudness.

const QUIETEST_DB = -60;

export const toInt16 = (sample) => Math.max(-32768, Math.min(32767, Math.round(sample * 32768)));

/** From 0 (60 dB below full scale, or less) to 1. */
export function loudness(samples) {
  const power = samples.reduce((sum, sample) => sum + sample * sample, 0) / (samples.length || 1);
  return Math.max(0, 1 - (10 * Math.log10(power / 32768 ** 2)) / QUIETEST_DB);
}
