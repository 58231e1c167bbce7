"""Everything that a run writes or serves, around one `Streams`."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from lookonce.errors import InvalidValueError
from lookonce.spec import require_whole
from lookonce.video.inputs import Input
from lookonce.video.json_lines import STDOUT, JsonLines
from lookonce.video.passwords import redact
from lookonce.video.results import Result
from lookonce.video.saving import Saver
from lookonce.video.source import require_positive
from lookonce.video.status import Heartbeat
from lookonce.video.streams import Streams
from lookonce.video.targets import check_targets, plan_collecting, plan_lines, plan_saving

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Outputs:
    """What to do with the results.

    Args:
        jsonl: A file for a line of JSON a frame, or `-` for stdout.
        save: A video, a picture or a folder, for the frames with their boxes drawn.
        collect: A folder for a frame with nothing drawn, every `collect_every_s` of each camera and video.
        max_size_mb: With live sources, the most that each of those three keeps. The oldest part goes first.
        overwrite: Replace outputs that exist. An input is never replaced.
        port: Serve the page, /healthz and /metrics on this port; 0 is any that is free.
        host: The address to serve on. Any but loopback needs a `token`.
    """

    jsonl: PathLike | None = None
    save: PathLike | None = None
    collect: PathLike | None = None
    collect_every_s: float = 5.0
    max_size_mb: float = 2000.0
    overwrite: bool = False
    port: int | None = None
    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_positive("collect_every_s", self.collect_every_s, 10**7)
        require_positive("max_size_mb", self.max_size_mb, 10**9)
        require_whole("The port", self.port or 0, 0, 65_535)
        for name in "jsonl", "save", "collect":
            text = str(getattr(self, name))
            if "://" in text or not text or (text == STDOUT and name != "jsonl"):
                raise InvalidValueError(f"--{name} is {redact(text)!r}; expected a path on this machine.")


class Recorder:
    """Checks the outputs and takes the port when it is made, so that a mistake shows before an engine is built.

    Args:
        protected: Files besides the inputs that no output may replace.
    """

    def __init__(self, outputs: Outputs, inputs: Sequence[Input], protected: Iterable[Path] = ()) -> None:
        self._outputs = outputs
        self._lines = None
        if outputs.jsonl is not None and str(outputs.jsonl) != STDOUT:
            self._lines = plan_lines(Path(outputs.jsonl), any(each.source.live for each in inputs))
        self._saved = {} if outputs.save is None else plan_saving(inputs, outputs.save)
        self._collected = {} if outputs.collect is None else plan_collecting(inputs, Path(outputs.collect))
        self._targets = [*filter(None, [self._lines]), *dict.fromkeys(self._saved.values()), *self._collected.values()]
        protected = [*protected, *(each.path for each in inputs if each.path)] if self._targets else []
        check_targets(self._targets, protected, overwrite=outputs.overwrite)
        self._server = None
        if outputs.port is not None:
            from lookonce.video.server import Server

            self._server = Server(outputs.host, outputs.port, outputs.token)

    def record(self, streams: Streams) -> None:
        """Write every result until `streams` ends or the reader of a pipe goes away, and finish every file."""
        outputs, cap_bytes = self._outputs, self._outputs.max_size_mb * 1e6
        for folder in {target.path.parent for target in self._targets}:
            folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            sinks: list[Callable[[Result], None]] = []
            if self._saved:
                sinks.append(stack.enter_context(closing(Saver(self._saved, cap_bytes))))
            if self._collected:
                sinks.append(stack.enter_context(closing(Saver(self._collected, cap_bytes, outputs.collect_every_s))))
            if outputs.jsonl is not None:
                rotates = self._lines is not None and self._lines.live
                lines = JsonLines(Path(outputs.jsonl), cap_bytes if rotates else None, lambda: streams.stopping)
                sinks.append(stack.enter_context(closing(lines)))
            if self._server:
                self._server.start(streams)
                log.info("Serving on %s%s", self._server.url, "?token=..." if outputs.token else "")
            lines_on_screen = str(outputs.jsonl) == STDOUT and sys.stdout.isatty()
            stack.enter_context(closing(Heartbeat(streams, in_place=sys.stderr.isatty() and not lines_on_screen)))
            with suppress(BrokenPipeError):
                for result in streams:
                    for sink in sinks:
                        sink(result)

    def close(self) -> None:
        if self._server:
            self._server.close()
