"""The folder of results: what a command may replace there."""

import dataclasses
import tempfile
from pathlib import Path


@dataclasses.dataclass
class Folder:
    """Guards finished results, and lets a command that was killed replace its own.

    Several files cannot appear in one step. So a note that holds the command lies beside a study's files, from
    before the first is written until the command ends.
    """

    path: Path
    command: str
    """Its options as they were typed, which tell this command from any other."""
    overwrite: bool

    def prepare(self, files: dict[str, list[Path]]) -> None:
        """Fail before the work, not after it. `files` has what will be written, by the name of its study."""
        for name, paths in files.items():
            earlier = [path for path in paths if path.exists()]
            if earlier and not self.overwrite and not self._was_cut_short(name):
                raise ValueError(f"{earlier[0]} exists. Pass --overwrite to replace it, or choose another --out.")
        self.path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.path).close()  # Raises if the folder cannot be written.

    def begin(self, name: str) -> None:
        """Note that this command is about to write a study's files."""
        self._note(name).write_text(self.command, encoding="utf-8")

    def finish(self, *names: str) -> None:
        """From now on, only --overwrite replaces these studies' files."""
        for name in names:
            self._note(name).unlink(missing_ok=True)

    def _note(self, name: str) -> Path:
        return self.path / f"{name}.unfinished"

    def _was_cut_short(self, name: str) -> bool:
        note = self._note(name)
        return note.exists() and note.read_text(encoding="utf-8") == self.command
