"""The messages in a ROS 1, MCAP or SQLite bag, even one that was cut short."""

import collections
import contextlib
import heapq
import io
import itertools
import logging
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from mcap.reader import NonSeekingReader
from rosbags import rosbag1, rosbag2
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32

from st_stereo_ros.errors import StereoError
from st_stereo_ros.files import natural_order
from st_stereo_ros.messages.types import typestore

_Records = Iterator[tuple[str, str, int, bytes]]  # Topic, type, time and serialised message.
_ROS1_SUFFIXES = ('.bag', '.active')
_log = logging.getLogger(__name__)


def _storage_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted([*path.glob('*.mcap'), *path.glob('*.db3')], key=natural_order)
    return [path]


class BagFile:
    """Reads a bag by its index or, if that is lost, from its start up to the damage.

    Attributes:
        types: The type of each topic that has messages.
        counts: How many messages each has.
        damage: What stops the reading before the end, if that is known in advance.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._ros1 = path, path.is_file() and path.suffix in _ROS1_SUFFIXES
        self.types: dict[str, str] = {}
        self.counts: collections.Counter[str] = collections.Counter()
        self.damage: StereoError | None = None
        self._indexed = True
        try:
            with self._reader() as reader:
                for connection in reader.connections:
                    self._note(connection.topic, connection.msgtype, connection.msgcount)
        except Exception as error:  # Each storage format has errors of its own.
            self._survey(error)

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, Any]]:
        """Yield the topic and the content of each message on these topics."""
        store = typestore(self._ros1)
        read = store.deserialize_ros1 if self._ros1 else store.deserialize_cdr
        try:
            for topic, kind, _, data in (self._by_index if self._indexed else self._by_scan)(
                topics
            ):
                yield topic, read(data, kind)
        except Exception as error:
            raise self.damage or self._damaged(error) from error
        if self.damage:
            raise self.damage

    def _reader(self) -> Any:
        return (rosbag1 if self._ros1 else rosbag2).Reader(self._path)

    def _note(self, topic: str, kind: str, count: int) -> None:
        if count:
            self.types[topic] = kind
            self.counts[topic] += count

    def _by_index(self, topics: Collection[str]) -> _Records:
        with self._reader() as reader:
            wanted = [each for each in reader.connections if each.topic in topics]
            for connection, time, data in reader.messages(wanted):
                yield connection.topic, connection.msgtype, time, data

    def _by_scan(self, topics: Collection[str]) -> _Records:
        """Merge a scan for each topic, as some converters write one camera after the other."""

        def scan(topic: str) -> _Records:
            own = (record for record in self._scan() if record[0] == topic)
            return itertools.islice(own, self.counts[topic])  # This ends before the damage.

        yield from heapq.merge(*map(scan, topics), key=lambda record: record[2])

    def _scan(self) -> _Records:
        for file in _storage_files(self._path):
            yield from _SCANNERS[file.suffix](file)

    def _survey(self, refusal: Exception) -> None:
        """Find out what can be read without the index."""
        path, self._indexed = self._path, False
        bare = path.is_dir() and not (path / 'metadata.yaml').exists()
        if bare and len({re.sub(r'_\d+$', '', file.stem) for file in _storage_files(path)}) > 1:
            names = ', '.join(file.name for file in _storage_files(path))
            raise StereoError(f'{path} holds several bags; name one: {names}')
        self.damage = None if bare else self._damaged(refusal)
        try:
            for topic, kind, *_ in self._scan():
                self._note(topic, kind, 1)
        except Exception:
            self.damage = self._damaged(refusal)
        if not self.damage:
            _log.warning('%s has no metadata.yaml, so its recording may have been cut short', path)

    def _damaged(self, error: Exception) -> StereoError:
        if isinstance(error, PermissionError):
            return StereoError(f'cannot read the bag {self._path}: {error.strerror}')
        detail = ' '.join(str(error).split()) or type(error).__name__
        return StereoError(
            f'cannot read the bag {self._path} to its end: it is cut short or damaged ({detail})'
        )


def _scan_mcap(path: Path) -> _Records:
    with path.open('rb') as file:
        reader = NonSeekingReader(file, validate_crcs=True)
        for schema, channel, message in reader.iter_messages(log_time_order=False):
            if schema and channel.message_encoding == 'cdr':
                yield channel.topic, schema.name, message.log_time, message.data


def _scan_sqlite(path: Path) -> _Records:
    address = f'{path.absolute().as_uri()}?immutable=1'
    with contextlib.closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as base:
        base.execute('PRAGMA writable_schema = ON')  # Accepts a file shorter than it should be.
        topics = {row[0]: row[1:] for row in base.execute('SELECT id, name, type FROM topics')}
        # A cursor reads one row ahead, and would lose the last whole one.
        query = 'SELECT id, topic_id, timestamp, data FROM messages WHERE id>? ORDER BY id LIMIT 1'
        last = -1
        while row := base.execute(query, [last]).fetchone():
            last, topic, time, data = row
            yield *topics[topic], time, data


def _scan_ros1(path: Path) -> _Records:
    with path.open('rb') as file:
        file.readline(20)
        yield from _ros1_records(file, path.stat().st_size, {})


def _ros1_records(file: BinaryIO, end: int, topics: dict[int, tuple[str, str]]) -> _Records:
    while file.tell() < end:
        header, size = Header.read(file), read_uint32(file)
        kind = header.get_uint8('op')
        if kind == RecordType.CHUNK and header['compression'] == b'none':
            continue  # Its records follow as they are, even if its size was never filled in.
        data = read_bytes(file, min(size, end))
        if kind == RecordType.CHUNK:
            data = decompressors[header.get_string('compression')](data)
            yield from _ros1_records(io.BytesIO(data), len(data), topics)
        elif kind == RecordType.CONNECTION:
            fields = Header.read(io.BytesIO(size.to_bytes(4, 'little') + data))
            name = fields.get_string('type').replace('/', '/msg/')
            topics[header.get_uint32('conn')] = header.get_string('topic'), name
        elif kind == RecordType.MSGDATA:
            yield *topics[header.get_uint32('conn')], header.get_time('time'), data


_SCANNERS: dict[str, Callable[[Path], _Records]] = {
    '.mcap': _scan_mcap,
    '.db3': _scan_sqlite,
    **dict.fromkeys(_ROS1_SUFFIXES, _scan_ros1),
}
