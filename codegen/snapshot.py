"""Keeps a folder equal to the rendered files."""

import difflib
from collections.abc import Mapping
from pathlib import Path

from codegen.render import BANNER

ROOT = Path(__file__).parent.parent
GENERATED = ROOT / "generated" / "ggufmm" / "kernels"
TYPES_PAGE = ROOT / "docs" / "types.md"


def _read(folder: Path) -> dict[str, str]:
    return {path.name: path.read_text() for path in folder.glob("*") if path.is_file()}


def differences(files: Mapping[str, str], folder: Path) -> str:
    """A unified diff from the folder to the rendered files: empty if they agree."""
    found = _read(folder)
    return "".join(
        line
        for name in sorted(found.keys() | files.keys())
        for line in difflib.unified_diff(
            found.get(name, "").splitlines(keepends=True),
            files.get(name, "").splitlines(keepends=True),
            f"committed/{name}",
            f"rendered/{name}",
        )
    )


def write(files: Mapping[str, str], folder: Path) -> list[str]:
    """Write what changed and remove generated files that are no longer rendered. Return their names."""
    folder.mkdir(parents=True, exist_ok=True)
    found = _read(folder)
    changed = [name for name, text in files.items() if found.get(name) != text]
    orphans = [name for name, text in found.items() if name not in files and BANNER in text]
    for name in changed:
        (folder / name).write_text(files[name], newline="\n")
    for name in orphans:
        (folder / name).unlink()
    return sorted(changed + orphans)
