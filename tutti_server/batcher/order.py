"""Puts one source's results back in order."""

from collections import deque

from tutti_server.batcher.records import Kind, Request, Result


class Reorder:
    def __init__(self) -> None:
        self._expected: deque[Request] = deque()
        self._early: dict[Request, Result] = {}
        self._last_final = -1

    def expect(self, final: Request) -> None:
        self._expected.append(final)

    def release(self, result: Result) -> list[Result]:
        """The results that may go out now that `result` is known."""
        if result.request.kind is not Kind.FINAL:
            return [result] if result.request.segment > self._last_final else []
        self._early[result.request] = result
        released = []
        while self._expected and self._expected[0] in self._early:
            released.append(self._early.pop(self._expected.popleft()))
            self._last_final = released[-1].request.segment
        return released
