// The microphone as a source. transcribe.js says what a source is.

const OTHER_WAYS = "You can still play the sample or choose a file.";
const CAUSES = {
  NotAllowedError: "The microphone is blocked. Allow it in this site's settings, beside the address bar, and try again.",
  NotFoundError: `No microphone was found. ${OTHER_WAYS}`,
  NotReadableError: "The microphone could not be opened. Close other programs that use it, and try again.",
};

export async function openMicrophone() {
  if (!isSecureContext) {
    throw new Error(`Browsers allow the microphone only on https:// or localhost. ${OTHER_WAYS}`);
  }
  // Made before any await, as Safari starts audio only during the click. It keeps the device's own rate.
  const context = new AudioContext();
  let media;
  try {
    await context.audioWorklet.addModule(new URL("capture-worklet.js", import.meta.url));
    // These two filters are tuned for listeners, and can swallow soft syllables.
    media = await navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: false, noiseSuppression: false } });
  } catch (error) {
    context.close();
    throw new Error(CAUSES[error.name] ?? `The microphone could not be started: ${error.message}`);
  }
  const [track] = media.getAudioTracks();
  const input = context.createMediaStreamSource(media);
  const capture = new AudioWorkletNode(context, "capture", { channelCount: 1, channelCountMode: "explicit" });
  const stop = () => capture.port.postMessage("flush");
  return {
    name: "Microphone",
    activity: "Listening",
    live: true,
    sampleRate: context.sampleRate,
    stop,
    start({ write, end, warn }) {
      capture.port.onmessage = ({ data: { samples, last } }) => {
        write(samples);
        if (last) end();
      };
      track.onended = () => {
        warn("The microphone was disconnected, so the recording has ended.");
        stop();
      };
      // The node writes silence; some browsers run only nodes that lead to the destination.
      input.connect(capture).connect(context.destination);
      context.resume();
    },
    close() {
      capture.port.onmessage = null;
      track.stop();
      context.close();
    },
  };
}
