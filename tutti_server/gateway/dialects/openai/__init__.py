"""OpenAI's transcription routes."""
