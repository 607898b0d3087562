"""A job's output folder.

A run writes into a hidden folder, and its files take their names only once all are whole. result.json goes
first and comes back last, so a folder that has one is finished. Nothing relies on an atomic rename, which
object stores lack. Nothing that a run writes is more readable than any of its inputs.
"""

import json
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from glob import has_magic
from typing import IO, Any

from otdist.errors import InputError
from otdist.files import Location, change_check, identity_of, locked, reading, writing
from otdist.jobs import as_json

from .staging import UNFINISHED, staging, take_back

RESULT = "result.json"
REPORT = "report.html"


class OutputFolder:
    def __init__(self, location: str, inputs: Sequence[str], overwrite: bool) -> None:
        self._shown = str(Location(location)).rstrip("/")
        self._location = Location.of(location)
        self._files = self._location.fs
        self._root = self._location.path
        self._inputs = [match for each in inputs for match in _matches(Location.of(each))]
        self._location = self._location.for_rows_of(self._inputs)
        self._overwrite = overwrite
        self._checked: set[str] = set()
        self._written: list[str] = []
        self._folders: set[str] = set()
        """Those of the written that are stores."""
        self._change_checks: list[Callable[[], None]] = []

    def show(self, name: str = "") -> str:
        """Where a file will be once the run has finished, fit to be printed."""
        return f"{self._shown}/{name}"

    def check(self, *names: str) -> None:
        """Refuse a name that this run may not take."""
        taken = set() if self._overwrite or not names else self._location.has_among(*names)
        for name in names:
            if self._holds_input(name):
                raise InputError(f"{self.show(name)} is an input and would be replaced: choose another --out")
            if name in taken:
                raise InputError(f"{self.show(name)} exists: choose another --out, or pass --overwrite")
        self._checked.update(names)

    @contextmanager
    def writing(self, names: Sequence[str], identity: str | None = None) -> Iterator[None]:
        """Hold the folder for a run that will write `names`.

        `identity` is what a later run must share to resume this one. Without one, nothing is saved for that.
        """
        if any(each.holds(self._location) for each in self._inputs):
            raise InputError(f"{self.show()} lies inside an input: choose another --out")
        with ExitStack() as undo:
            with writing(self._location):
                self._hold(undo)
            unfinished = self._location.at(self._path(UNFINISHED))
            self._withdraw(take_back(unfinished, RESULT))
            self.check(RESULT, *names)
            identity = identity and identity_of((identity, self._location.access), self._inputs)
            undo.enter_context(staging(unfinished, identity, self.show(), self._check_lock))
            yield

    def _hold(self, undo: ExitStack) -> None:
        self._files.invalidate_cache()
        if self._files.isfile(self._root):
            raise InputError(f"--out must be a folder, but {self._shown} is a file")
        if not (self._location.is_local and self._files.exists(self._root)):
            self._location.make_folder()
            undo.callback(self._remove_if_empty)
        self._check_lock = undo.enter_context(locked(self._location))

    def _withdraw(self, names: list[str]) -> None:
        """Remove the files that a run had published when it was stopped short of result.json."""
        if names and not self._files.exists(self._path(RESULT)):
            self._remove(names)
        if names:
            self._files.rm_file(self._path(UNFINISHED, RESULT))

    def url(self, name: str) -> str:
        """Where to write a store that is to be published as `name`."""
        self._folders.add(name)
        return self._location.at(self._claim(name)).url

    def url_of_all(self, names: Sequence[str]) -> str:
        """The folder in which a job's function is to write the stores that will be published as `names`."""
        for name in names:
            self.url(name)
        return self.subfolder(UNFINISHED).url

    def scratch(self, name: str) -> str:
        """Where to write a store that workers can reach, and that ends with the run."""
        return self._location.at(self._path(UNFINISHED, f"scratch-{name}")).url

    def open(self, name: str) -> IO[bytes]:
        """A new file that is to be published as `name`."""
        self._claim(name)
        return self._location.create(f"{UNFINISHED}/{name}")

    def subfolder(self, name: str) -> Location:
        """A folder whose files are written in place, and not published."""
        return self._location.at(self._path(name))

    def draw_on(self, sources: Sequence[Location]) -> None:
        """Make the files that are opened from now on no more readable than these, besides the inputs."""
        self._location = self._location.for_rows_of(sources)

    def depend_on(self, source: Location) -> None:
        """Publish nothing if `source`, which the run reads again and again, is written meanwhile."""
        self._change_checks.append(change_check([source]))

    def publish(self, result: dict[str, Any]) -> None:
        for check_unchanged in self._change_checks:
            check_unchanged()
        self._check_lock()
        self._files.invalidate_cache()
        files = sorted(self._written)
        self.check(RESULT, *files)
        text = as_json(result | {"files": files})
        with self._location.create(f"{UNFINISHED}/{RESULT}") as file:
            file.write(f"{text}\n".encode(errors="backslashreplace"))
        self._remove([RESULT, *files, *self._earlier_files()])
        for name in (*files, RESULT):
            self._files.mv(self._path(UNFINISHED, name), self._path(name), recursive=name in self._folders)

    def _path(self, *names: str) -> str:
        return posixpath.join(self._root, *names)

    def _claim(self, name: str) -> str:
        self._check_lock()
        self.check(*{name} - self._checked)
        if name not in self._written:
            self._written.append(name)
        return self._path(UNFINISHED, name)

    def _holds_input(self, name: str) -> bool:
        return any(map(self._location.at(self._path(name)).holds, self._inputs))

    def _earlier_files(self) -> list[str]:
        """What the previous run says it wrote here, which would pass for this run's if it stayed."""
        try:
            return list(json.loads(self._files.cat_file(self._path(RESULT)))["files"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return []

    def _remove(self, names: Sequence[str]) -> None:
        """In this order. Only what the folder itself lists is removed, whatever the names are."""
        listing = self._files.ls(self._root, detail=True)
        kinds = {posixpath.basename(each["name"].rstrip("/")): each["type"] for each in listing}
        for name in dict.fromkeys(name for name in names if isinstance(name, str) and name in kinds):
            if not self._holds_input(name):
                remove = (
                    self._files.rm_file if kinds[name] == "file" else partial(self._files.rm, recursive=True)
                )
                with suppress(FileNotFoundError):
                    remove(self._path(name))

    def _remove_if_empty(self) -> None:
        if self._location.is_local:
            with suppress(OSError):
                self._files.rmdir(self._root)


def _matches(pattern: Location) -> list[Location]:
    # Loaded late, so that help and a mistyped option do not wait for Arrow.
    from otdist.tables import places_behind

    with reading(pattern):
        if (places := places_behind(pattern)) != [pattern] or pattern.is_service:
            return places
        if has_magic(pattern.path) and not pattern.fs.exists(pattern.path):
            return [pattern.at(path) for path in pattern.fs.glob(pattern.path)]
    return [pattern]
