"""A model's folder: which files lnn-hw wrote, which are current, and how they are replaced.

`report.json` has a section for each command. A section records the digests of the files that it was
made from, and is stale once one of them changes. The key `files` holds the digest of every file
that lnn-hw wrote.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lnn_hw.errors import LnnError
from lnn_hw.model import file
from lnn_hw.model.network import Model
from lnn_hw.model.ports import Ports, layout
from lnn_hw.progress import say

MODEL, CORE, PORTS, REPORT = "model.json", "lnn_core.v", "ports.json", "report.json"
PRIVATE = ".lnn-hw"

# Each section's command, and the files whose change makes it stale.
SECTIONS = {
    "train": ("train", (MODEL,)),
    "core": ("generate", (MODEL,)),
    "verify": ("verify", (MODEL, CORE)),
    "build": ("build", (MODEL, CORE)),
}

File = str | os.PathLike[str]
Section = dict[str, Any]
Files = Mapping[str, str | bytes]


class Folder:
    """A model's folder, with its `report.json` and the files that the commands write.

    An instance caches the model and its ports. To see changes that were made through another
    instance, make a new one.
    """

    def __init__(self, path: File) -> None:
        self.path = Path(path)
        self._seen: dict[str, str] = {}

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def model(self) -> Model:
        if not (self.path / MODEL).is_file():
            raise LnnError(
                f"{self.path}: there is no {MODEL} here. Name a folder that `lnn-hw train` wrote."
            )
        self._seen[MODEL] = self._digest(MODEL)
        return file.load(self.path / MODEL)

    @cached_property
    def ports(self) -> Ports:
        """The ports of the current core."""
        return layout(self.model, self.require("core").get("expose", ()))

    def verilog(self) -> bytes:
        """Returns the current core's Verilog as it is on disk, with any edits."""
        content = self.generated(CORE)
        self._seen[CORE] = _digest(content)
        return content

    def generated(self, name: str, options: str = "") -> bytes:
        """Returns the content of a file that `generate` writes, as it is on disk.

        If the file is missing, the error suggests running `generate` with these `options`.
        """
        self.require("core")
        if not (self.path / name).is_file():
            command = f"lnn-hw generate {self.path} {options}".rstrip()
            raise LnnError(f"{self.path / name} is missing. Run `{command}`.")
        return (self.path / name).read_bytes()

    def holds(self, name: str) -> bool:
        """Returns whether lnn-hw wrote a file of this name, and the file is still there."""
        return name in self._stored()["files"] and (self.path / name).is_file()

    def report(self) -> dict[str, Section]:
        """Returns the sections of `report.json` that are current."""
        return self._current(self._stored())

    def require(self, section: str) -> Section:
        """Returns a current section, or raises an error that names the command to run."""
        if current := self.report().get(section):
            return current
        _ = self.model
        stale = self.made(section)
        cause = "is stale, since what it was made from has changed" if stale else "is not there yet"
        command = SECTIONS[section][0]
        raise LnnError(
            f"{self.path}: the result of `{command}` {cause}. Run `lnn-hw {command} {self.path}`."
        )

    def made(self, section: str) -> bool:
        """Returns whether a section was ever written, even if it is stale now."""
        stored = self._stored()
        return section in stored or section in stored["stale"]

    def edited(self, name: str) -> bool:
        """Returns whether a file exists and differs from what lnn-hw wrote."""
        return self._digest(name) not in ("", *self._stored()["files"].get(name, ()))

    def claim(self, names: Iterable[str]) -> None:
        """Raises an error if writing these files would overwrite one that lnn-hw did not write."""
        ours = self._stored()["files"]
        for name in names:
            if name not in ours and os.path.lexists(self.path / name):
                raise LnnError(
                    f"{self.path / name} is in the way, and {REPORT} does not list it as written "
                    "by lnn-hw. Move it, or use another folder."
                )

    def save(self, model: Model, values: Section, files: Files | None = None) -> None:
        """Writes a new model with its `train` section."""
        self.write("train", values, {MODEL: file.dumps(model), **(files or {})})

    def write(self, section: str, values: Section, files: Files | None = None) -> Section:
        """Replaces a section and its files, and drops the sections that this makes stale."""
        contents = _encoded(files or {})
        now = self._seen | {name: _digest(content) for name, content in contents.items()}
        sources = {name: now.get(name) or self._digest(name) for name in SECTIONS[section][1]}
        self._commit({section: values | {"made_from": sources}}, contents)
        return values

    def add(self, files: Files) -> None:
        """Writes files that belong to no section."""
        self._commit({}, _encoded(files))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other commands from writing here."""
        (self.path / PRIVATE).mkdir(parents=True, exist_ok=True)
        lock = FileLock((self.path / PRIVATE / "lock").resolve(), is_singleton=True)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            say(f"Waiting for another lnn-hw that is working in {self.path} ...")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def draft(self) -> Iterator["Folder"]:
        """Yields a copy for a long job to work in. This folder changes only on `adopt`."""
        with self.locked(), self._scratch("draft") as path:
            for name in (REPORT, MODEL, *self._stored()["files"]):
                if (self.path / name).is_file():
                    shutil.copyfile(self.path / name, path / name)
            try:
                yield Folder(path)
            except LnnError as error:
                error.args = (str(error).replace(str(path), str(self.path)),)
                raise

    def adopt(self, draft: "Folder") -> None:
        """Copies the sections and the files that were written in a draft into this folder."""
        written = [name for name in draft._stored()["files"] if draft._digest(name)]
        names = [name for name in written if not draft.edited(name)]
        self._commit(draft.report(), {name: (draft.path / name).read_bytes() for name in names})

    def _commit(self, sections: dict[str, Section], contents: dict[str, bytes]) -> None:
        """Writes sections and files, so that an interruption leaves no file half written.

        Everything is on the disk before the first file is replaced, and each is replaced by one
        rename.
        """
        with self.locked(), self._scratch("staged") as staged:
            digests = {name: _digest(content) for name, content in contents.items()}
            changed = [name for name in contents if self._digest(name) != digests[name]]
            self.claim(changed)
            edited = [name for name in changed if self.edited(name)]
            before = self._stored()
            after = before | sections
            current = self._current(after, digests)
            ours = before["files"]
            # If the process is killed between two renames, neither the old nor the new version of
            # a file must look edited. So the report lists both digests meanwhile.
            during = before | {"files": ours | {n: [*ours.get(n, ()), digests[n]] for n in changed}}
            final = {
                "tool": "lnn-hw",
                **current,
                "stale": sorted({*after, *after["stale"]} & SECTIONS.keys() - current.keys()),
                "files": ours | {name: [digest] for name, digest in digests.items()},
            }
            steps = [
                (REPORT, _json(during)),
                *((name, contents[name]) for name in changed),
                (REPORT, _json(final)),
            ]
            for index, (name, content) in enumerate(steps):
                _stage(staged / str(index), content, self.path / name)
            for name in edited:
                self._set_aside(self.path / name)
            for index, (name, _) in enumerate(steps):
                (staged / str(index)).replace(self.path / name)
        if lost := [
            SECTIONS[name][0] for name in SECTIONS if name in before and name not in current
        ]:
            self._tell(f"Now stale in {self.path}, until run again: {', '.join(lost)}.")
        self._seen |= digests
        for name in ("model", "ports"):
            self.__dict__.pop(name, None)

    def _set_aside(self, path: Path) -> None:
        """Keeps a copy of a file that was edited by hand, before it is overwritten."""
        names = (path.with_name(f"{path.name}.edited-{k}") for k in count(1))
        copy = shutil.copyfile(path, next(name for name in names if not os.path.lexists(name)))
        self._tell(f"{path} was edited by hand. That version is kept as {copy.name}.")

    def _tell(self, message: str) -> None:
        """Prints a message, unless this is a draft, whose changes are reported on adoption."""
        if PRIVATE not in self.path.parts:
            say(message)

    @contextmanager
    def _scratch(self, name: str) -> Iterator[Path]:
        """Yields an empty temporary folder on the same disk.

        The caller holds the lock, so a folder that is already there was left by an earlier run.
        """
        path = self.path / PRIVATE / name
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir()
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

    def _digest(self, name: str) -> str:
        path = self.path / name
        return _digest(path.read_bytes()) if path.is_file() else ""

    def _current(self, stored: Section, new: dict[str, str] | None = None) -> dict[str, Section]:
        """Returns the sections that are not stale, given the digests of any `new` files."""
        now = {name: self._digest(name) for name in (MODEL, CORE)} | (new or {})
        return {
            section: stored[section]
            for section, (_, sources) in SECTIONS.items()
            if stored.get(section, {}).get("made_from") == {name: now[name] for name in sources}
        }

    def _stored(self) -> Section:
        """Returns all of `report.json`, including any stale sections."""
        path = self.path / REPORT
        if self.path.is_file():
            raise LnnError(f"{self.path} is a file. Name a folder.")
        if not path.exists():
            return {"tool": "lnn-hw", "stale": [], "files": {}}
        try:
            stored = json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            stored = None
        match stored:
            case {"tool": "lnn-hw", "stale": list(), "files": dict(files)} if all(
                Path(name).name == name and isinstance(known, list) for name, known in files.items()
            ) and all(isinstance(stored.get(section, {}), dict) for section in SECTIONS):
                return stored
        raise LnnError(
            f"{path} is damaged, or lnn-hw did not write it. Restore it, or use another folder: "
            f"{MODEL} is all that a folder needs."
        )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _encoded(files: Files) -> dict[str, bytes]:
    return {name: c.encode() if isinstance(c, str) else c for name, c in files.items()}


def _json(report: Section) -> bytes:
    return (json.dumps(report, indent=2) + "\n").encode()


def _stage(path: Path, content: bytes, target: Path) -> None:
    try:
        with path.open("wb") as staged:
            staged.write(content)
            staged.flush()
            os.fsync(staged.fileno())
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}. Nothing was changed.", str(target)) from None
