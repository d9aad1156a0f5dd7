"""Each rank sends its number to the next, through ctypes.

With the installed library on the loader's path: tautline run -n 3 python3 ring.py
"""

import ctypes
import sys
from contextlib import closing
from ctypes import byref, c_int64, c_size_t, c_uint32, c_uint64, c_void_p

LIBRARY = ctypes.CDLL("libtautline.so.0")
WORLD = c_uint64(1)
FOREVER = c_int64(-1)
NO_FLAGS = c_uint32(0)
ANY_SOURCE = c_size_t(-2)


class Status(ctypes.Structure):
    """A tautline_status."""

    _fields_ = (("source", c_size_t), ("tag", c_uint64), ("bytes", c_size_t))


class Error(ctypes.Structure):
    """A tautline_error."""

    _fields_ = (
        ("result", ctypes.c_int32),
        ("cause", c_uint32),
        ("delivery", c_uint32),
        ("work_status", c_uint32),
        ("rank", c_size_t),
        ("status", Status),
        ("reserved", c_uint64 * 2),
        ("message", ctypes.c_char * 960),
    )


class TautlineError(Exception):
    """A result other than TAUTLINE_OK."""


def call(name: str, *arguments: object) -> None:
    """Call a function whose last parameter is an error. Other threads run meanwhile."""
    error = Error()
    if LIBRARY[f"tautline_{name}"](*arguments, byref(error)):
        raise TautlineError(error.message.decode())


class Endpoint:
    """This process's rank in its job. One thread at a time may use it."""

    def __init__(self) -> None:
        """Join the job."""
        self._handle = c_void_p()
        call("endpoint_init", None, byref(self._handle))
        rank, size = c_size_t(), c_size_t()
        call("comm_rank", self._handle, WORLD, byref(rank))
        call("comm_size", self._handle, WORLD, byref(size))
        self.rank, self.size = rank.value, size.value

    def send(self, to: int, tag: int, data: bytes) -> None:
        """Send a message."""
        envelope = (WORLD, c_size_t(to), c_uint64(tag))
        call("comm_send", self._handle, *envelope, data, c_size_t(len(data)), NO_FLAGS)

    def recv(self, tag: int) -> bytes:
        """Receive a message of any length from any rank."""
        status = Status()
        pattern = (WORLD, ANY_SOURCE, c_uint64(tag), NO_FLAGS)
        call("comm_probe", self._handle, *pattern, FOREVER, byref(status), None)
        into = ctypes.create_string_buffer(status.bytes)
        envelope = (WORLD, c_size_t(status.source), c_uint64(tag))
        room = c_size_t(status.bytes)
        call("comm_recv", self._handle, *envelope, into, room, NO_FLAGS, None)
        return into.raw

    def close(self) -> None:
        """Leave the job."""
        handle, self._handle = self._handle, c_void_p()
        try:
            call("endpoint_close", handle)
        finally:
            LIBRARY.tautline_endpoint_free(handle)


def main() -> None:
    """Pass one message round the ring."""
    with closing(Endpoint()) as endpoint:
        rank = endpoint.rank
        endpoint.send((rank + 1) % endpoint.size, 0, str(rank).encode())
        sys.stdout.write(f"rank {rank} heard from {endpoint.recv(0).decode()}\n")


if __name__ == "__main__":
    main()
