"""Decides which of a source's words `redact` hides, given what the source said before."""
