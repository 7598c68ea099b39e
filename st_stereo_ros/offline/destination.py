"""Where output goes, and what may be overwritten there."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import read_yaml, write_bytes

FILE_LIST = 'stamps.txt'
FILE_LIST_HEADING = '# st-stereo: the stamp in nanoseconds and the name of each file\n'
PREVIEW = 'preview.mkv'


@dataclasses.dataclass(frozen=True)
class Destination:
    """A folder, or one file."""

    path: Path
    overwrite: bool = False
    is_file: bool = False

    def check(self, inputs: Iterable[Path] = ()) -> None:
        """Refuse to write over an input ever, and over anything else unless asked to."""
        path = self.path
        for each in inputs:
            if each.resolve().is_relative_to(path.resolve()) or (
                self.is_file and each.resolve() == path.resolve().parent
            ):
                raise StereoError(f'{path} would share its place with the input {each}')
        if not path.exists():
            return
        if path.is_dir() == self.is_file:
            raise StereoError(
                f'{path} exists, and is not a {"file" if self.is_file else "folder"}'
            )
        if not self.overwrite and (self.is_file or any(path.iterdir())):
            raise StereoError(f'{path} exists; choose another output, or add --overwrite')

    def prepare(self) -> None:
        """Make the folder, and remove an earlier result from it. Other files stay."""
        self.check()
        folder = self.path.parent if self.is_file else self.path
        folder.mkdir(parents=True, exist_ok=True)
        if not self.is_file:
            for name in _earlier_files(folder):
                (folder / Path(name).name).unlink(missing_ok=True)


def start_file_list(folder: Path) -> None:
    """Begin the list by which a later run knows this one's files."""
    write_bytes(folder / FILE_LIST, FILE_LIST_HEADING.encode())


def list_file(file: Path, stamp: int) -> None:
    """Add a file to its folder's list."""
    with file.with_name(FILE_LIST).open('ab') as listed:
        listed.write(os.fsencode(f'{stamp} {file.name}\n'))


def _earlier_files(folder: Path) -> list[str]:
    names = [PREVIEW]
    if (metadata := folder / 'metadata.yaml').is_file():
        bag = read_yaml(metadata).get('rosbag2_bagfile_information')
        if isinstance(bag, dict):
            names += [*bag.get('relative_file_paths', ()), metadata.name]
    if (listed := folder / FILE_LIST).is_file():
        lines = listed.read_text('utf-8', 'surrogateescape').splitlines(keepends=True)
        if lines[:1] == [FILE_LIST_HEADING]:
            whole = (line[:-1] for line in lines[1:] if line.endswith('\n'))
            names += [*(line.partition(' ')[2] for line in whole), FILE_LIST]
    return names
