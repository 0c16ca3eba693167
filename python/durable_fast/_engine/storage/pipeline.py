"""One PostgreSQL connection, which sends all waiting statements with the next read or the commit.

It uses psycopg's libpq layer: a cursor would cost more CPU than all the rest of a request.
"""

import itertools
import re
import selectors
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from ..._protocol.dispatch import invalid
from .base import Row

_MAX_PREPARED = 400
_OIDS = {int: 20, float: 701, bytes: 17}
"""Any other parameter gets its type from the statement."""
_MARK = re.compile(r"\?")
_FAILED = pq.ExecStatus.FATAL_ERROR
_ROWS = pq.ExecStatus.TUPLES_OK
_SYNC = pq.ExecStatus.PIPELINE_SYNC


class Pipeline:
    """After any error from the database, it can only be closed."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self._pq = connection.pgconn
        self._loader = Transformer(connection)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._pq.socket, selectors.EVENT_READ)
        self._prepared: dict[tuple[object, ...], tuple[bytes, list[int]]] = {}
        self.waiting: list[tuple[str, Sequence[Any]]] = []
        self._pq.enter_pipeline_mode()

    def flush(self) -> list[Row]:
        """Run the waiting statements in one round trip, and give the rows of the last."""
        statements = [(sql, params, [*map(_dump, params)]) for sql, params in self.waiting]
        self.waiting.clear()
        for statement in statements:
            self._send(*statement)
        self._pq.pipeline_sync()
        if self._pq.flush():
            self._drain()
        last = None
        while True:
            while self._pq.is_busy():
                self._selector.select()
                self._pq.consume_input()
            result = self._pq.get_result()
            if result is None:
                if self._pq.status != pq.ConnStatus.OK:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == _SYNC:
                break
            elif result.status == _FAILED:
                raise psycopg.errors.error_from_result(result)
            else:
                last = result
        if last is None or last.status != _ROWS or not last.ntuples:
            return []
        self._loader.set_pgresult(last)
        return self._loader.load_rows(0, last.ntuples, tuple)

    def _send(self, sql: str, params: Sequence[Any], values: list[bytes | None]) -> None:
        key = (sql, *map(type, params))
        prepared = self._prepared.get(key)
        if prepared is None:
            name = b"s%d" % len(self._prepared) if len(self._prepared) < _MAX_PREPARED else b""
            numbers = itertools.count(1)
            text = _MARK.sub(lambda _: f"${next(numbers)}", sql).encode()
            self._pq.send_prepare(name, text, [_OIDS.get(type(each), 0) for each in params])
            prepared = name, [int(type(each) is bytes) for each in params]
            if name:
                self._prepared[key] = prepared
        self._pq.send_query_prepared(prepared[0], values, prepared[1], pq.Format.BINARY)

    def _drain(self) -> None:
        self._selector.modify(self._pq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while self._pq.flush():
            self._selector.select()
            self._pq.consume_input()
        self._selector.modify(self._pq.socket, selectors.EVENT_READ)

    def close(self) -> None:
        self._selector.close()
        self._connection.close()


def _dump(value: object) -> bytes | None:
    if value is None or type(value) is bytes:
        return value
    text = str(int(value) if type(value) is bool else value)
    if "\0" in text:
        raise invalid("text", "PostgreSQL cannot store a NUL character")
    return text.encode()
