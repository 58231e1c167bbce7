"""A benchmark's report as tables of text, for a terminal or for Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lookonce_benchmarks.figures import STAGES

Result = Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def fitted(self, width: int) -> Table:
        """Turned on its side, if it is too wide for a terminal and that makes it narrower."""
        header, *rows = zip(self.header, *self.rows, strict=True)
        turned = Table(self.title, header, rows)
        return turned if self._width > max(width, turned._width) else self

    @property
    def _width(self) -> int:
        return sum(max(map(len, column)) + 3 for column in zip(self.header, *self.rows, strict=True))


def label(result: Result) -> str:
    batch, streams = result["batch"], result["streams"]
    parts = [result["precision"], batch > 1 and f"batch {batch}", streams and f"{streams} stream{'s' * (streams > 1)}"]
    return ", ".join(filter(None, parts))


def describe(report: Result) -> list[str]:
    """What was measured, and on what."""
    machine, workload, first = report["machine"], report["workload"], report["results"][0]
    hardware = [
        f"{machine['cpu']}, {machine['cores']} cores",
        machine["board"],
        machine["jetpack"],
        machine["power_mode"],
    ]
    if first["device"] != "cpu":
        hardware.insert(0, machine["gpus"][int(first["device"].removeprefix("cuda:"))])
    (height, width), (frame_width, frame_height) = workload["input_size"], first["frame_size"]
    source, seconds = workload["source"] or "a made-up H.264 clip", workload["seconds"]
    return [
        f"{workload['model']} ({width}x{height}) on {source} ({frame_width}x{frame_height}), {seconds:g} s each",
        f"{first['device']}: {'; '.join(filter(None, hardware))}",
    ]


def tables(report: Result) -> list[Table]:
    results = report["results"]
    found = [_speed(results)]
    if live := [result for result in results if "per_stream" in result]:
        found += [_live(live), *([_streams(live)] if any(len(result["per_stream"]) > 1 for result in live) else [])]
    found.append(_resources(results))
    if report.get("against"):
        found.append(_changes(report["against"]))
    return found


def conclusions(report: Result) -> list[str]:
    fits = report.get("streams_that_fit", {})
    lines = [f"{name}: {count} {'stream fits' if count == 1 else 'streams fit'}." for name, count in fits.items()]
    if any(result["device"] == "cpu" and result["precision"] != "fp32" for result in report["results"]):
        lines.append(
            "On the CPU, FP16 and INT8 only imitate a GPU's arithmetic, so their speed says nothing of a GPU's."
        )
    return lines + [f"{name} was not measured: {why}" for name, why in report["skipped"].items()]


def to_markdown(report: Result) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report["machine"]["versions"].items())
    blocks = ["\n".join(f"- {_escaped(line)}" for line in [*describe(report), versions, *conclusions(report)])]
    for table in tables(report):
        rule = [":--", *["--:"] * (len(table.header) - 1)]
        rows = [map(_escaped, table.header), rule, *(map(_escaped, row) for row in table.rows)]
        blocks += [f"### {table.title}", "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join(blocks) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#$!]", r"\\\g<0>", " ".join(text.splitlines()))


def _number(value: float | None) -> str:
    """About three significant figures."""
    if value is None:
        return "absent"
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def _fraction(value: float | None, sign: str = "") -> str:
    return "absent" if value is None else f"{value:{sign}.3f}"


def _table(title: str, results: Sequence[Result], columns: Mapping[str, Callable[[Result], str]]) -> Table:
    return Table(title, ["", *columns], [[label(each), *(cell(each) for cell in columns.values())] for each in results])


def _figure(*path: str) -> Callable[[Result], str]:
    def cell(value: Any) -> str:
        for key in path:
            value = value[key]
        return _number(value)

    return cell


def _speed(results: Sequence[Result]) -> Table:
    columns = {
        "fps": _figure("fps"),
        "range": lambda result: "-".join(map(_number, result["fps_range"])),
        **{rank: _figure("latency_ms", rank) for rank in ("p50", "p95", "p99")},
        "one call": _figure("call_ms"),
        "engine": _figure("engine_ms"),
        **{stage: _figure("stages_ms", stage) for stage in STAGES if stage in results[0]["stages_ms"]},
        "limit": lambda result: result["bottleneck"] or "camera",
    }
    if any("map50" in result for result in results):
        columns["mAP50"] = lambda result: _fraction(result.get("map50"))
        columns["mAP50-95"] = lambda result: _fraction(result.get("map50_95"))
    return _table("Frames a second; latency from frame to boxes, and stages, in ms", results, columns)


def _live(results: Sequence[Result]) -> Table:
    columns = {
        "slowest stream's fps": lambda result: _number(min(stream["fps"] for stream in result["per_stream"])),
        "camera's fps": lambda result: _number(result["camera_fps"]) if result["camera_fps"] else "its own",
        "dropped": lambda result: str(result["dropped"]),
        **{rank: _figure("capture_latency_ms", rank) for rank in ("p50", "p95", "p99")},
        "keeps up": lambda result: "yes" if result["keeps_up"] else "no",
    }
    return _table("Live: latency from capture to boxes, in ms", results, columns)


def _streams(results: Sequence[Result]) -> Table:
    rows = [
        [
            f"{label(result)}: {stream['name']}",
            _number(stream["fps"]),
            str(stream["dropped"]),
            _number(stream["latency_ms"] and stream["latency_ms"]["p99"]),
        ]
        for result in results
        for stream in result["per_stream"]
    ]
    return Table("Each stream", ["", "fps", "dropped", "p99 ms"], rows)


def _resources(results: Sequence[Result]) -> Table:
    scope = next((f"{result['power_scope']} " for result in results if result["power_scope"]), "")
    names = {
        "CPU cores": "cpu_cores",
        "memory MB": "memory_mb",
        f"{scope}W": "power_w",
        "mJ a frame": "energy_mj_per_frame",
        "°C": "temperature_c",
        "GPU MHz": "gpu_clock_mhz",
        "CPU MHz": "cpu_clock_mhz",
    }
    return _table("Resources", results, {title: _figure(name) for title, name in names.items()})


def _changes(changes: Sequence[Result]) -> Table:
    def change(name: str) -> Callable[[Result], str]:
        return lambda each: f"{each['change'][name]:+.1%} from {_number(each['before'][name])}"

    columns = {"fps": change("fps"), "p50 ms": change("p50_ms"), "p99 ms": change("p99_ms")}
    if any("map50_95" in each["change"] for each in changes):
        columns["mAP50-95"] = lambda each: _fraction(each["change"].get("map50_95"), "+")
    if any(each["regressed"] for each in changes):
        columns["regressed"] = lambda each: "yes" if each["regressed"] else "no"
    return _table("Against the earlier run", changes, columns)
