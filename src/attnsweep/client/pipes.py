"""What client processes and their parent tell each other, and how they share one queue of requests."""

import errno
import os
import struct
from array import array
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar

import msgspec

from attnsweep.schema.requests import Allowance, Measurement
from attnsweep.workloads.script import Extent

T = TypeVar("T")
# Tells the parent that a step is over. It answers with the time, once every process has said so.
Meet = Callable[[], Awaitable[float]]
NEW_SALT = "attnsweep-new-salt"  # in a body, it stands for a value that no other request has
STREAM_OPTIONS = {"include_usage": True, "continuous_usage_stats": True}
_NUMBER = struct.Struct("Q")


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    processes: int | None = None  # None: as many as the load needs and the cores allow
    stall_timeout_s: float = 300.0
    stalled_waves: int = 3  # give up once this many waves of requests have stalled with no success between
    keep_text: bool = False
    body: dict[str, Any] = field(default_factory=dict)  # for every request; a workload's own fields win
    mark: str = ""  # put before every conversation, to keep it from what a cache already holds
    responses_api: bool = False  # send a chat workload in the form of the Responses API
    request_id_prefix: str | None = None  # with its number, each timed request's X-Request-Id


class Background(msgspec.Struct, kw_only=True):
    """The untimed requests of a steady measurement."""

    bodies: list[bytes]
    starters: int  # so many at the front have short replies, and are sent once
    starts_steady: bool = False  # the starters are like a busy server's requests, once all are answering
    due_s: list[float] | None  # None: the timed requests' schedule, which the window then joins part-way
    allowances: list[Allowance] = []  # the measurement ends once one is exceeded


class ConversationPlan(msgspec.Struct, kw_only=True):
    """Sent in place of a plan's bodies. Their scripts lie in a file that the processes share."""

    fd: int
    extents: list[Extent]
    body: dict[str, Any]
    own_replies: bool
    # Of a steady measurement, which times the turns of so long a window, or so many of them.
    joined: list[Extent] = []
    window_s: float | None = None
    turns: int | None = None


class Plan(msgspec.Struct, kw_only=True):
    """One client process's share of a measurement. Every process holds the whole schedule."""

    url: str
    headers: dict[str, str]
    bodies: list[bytes]
    due_s: list[float]
    slots: int | None = None
    duration_s: float | None
    verify_tls: bool
    options: ClientOptions
    background: Background | None = None
    conversations: ConversationPlan | None = None
    salted: bool = False  # whether the bodies hold NEW_SALT
    # Of a steady measurement's untimed requests and conversations, it takes every `shares`th, from `share`.
    share: int = 0
    shares: int = 1


class Part(msgspec.Struct):
    """One client process's records."""

    measurement: Measurement
    doubted: list[int]  # places in its `records` whose times hold only if their text has the tokens


def write_message(pipe: IO[bytes], message: object) -> None:
    data = msgspec.msgpack.encode(message)
    pipe.write(_NUMBER.pack(len(data)))
    pipe.write(data)
    pipe.flush()


def read_message(pipe: IO[bytes], kind: type[T]) -> T:
    header = pipe.read(_NUMBER.size)
    size = _NUMBER.unpack(header)[0] if len(header) == _NUMBER.size else None
    if size is None or len(data := pipe.read(size)) < size:
        raise EOFError
    return msgspec.msgpack.decode(data, type=kind)


def fill_turns(file: IO[bytes], count: int) -> None:
    """Processes that inherit a file share its position, so each number in it is read just once."""
    file.seek(0)
    numbers = array("Q", range(count)).tobytes()
    if file.write(numbers) < len(numbers):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    file.truncate()
    file.seek(0)


def take_turn(fd: int) -> int | None:
    data = os.read(fd, _NUMBER.size)
    return _NUMBER.unpack(data)[0] if data else None


def drop_turns(fd: int) -> None:
    """Leaves none for any process."""
    os.lseek(fd, 0, os.SEEK_END)
