"""One source's audio to its words: what the model is given, and which of its words count."""
