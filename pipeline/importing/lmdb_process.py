"""Reading an LMDB in a process of its own, since the library trusts its file and may crash on it.

That process runs this file as a script, and starts quickly because nothing of memefuse is imported.
"""

import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

HEADER_BYTES = 2 * 4096  # An LMDB starts with two pages that describe it.
REPLY = struct.Struct("?Q")  # Whether a value or an error message follows, and its length.


class LmdbReader:
    """Reads values of up to `most_bytes` by key. After a crash, it starts a new process."""

    def __init__(self, file: Path, most_bytes: int) -> None:
        self._command = [sys.executable, "-P", __file__, str(file), str(most_bytes)]
        self._process: subprocess.Popen[bytes] | None = None

    def get(self, key: bytes) -> bytes:
        """Raises ValueError if the key is absent or the file is damaged."""
        process = self._process = self._process or subprocess.Popen(
            self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError, struct.error):
            process.stdin.write(key.hex().encode() + b"\n")
            process.stdin.flush()
            is_value, length = REPLY.unpack(process.stdout.read(REPLY.size))
            if len(data := process.stdout.read(length)) == length:
                if is_value:
                    return data
                raise ValueError(data.decode())
        status = process.wait()
        self.close()
        raise ValueError(f"the LMDB is damaged, and its reader died (status {status})")

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


def _look_up(file: Path, key: bytes, most_bytes: int) -> bytes:
    """Read one value. The file is reopened each time, since mapped pages stay resident."""
    import lmdb

    size = file.stat().st_size
    if size < HEADER_BYTES:
        raise ValueError(f"it is cut short, at {size:,} bytes. Copy it again")
    # Without a lock, nothing is written beside the file.
    with lmdb.open(str(file), subdir=False, readonly=True, lock=False) as database:
        needed = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
        if size < needed:
            raise ValueError(f"it is cut short, at {size:,} of {needed:,} bytes. Copy it again")
        with database.begin(buffers=True) as transaction:
            if (value := transaction.get(key)) is None:
                raise ValueError(f"the LMDB has no record {key.decode(errors='replace')!r}")
            if len(value) > most_bytes:
                raise ValueError(f"it is larger than {most_bytes // 2**20} MB")
            return bytes(value)


def _serve(file: Path, most_bytes: int) -> None:
    for line in sys.stdin:
        try:
            is_value, data = True, _look_up(file, bytes.fromhex(line), most_bytes)
        except Exception as error:
            reason = str(error).removeprefix(f"{file}: ")
            if not isinstance(error, ValueError):
                reason = f"it cannot be read as an LMDB: {reason}"
            is_value, data = False, reason.encode(errors="replace")
        sys.stdout.buffer.writelines([REPLY.pack(is_value, len(data)), data])
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
