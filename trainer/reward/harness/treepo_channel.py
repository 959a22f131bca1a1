"""The link between a test's process and a program's. Each may call the other while it waits for an answer."""

import os
from typing import Any


class Channel:
    """Carries messages, which are ("request", ...), ("value", value) or ("error", exception)."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self.incoming, self.outgoing = os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb")
        self.lent: dict[int, Any] = {}  # this side's objects that the other has a handle to

    def dump(self, message: tuple[Any, ...]) -> bytes:
        raise NotImplementedError

    def load(self, data: bytes) -> Any:
        """Gets no bytes once the other side has gone."""
        raise NotImplementedError

    def answer(self, *request: Any) -> Any:
        raise NotImplementedError

    def lend(self, value: Any) -> int:
        self.lent[id(value)] = value
        return id(value)

    def send(self, *message: Any) -> None:
        data = self.dump(message)
        self.outgoing.write(len(data).to_bytes(8, "little") + data)
        self.outgoing.flush()

    def ask(self, *request: Any) -> Any:
        self.send("request", *request)
        return self.wait()

    def wait(self) -> Any:
        while True:
            kind, *content = self.load(self.incoming.read(int.from_bytes(self.incoming.read(8), "little")))
            if kind == "value":
                return content[0]
            if kind == "error":
                raise content[0]
            try:
                self.send("value", self.answer(*content))
            except Exception as error:
                self.send("error", error)
