"""The directory in which benchmark cases generate and cache their seeded input files."""

import inspect
import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from random import Random


@dataclass(frozen=True)
class InputFile:
    """The definition of a generated file, which is cached as `{name}-{count}-{version}{suffix}`."""

    name: str
    suffix: str
    generate_lines: Callable[[Random, int], Iterable[str]]

    @property
    def version(self) -> str:
        """The checksum of the module that defines `generate_lines`, so that an edit invalidates the cached file."""
        return f"{zlib.crc32(Path(inspect.getfile(self.generate_lines)).read_bytes()):08x}"


@dataclass(frozen=True)
class DataDirectory:
    """The cache of input files, with the multiplier for their size."""

    path: Path
    scale: float

    def scale_count(self, count: int) -> int:
        """Multiply `count` by `scale`. The result is at least 1."""
        return max(1, round(count * self.scale))

    def generate_file(self, input_file: InputFile, count: int) -> Path:
        """Generate `input_file` for `count` items unless it is cached, and return its path."""
        path = self.path / f"{input_file.name}-{count}-{input_file.version}{input_file.suffix}"
        if not path.exists():
            partial_path = path.with_suffix(".partial")
            with partial_path.open("w", encoding="utf-8", newline="") as file:
                file.writelines(f"{line}\n" for line in input_file.generate_lines(Random(0), count))
            partial_path.rename(path)
        return path

    def write_document(self, document: Mapping[str, object]) -> Path:
        """Write a Product, Dataset or Pipeline as JSON, and return its path."""
        path = self.path / f"{document['name']}.json"
        path.write_text(json.dumps(document))
        return path
