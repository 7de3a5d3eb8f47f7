"""Text files that users also edit. Saving preserves the BOM and line endings."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loomwork.workers.base.errors import InvalidRequestError

_BOM = "\ufeff"


@dataclass(frozen=True)
class TextDocument:
    path: Path
    text: str = ""
    bom: str = ""
    line_ending: str = "\n"

    @classmethod
    def from_path(cls, path: Path) -> TextDocument:
        """Read `path`. A missing file gives an empty document."""
        try:
            text = path.read_bytes().decode(errors="surrogateescape")
        except FileNotFoundError:
            return cls(path)
        if "\0" in text:
            raise InvalidRequestError(
                f"{path} is not UTF-8 text.", next_step="Save the file as UTF-8, then try again."
            )
        bom = _BOM if text.startswith(_BOM) else ""
        line_ending = "\r\n" if "\r\n" in text else "\n"
        return cls(path, text.removeprefix(bom).replace("\r\n", "\n"), bom, line_ending)

    def save_text(self, text: str) -> None:
        """Write `text` atomically, following symlinks and preserving the file mode.

        The caller must hold the directory lock, because the temporary file has a fixed name.
        """
        if text == self.text:
            return
        target = self.path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = target.with_name(".loomwork-draft")
        temporary_path.unlink(missing_ok=True)
        temporary_path.write_bytes(
            (self.bom + text.replace("\n", self.line_ending)).encode(errors="surrogateescape")
        )
        with suppress(FileNotFoundError):
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
