"""Decodes the audio of any file or binary stream to PCM, a little at a time."""

from tutti.audio.file import AudioFile, AudioSource, read_audio

__all__ = ["AudioFile", "AudioSource", "read_audio"]
