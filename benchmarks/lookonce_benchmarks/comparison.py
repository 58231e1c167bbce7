"""A benchmark against one that was saved earlier."""

from __future__ import annotations

import json
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lookonce.errors import LookonceError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
REPORT = "bench.json"

_MAX_BYTES = 64 * 2**20
_SPEEDS = ("fps", "p50_ms", "p99_ms")
_CONDITIONS = {
    "machine": ("cpu", "cores", "gpus", "board", "power_mode"),
    "workload": ("source", "model", "input_size"),
}

Key = tuple[str, str, int, int | None]


@dataclass(frozen=True)
class Baseline:
    """What a comparison needs of an earlier report."""

    path: Path
    conditions: dict[str, Any]
    figures: dict[Key, dict[str, float]]

    @classmethod
    def read(cls, path: Path) -> Baseline:
        """From the output of `bench --json`, or from the folder of `bench --out`."""
        path = path / REPORT if path.is_dir() else path
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES)
        try:
            stored = json.loads(content)
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise LookonceError(
                    f"{path} has format version {version}; expected up to {FORMAT_VERSION}. Upgrade lookonce."
                )
            return cls(path, _conditions(stored), {_key(result): _figures(result) for result in stored["results"]})
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise LookonceError(
                f"{path} cannot be compared ({cause}); expected `lookonce bench --json`'s output."
            ) from error


def compare(report: dict[str, Any], baseline: Baseline, max_regression: float | None) -> list[dict[str, Any]]:
    """For each result that both have, each figure's change, and whether it has `regressed`.

    A speed's change is a fraction of its old value, and mAP's a difference.
    A result regresses if its fps falls, or its median latency rises, by more than `max_regression` percent.
    """
    for name, value in _conditions(report).items():
        if value != baseline.conditions[name]:
            log.warning("%s was measured with %s %r, not %r.", baseline.path, name, baseline.conditions[name], value)
    limit = math.inf if max_regression is None else max_regression / 100
    changes = []
    for result in report["results"]:
        if (before := baseline.figures.get(_key(result))) is None:
            continue
        now = _figures(result)
        change = {name: now[name] / before[name] - 1 for name in _SPEEDS}
        if "map50_95" in now.keys() & before.keys():
            change["map50_95"] = now["map50_95"] - before["map50_95"]
        changes.append(
            {
                **{name: result[name] for name in ("device", "precision", "batch", "streams")},
                "before": before,
                "change": change,
                "regressed": -change["fps"] > limit or change["p50_ms"] > limit,
            }
        )
    if not changes:
        log.warning("%s has no result with the same device, precision, batch and streams.", baseline.path)
    return changes


def _conditions(report: dict[str, Any]) -> dict[str, Any]:
    return {name: report[part].get(name) for part, names in _CONDITIONS.items() for name in names}


def _key(result: dict[str, Any]) -> Key:
    return result["device"].partition(":")[0], result["precision"], result["batch"], result["streams"]


def _figures(result: dict[str, Any]) -> dict[str, float]:
    latency_ms = result["latency_ms"]
    figures = {"fps": float(result["fps"]), "p50_ms": float(latency_ms["p50"]), "p99_ms": float(latency_ms["p99"])}
    if not all(1e-9 < value < 1e12 for value in figures.values()):
        raise ValueError("a rate or a time is out of range")
    if "map50_95" in result:
        figures["map50_95"] = float(result["map50_95"])
        if not 0 <= figures["map50_95"] <= 1:
            raise ValueError("an mAP is out of range")
    return figures
