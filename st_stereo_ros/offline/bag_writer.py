"""Writes a rosbag2 directory in MCAP that stays whole when the disk fills up.

The libraries' writers cannot take back a write that failed half-way, so they leave a bag with no
index. This one knows where each frame ends, and gives up the last ones until the index fits.
"""

import collections
import dataclasses
import os
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC

from st_stereo_ros import __version__
from st_stereo_ros.data.recording import PERIOD
from st_stereo_ros.files import write_bytes
from st_stereo_ros.messages.types import typestore

# What precedes a message's data. The library's records would copy that data several times.
_CHUNK, _MESSAGE = struct.Struct('<BQQQQIIQ'), struct.Struct('<BQHIQQ')
_RECORD_HEAD = 9  # Bytes of opcode and length.
_MAX_GIVEN_UP = 20  # Frames.
_LARGE = 4096  # Bytes.
_DURATIONS = ('deadline', 'lifespan', 'liveliness_lease_duration')
_LATCHED = yaml.safe_dump(  # Keep last, reliable, transient local, in the codes of Humble.
    [
        {'history': 1, 'depth': 1, 'reliability': 1, 'durability': 1, 'liveliness': 1}
        | {name: {'sec': 9223372036, 'nsec': 854775807} for name in _DURATIONS}
        | {'avoid_ros_namespace_conventions': False}
    ]
)


class _Frame(NamedTuple):
    """What the index needs of a frame that is wholly in the file."""

    time: int
    end: int
    channels: bytes
    chunk_indexes: bytes


def _packed(*parts: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    for part in parts:
        part.write(builder)
    return bytes(builder.end())


def _serialised(message: Any) -> list:
    """Return a message's bytes in pieces. Its pixels or points are one of them, and not copied."""
    holder = getattr(message, 'image', message)
    data = getattr(holder, 'data', b'')
    if len(data) < _LARGE:
        return [typestore().serialize_cdr(message, message.__msgtype__)]
    # The stand-in leaves what follows aligned as the data would, and no text can hold it.
    stand_in = b'\xff' * (len(data) % 8 + 16)
    brief = dataclasses.replace(holder, data=np.frombuffer(stand_in, np.uint8))
    brief = brief if holder is message else dataclasses.replace(message, image=brief)
    whole = bytes(typestore().serialize_cdr(brief, message.__msgtype__, little_endian=True))
    head, _, tail = whole.partition(struct.pack('<I', len(stand_in)) + stand_in)
    return [head + struct.pack('<I', len(data)), data, tail]


class BagWriter:
    """Writes messages frame by frame, each in a chunk of its own so that topics read apart."""

    def __init__(self, folder: Path, types: dict[str, str]) -> None:
        """Start a bag with these topics and message types. `/tf_static` is latched."""
        self._path, self._types = folder / f'{folder.resolve().name}_0.mcap', types
        schemas = {kind: n for n, kind in enumerate(dict.fromkeys(types.values()), 1)}
        self._schemas = [
            records.Schema(
                id=number,
                name=kind,
                encoding='ros2msg',
                data=typestore().generate_msgdef(kind, ros_version=2)[0].encode(),
            )
            for kind, number in schemas.items()
        ]
        self._channels = {
            topic: records.Channel(
                id=number,
                topic=topic,
                message_encoding='cdr',
                metadata={'offered_qos_profiles': _LATCHED if topic == '/tf_static' else ''},
                schema_id=schemas[kind],
            )
            for number, (topic, kind) in enumerate(types.items(), 1)
        }
        self._frames: list[_Frame] = []
        self._offset = 0
        self._file = self._path.open('wb', buffering=0)

    @property
    def count(self) -> int:
        """How many frames the bag holds."""
        return len(self._frames)

    def write(self, stamp: int, messages: dict[str, Any]) -> None:
        """Add one frame's rosbags messages, by topic. After an error, only `close` may follow."""
        if not self._frames:
            header = records.Header('ros2', f'st_stereo_ros {__version__}')
            self._append(MCAP0_MAGIC + _packed(header, *self._schemas, *self._channels.values()))
        # Players go by the bag's time, so that must run on where the stamps start again.
        last = self._frames[-1].time if self._frames else -1
        if stamp + self._offset <= last:
            self._offset = last + PERIOD - stamp
        time, channels = stamp + self._offset, [self._channels[topic].id for topic in messages]
        indexes = [
            self._write_chunk(channel, time, _serialised(message))
            for channel, (topic, message) in zip(channels, messages.items(), strict=True)
        ]
        self._frames.append(_Frame(time, self._file.tell(), bytes(channels), _packed(*indexes)))
        # Send it to the disk now. Its pages then serve later frames, and push out no others.
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        """Write the index and the metadata.

        Raises:
            OSError: If frames had to be given up to make room. The rest of the bag is whole.
        """
        failure, dropped = None, 0
        with self._file:
            while self._frames:
                try:
                    self._finish()
                    break
                except OSError as error:
                    failure, dropped = error, dropped + 1
                    if dropped > _MAX_GIVEN_UP:  # Room is not what it lacks. `run` can read it.
                        raise
                    self._frames.pop()
        if not self._frames:
            self._path.unlink()
        if failure:
            raise failure

    def _append(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]

    def _write_chunk(self, channel: int, time: int, data: list) -> records.ChunkIndex:
        start, size = self._file.tell(), _MESSAGE.size + sum(map(len, data))
        length = _CHUNK.size + size
        self._append(
            _CHUNK.pack(Opcode.CHUNK, length - _RECORD_HEAD, time, time, size, 0, 0, size)
            + _MESSAGE.pack(Opcode.MESSAGE, size - _RECORD_HEAD, channel, 0, time, time)
        )
        for piece in data:
            self._append(piece)
        self._append(index := _packed(records.MessageIndex(channel, [(time, 0)])))
        return records.ChunkIndex(
            chunk_length=length,
            chunk_start_offset=start,
            compression='',
            compressed_size=size,
            message_end_time=time,
            message_index_length=len(index),
            message_index_offsets={channel: start + length},
            message_start_time=time,
            uncompressed_size=size,
        )

    def _finish(self) -> None:
        frames = self._frames
        counts = collections.Counter(channel for frame in frames for channel in frame.channels)
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=counts,
            chunk_count=counts.total(),
            message_count=counts.total(),
            message_end_time=frames[-1].time,
            message_start_time=frames[0].time,
            metadata_count=0,
            schema_count=len(self._schemas),
        )
        groups = {
            Opcode.SCHEMA: _packed(*self._schemas),
            Opcode.CHANNEL: _packed(*self._channels.values()),
            Opcode.STATISTICS: _packed(statistics),
            Opcode.CHUNK_INDEX: b''.join(frame.chunk_indexes for frame in frames),
        }
        self._file.truncate(self._file.seek(frames[-1].end))
        self._append(_packed(records.DataEnd(0)))
        places = []
        for opcode, group in groups.items():
            places.append(records.SummaryOffset(opcode, self._file.tell(), len(group)))
            self._append(group)
        footer = records.Footer(places[0].group_start, self._file.tell(), 0)
        self._append(_packed(*places, footer) + MCAP0_MAGIC)
        write_bytes(self._path.with_name('metadata.yaml'), self._metadata(counts).encode())

    def _metadata(self, counts: collections.Counter[int]) -> str:
        """Describe the bag in version 5, which is Humble's; later releases read it too."""
        first, last = self._frames[0].time, self._frames[-1].time

        def extent() -> dict[str, Any]:  # Made anew, or YAML would write an alias.
            return {
                'starting_time': {'nanoseconds_since_epoch': first},
                'duration': {'nanoseconds': last - first},
                'message_count': counts.total(),
            }

        topics = [
            {
                'topic_metadata': {
                    'name': topic,
                    'type': self._types[topic],
                    'serialization_format': 'cdr',
                    **channel.metadata,
                },
                'message_count': counts[channel.id],
            }
            for topic, channel in self._channels.items()
        ]
        information = {
            'version': 5,
            'storage_identifier': 'mcap',
            **extent(),
            'topics_with_message_count': topics,
            'compression_format': '',
            'compression_mode': '',
            'relative_file_paths': [self._path.name],
            'files': [{'path': self._path.name, **extent()}],
        }
        return yaml.safe_dump({'rosbag2_bagfile_information': information}, sort_keys=False)
