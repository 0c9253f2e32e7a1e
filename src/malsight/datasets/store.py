"""A persistent key-value store of sample batches and rendered arrays, in SQLite."""

import hashlib
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec

from malsight.errors import MalsightError
from malsight.io.files import PathLike

STORE_FORMAT = 1
_FILE_NAME = "store.sqlite"
_APPLICATION_ID = int.from_bytes(b"msgt")
_BUSY_TIMEOUT_SECONDS = 600
_MAX_PENDING_ENTRIES = 1000
_MAX_PENDING_BYTES = 16 << 20


def compute_store_key(*parts: object) -> bytes:
    """Compute the key of a value.

    Args:
        *parts: Everything that the value depends on, as plain data or recipe settings. Released
            stores must stay valid, so no part may be derived from an identifier in the code.

    Returns:
        The SHA-256 of the parts as JSON.
    """
    return hashlib.sha256(msgspec.json.encode(parts)).digest()


def format_key_literal(value: object) -> str:
    """Format data that JSON cannot always encode, such as a path that is not UTF-8, for a key.

    Args:
        value: Strings, numbers and None, possibly in containers.

    Returns:
        An ASCII literal of built-in types only, so it contains no class name.
    """
    return ascii(msgspec.to_builtins(value))


class Store:
    """Values by key. Runs may share a store, and a killed run loses only its unflushed values.

    Workers read it, and only the main process writes. On another machine it appears empty.
    """

    def __init__(self, directory: PathLike) -> None:
        self._path = Path(directory).absolute() / _FILE_NAME
        self._thread_state = threading.local()
        self._pending_entries: list[tuple[bytes, int, bytes]] = []
        self._pending_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._path.parent,)

    @classmethod
    def open(cls, directory: PathLike) -> Self:
        """Open a store, or create one.

        Args:
            directory: A store's directory, or a new or empty one.

        Returns:
            The store.

        Raises:
            MalsightError: The directory contains other files or a newer format, or is unwritable.
        """
        store = cls(directory)
        with store._translate_errors():
            if not store._path.exists():
                store._create_file()
            with store._open_transaction() as database:
                if database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    _validate_schema(database)
                else:
                    _create_schema(database)
        return store

    def get(self, key: bytes) -> bytes | None:
        """Return the value of `key`, or None if it is absent or fails its checksum."""
        if not self._path.exists():
            return None
        with self._translate_errors():
            query = "SELECT crc, value FROM entries WHERE key = ?"
            rows = self._get_read_connection().execute(query, [key]).fetchall()
        if not rows:
            return None
        checksum, value = rows[0]
        return bytes(value) if zlib.crc32(value) == checksum else None

    def put(self, key: bytes, value: bytes) -> None:
        """Set the `value` of `key`. It is written together with later values, or by `flush`."""
        self._pending_entries.append((key, zlib.crc32(value), value))
        self._pending_bytes += len(value)
        if (
            len(self._pending_entries) >= _MAX_PENDING_ENTRIES
            or self._pending_bytes >= _MAX_PENDING_BYTES
        ):
            self.flush()

    def flush(self) -> None:
        """Write the pending values in one transaction."""
        if not self._pending_entries:
            return
        with self._translate_errors(), self._open_transaction() as database:
            database.executemany("REPLACE INTO entries VALUES (?, ?, ?)", self._pending_entries)
        self._pending_entries = []
        self._pending_bytes = 0

    def _create_file(self) -> None:
        directory = self._path.parent
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(not path.name.startswith(_FILE_NAME) for path in directory.iterdir()):
            raise OSError("it holds other files; name a new or empty directory")
        directory.chmod(0o700)
        self._path.touch(0o600)

    def _get_read_connection(self) -> sqlite3.Connection:
        state = self._thread_state
        if getattr(state, "process_id", None) != os.getpid():  # no connection may cross a fork
            state.connection = self._connect()
            state.process_id = os.getpid()
        connection: sqlite3.Connection = state.connection
        return connection

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self._path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(self._connect()) as database:
            database.execute("BEGIN IMMEDIATE")
            yield database
            database.execute("COMMIT")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise MalsightError(f"cannot use the store {self._path.parent}: ", error) from error


def _create_schema(database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE entries (key BLOB PRIMARY KEY, crc INT, value BLOB)")
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {STORE_FORMAT}")


def _validate_schema(database: sqlite3.Connection) -> None:
    (application_id,) = database.execute("PRAGMA application_id").fetchone()
    if application_id != _APPLICATION_ID:
        raise OSError(f"its {_FILE_NAME} is not malsight's")
    (store_format,) = database.execute("PRAGMA user_version").fetchone()
    if store_format > STORE_FORMAT:
        raise OSError(f"its format, {store_format}, is newer than {STORE_FORMAT}; upgrade malsight")
