"""Finds a model's files in a folder, in the hub's local cache or on the hub, in that order."""

import json
from pathlib import Path
from typing import Any

from tutti_server.batcher.records import ModelError

#: The commits of the default models that Tutti is measured with. Speaker labels are fitted to these weights.
_PINNED = {
    "nvidia/parakeet-tdt-0.6b-v3": "541d1f99c6b0c3cd0b11a95167540bb8edefd82b",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "dslim/bert-base-NER": "d1a3e8f13f8c3566299d95fcfc9a8d2382a9affc",
}


def is_downloaded(name: str, filename: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(name, filename, revision=_PINNED.get(name)), str)


class Checkpoint:
    """A model's files. Each is fetched when first asked for, so a wrong model costs no big download."""

    def __init__(self, name: str) -> None:
        self.name = name
        folder = Path(name).expanduser()
        self.folder = folder if name and folder.is_dir() else None
        if self.folder is None and (folder.is_absolute() or name.startswith(".") or folder.is_file()):
            raise ModelError(f"{name} is not a folder; give the folder that holds the model's config.json")
        self._revision = _PINNED.get(name)
        config = self.file("config.json")
        if self.folder is None:
            # The snapshot's commit, so that the other files belong to this config.
            self._revision = config.parent.name
        self.config = self.json("config.json")

    def file(self, filename: str) -> Path:
        if self.folder is None:
            return self._from_hub(filename)
        if not (self.folder / filename).is_file():
            raise ModelError(
                f"the folder {self.name} has no {filename}; "
                f"fill it with `hf download MODEL_ID --local-dir {self.name}`"
            )
        return self.folder / filename

    def json(self, filename: str) -> dict[str, Any]:
        try:
            content = json.loads(self.file(filename).read_bytes())
        except (OSError, ValueError) as error:
            raise self.damaged(filename, error) from error
        if not isinstance(content, dict):
            raise self.damaged(filename, "not a JSON object")
        return content

    def damaged(self, filename: str, cause: object) -> ModelError:
        return ModelError(f"cannot use {self.file(filename)} ({cause}); delete it and download it again")

    def _from_hub(self, filename: str) -> Path:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.name, filename, revision=self._revision)
            if isinstance(cached, str):
                return Path(cached)
            return Path(hf_hub_download(self.name, filename, revision=self._revision))
        except errors.HFValidationError as error:
            raise ModelError(f"{self.name!r} is neither a folder nor a hub id like owner/model") from error
        except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
            raise ModelError(self._explain(filename, error)) from error

    def _explain(self, filename: str, error: Exception) -> str:
        from huggingface_hub import errors

        cause = error.__cause__ or error
        statuses = {getattr(getattr(e, "response", None), "status_code", None) for e in (error, cause)}
        if isinstance(error, errors.EntryNotFoundError) and 404 in statuses:
            return f"{self.name} has no {filename} on the hub; choose a model in the transformers format"
        if statuses & {401, 403, 404}:
            return (
                f"{self.name} is not a folder, and the hub has no such model open to you; "
                "check the spelling, or set HF_TOKEN if it is private or gated"
            )
        reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
        return (
            f"cannot download {filename} of {self.name} ({reason}); check the network, HF_ENDPOINT, "
            "HF_HUB_OFFLINE and the free disk space, or give --model a local folder"
        )
