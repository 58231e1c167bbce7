"""How far along a run is, by steps or by the clock. The learning rate and the augmentation follow that fraction."""

from __future__ import annotations

import time

_MIN_TRAINING_SHARE = 0.5  # of the time left after setting up, however long the last validation is expected to take


class Schedule:
    """Runs from 0 to 1 over `total_steps` or, if that is None, until `seconds` after `started`."""

    def __init__(self, total_steps: int | None, seconds: float, started: float) -> None:
        self.total_steps = total_steps
        self.seconds = seconds
        self._started = started  # time.monotonic(), less what a resumed run had already taken
        self._fraction = 0.0
        self._first_s = self._last_s = 0.0

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def begin(self, fraction: float, earlier_s: float) -> None:
        """Call just before the first step. The time that setting up took is spent, but is no progress."""
        self._started -= earlier_s
        self._fraction = fraction
        self._first_s = self._last_s = self.elapsed_s

    def advance(self, steps_done: int, reserved_s: float) -> float:
        """The fraction done after a step. By the clock, it reaches 1 with `reserved_s` left for finishing."""
        if self.total_steps is not None:
            return self.at(steps_done)
        now_s = self.elapsed_s
        end_s = self.seconds - min(reserved_s, (self.seconds - self._first_s) * (1 - _MIN_TRAINING_SHARE))
        # What is left of the schedule is spread over what is left of the time, so it never runs backwards.
        if now_s >= end_s:
            self._fraction = 1.0
        else:
            self._fraction += (1 - self._fraction) * (now_s - self._last_s) / (end_s - self._last_s)
        self._last_s = now_s
        return self._fraction

    def at(self, step: int) -> float:
        """The fraction at a step that is about to come."""
        return self._fraction if self.total_steps is None else min(step / self.total_steps, 1.0)
