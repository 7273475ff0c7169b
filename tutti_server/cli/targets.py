"""Finds the files that a command is given, and where each one's result goes."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tutti.errors import OptionError
from tutti.formats import plain
from tutti_server.cli.flags import OutputFormat
from tutti_server.cli.result_file import PARTIAL_SUFFIX
from tutti_server.cli.result_names import result_of

STDIN = "-"
SUFFIXES = {
    OutputFormat.TEXT: ".txt",
    OutputFormat.PARAGRAPHS: ".txt",
    OutputFormat.JSON: ".json",
    OutputFormat.JSONL: ".jsonl",
    OutputFormat.SRT: ".srt",
    OutputFormat.VTT: ".vtt",
}
#: What is taken from a folder. A file that is named is read whatever its suffix.
_MEDIA = (
    "3g2 3ga 3gp aac ac3 aif aifc aiff amr ape asf au avi awb caf dss dts eac3 flac flv gsm m2ts m4a m4b m4v "
    "mka mkv mov mp2 mp3 mp4 mpeg mpg mpga mts mxf oga ogg ogv opus sph spx ts vob w64 wav wave weba webm "
    "wma wmv wv"
)


@dataclass
class Sources:
    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    #: How many files in the folders are neither media nor results.
    ignored: int = 0


def find(arguments: Sequence[str]) -> Sources:
    """A folder stands for the audio and video in and below it, hidden files aside. Raises OptionError."""

    def refuse(error: OSError) -> None:
        raise OptionError(f"cannot read the folder {plain(str(error.filename))}: {error.strerror}")

    found, media = Sources(), tuple(f".{suffix}" for suffix in _MEDIA.split())
    for argument in arguments:
        if argument == STDIN or not os.path.isdir(argument):
            found.files.append(argument)
            continue
        found.folders.append(argument)
        before = len(found.files)
        for folder, below, names in os.walk(argument, onerror=refuse):
            below[:] = sorted(name for name in below if not name.startswith("."))
            for name in sorted(name for name in names if not name.startswith(".")):
                if name.lower().endswith(media):
                    found.files.append(os.path.join(folder, name))
                elif not name.endswith((*SUFFIXES.values(), PARTIAL_SUFFIX)):
                    found.ignored += 1
        if len(found.files) == before:
            raise OptionError(f"no file in {plain(argument)} has an audio or video suffix; name the files")
    return found


@dataclass(frozen=True)
class Target:
    """Where one source's results go: to `path` or beside it, or else to stdout, under any `label`."""

    source: str
    format: OutputFormat
    label: str | None = None
    path: Path | None = None

    @property
    def name(self) -> str:
        return "stdin" if self.source == STDIN else plain(self.label or self.source)

    def is_done(self) -> bool:
        """Whether this file's finished result is there, and the file has not changed since."""
        if not (self.path and os.path.isfile(self.source)):
            return False
        result = result_of(self.source, self.path)
        return os.path.isfile(result) and os.path.getmtime(result) >= os.path.getmtime(self.source)


def plan(found: Sources, format: OutputFormat, folder: Path | None) -> list[Target]:
    """Raises OptionError where results would be mixed up or overwritten."""
    sources = found.files
    if sources.count(STDIN) > 1:
        raise OptionError("stdin can be read only once; give - once")
    if folder:
        check_folder(folder)
        sources = list({os.path.abspath(source): source for source in sources}.values())
        paths = _paths(sources, found.folders, SUFFIXES[format], folder)
        return [Target(source, format, path=path) for source, path in zip(sources, paths, strict=True)]
    if len(sources) == 1:
        return [Target(sources[0], format)]
    if format in (OutputFormat.SRT, OutputFormat.VTT):
        raise OptionError("subtitles of several files cannot share stdout; add --output FOLDER")
    seen: Counter[str] = Counter()
    targets = []
    for source in sources:
        seen[source] += 1
        targets.append(Target(source, format, source if seen[source] == 1 else f"{source} ({seen[source]})"))
    return targets


def check_folder(folder: Path) -> None:
    """The folder is made with the first result, but a wrong one is named before any work is done."""
    name = plain(str(folder))
    if not os.path.isdir(folder) and (os.path.exists(folder) or folder.suffix in SUFFIXES.values()):
        raise OptionError(f"--output takes a folder; for one file, redirect stdout: > {name}")
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise OptionError(f"cannot write to {name}; give --output a folder that you may write in")


def _paths(sources: Sequence[str], roots: Sequence[str], suffix: str, folder: Path) -> list[Path]:
    """Results keep the layout of their sources, and a source's own suffix where names would clash."""
    whole = {source: Path(os.path.abspath(source)) for source in sources if source != STDIN}
    parents = [*map(os.path.abspath, roots), *map(os.path.dirname, whole.values())]
    root = os.path.commonpath(parents) if whole else ""
    names = [str(whole[source].relative_to(root)) if source in whole else "stdin" for source in sources]
    stems = [os.path.splitext(name)[0] for name in names]
    counts = Counter(stem.casefold() for stem in stems + names)
    clashes = [counts[stem.casefold()] > 1 for stem in stems]
    return [
        folder / ((name if clash else stem) + suffix)
        for name, stem, clash in zip(names, stems, clashes, strict=True)
    ]
