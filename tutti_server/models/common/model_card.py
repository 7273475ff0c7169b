"""Reads a model's language from its model card, as a CTC model's config does not name it."""

from huggingface_hub import metadata_load

from tutti_server.models.common.checkpoint import Checkpoint


def sole_language(checkpoint: Checkpoint) -> frozenset[str]:
    """Empty unless the model card names exactly one: a model of several cannot be held to any of them."""
    try:
        named = (metadata_load(checkpoint.file("README.md")) or {}).get("language")
    except Exception:  # The model runs as well with no model card, or a malformed one.
        return frozenset()
    codes = named if isinstance(named, list) else [named]
    if len(codes) != 1 or not isinstance(codes[0], str) or codes[0] == "multilingual":
        return frozenset()
    return frozenset({codes[0].split("-")[0].lower()})
