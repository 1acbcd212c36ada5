"""The images below a folder: each once, in the same order on every system."""

import os
import unicodedata
from pathlib import Path

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif"}
SUFFIXES |= {".tif", ".tiff", ".ppm", ".pgm", ".pbm"}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def images_below(root: Path, skipped: list[Path]) -> list[Path]:
    """Links are followed last, and only to what has not been seen."""
    images: dict[str, Path] = {}  # by real path
    folders, links = set[str](), list[Path]()

    def visit(path: Path, real: str, is_folder: bool) -> None:
        if is_folder and real not in folders:
            folders.add(real)
            for entry in _visible(path):
                if entry.is_symlink():
                    links.append(path / entry.name)
                else:
                    visit(path / entry.name, f"{real}/{entry.name}", entry.is_dir())
        elif not is_folder and path.suffix.lower() in SUFFIXES:
            images.setdefault(real, path)
        elif not is_folder:
            skipped.append(path)

    visit(root, top := os.path.realpath(root), True)
    for link in links:  # which grows on the way
        real = os.path.realpath(link)
        if not os.path.exists(real):  # noqa: PTH110
            skipped.append(link)
        elif not Path(top).is_relative_to(real):  # a link back up would bring in other classes
            visit(link, real, link.is_dir())
    return sorted(images.values(), key=lambda image: list(map(as_name, image.parts)))


def entries(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _visible(folder)]


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _visible(folder) if entry.is_dir()]


def without_aliases(folders: list[Path]) -> list[Path]:
    """Leave out a link such as `latest`, if it leads to another of these."""
    first = {folder.resolve(): folder for folder in sorted(folders, key=Path.is_symlink)[::-1]}
    return [folder for folder in folders if first[folder.resolve()] == folder]


def as_name(name: str) -> str:
    """macOS stores an accent as a separate character, and old archives in other encodings."""
    if name.isascii():
        return name
    return as_text(os.fsencode(name).decode(errors="backslashreplace"))


def as_text(text: str) -> str:
    """Spelled as `as_name` spells a file's name."""
    return unicodedata.normalize("NFC", text)


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as found:
        shown = [e for e in found if e.name[0] != "." and e.name.lower() not in _CLUTTER]
    return sorted(shown, key=lambda entry: as_name(entry.name))
