"""What a bundle holds and how its model is read, for `inspect BUNDLE` and the end of `export`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from lookonce.bundle import Bundle
from lookonce.cuda.engines import Target, list_engines
from lookonce_cli.console import print_table

_NAMES_SHOWN = 100  # --json has them all
_BOXES = {
    "cxcywh": "centre and size in pixels",
    "xyxy": "corners in pixels",
    "stride_exp": "offset and log size in cells",
    "cell_sqrt": "offset in the cell and root of the size",
}


def describe(bundle: Bundle, *, verify: bool = True) -> dict[str, Any]:
    """The facts, ready for JSON.

    Args:
        verify: Whether to read every file against its checksum, and raise `LookonceError` for a damaged one.
    """
    if verify:
        bundle.read_probe()
        for precision in bundle.precisions:
            bundle.read_graph(precision)
    spec, engines = bundle.spec, list_engines(bundle)
    here = Target.here() if engines else None
    return {
        "bundle": str(bundle.path),
        "origin": dict(bundle.origin),
        "input": {**asdict(spec.input), "batch": bundle.fixed_batch},
        "output": {**asdict(spec.output), "shape": spec.output_shape},
        "classes": list(spec.class_names),
        "defaults": {"score": spec.score, "iou": spec.iou, "multi_label": spec.multi_label},
        "precisions": {name: {"bytes": (bundle.path / f"{name}.onnx").stat().st_size} for name in bundle.precisions},
        "accuracy": dict(bundle.accuracy),
        "calibration": dict(bundle.calibration),
        "engines": [
            {
                "file": engine.path(bundle).name,
                "precision": engine.precision,
                "batch": engine.batch,
                **asdict(engine.target),
                "latency_ms": engine.latency_ms,
                "fits": (misfit := engine.misfit(bundle, here)) is None,
                "misfit": misfit,
            }
            for engine in engines
        ],
    }


def show(description: dict[str, Any]) -> None:
    """Print what `describe` found."""
    for label, fact in _facts(description).items():
        printable = "".join(character if character.isprintable() else repr(character)[1:-1] for character in fact)
        print(f"{label:<15}{printable}")
    print()
    rows = [
        (name, f"{graph['bytes'] / 1e6:.1f}", *_accuracy(description["accuracy"].get(name)))
        for name, graph in description["precisions"].items()
    ]
    print_table(("precision", "MB", "mAP50-95", "mAP50", "measured on"), rows)
    print()
    if not description["engines"]:
        print("No engines yet. On the device, `lookonce build` or `lookonce run` makes them.")
        return
    engines = [
        (
            engine["file"],
            engine["tensorrt"],
            "not measured" if engine["latency_ms"] is None else f"{engine['latency_ms']:.2f}",
            "yes" if engine["fits"] else f"no: {engine['misfit']}",
        )
        for engine in description["engines"]
    ]
    print_table(("engine", "built with", "ms", "fits this machine"), engines)


def _facts(description: dict[str, Any]) -> dict[str, str]:
    origin, source, output = description["origin"], description["input"], description["output"]
    names, defaults = description["classes"], description["defaults"]
    model = ", from ".join(str(origin[key]) for key in ("family", "source") if key in origin)
    facts = {
        "Bundle": description["bundle"],
        "Model": model,
        "Licence": str(origin.get("licence", "")),
        "Input": f"{source['height']}x{source['width']} (height x width), batch {source['batch'] or 'of any size'}",
        "Preprocessing": _preprocessing(source),
        "Layout": f"{list(output['shape'])} {output['layout']}: {_BOXES[output['box']]}"
        + (", objectness" if output["objectness"] else "")
        + (", score, class" if output["layout"] == "labelled" else ", class scores"),
        "Selection": f"score above {defaults['score']}, "
        + (f"NMS at IoU {defaults['iou']}" if output["nms"] else "end-to-end, so no NMS"),
        "Classes": f"{len(names)}: {', '.join(names[:_NAMES_SHOWN])}{', ...' * (len(names) > _NAMES_SHOWN)}",
        "Kept in FP32": f"{len(kept)} nodes outside FP16's range" if (kept := origin.get("kept_fp32")) else "",
        "INT8": _calibration(description["calibration"]),
    }
    return {label: fact for label, fact in facts.items() if fact}


def _preprocessing(source: dict[str, Any]) -> str:
    place = "centred" if source["align"] == "center" else "at the top left"
    resize = "stretch" if source["resize"] == "stretch" else f"letterbox {place}, padded with {source['pad_value']}"
    return f"{resize}; {source['channels'].upper()}, 0 to {255 * source['scale']:.4g}"


def _calibration(report: dict[str, Any]) -> str:
    if not report:
        return ""
    if report.get("source") == "model":
        return "the model's own scales; `--precision int8` selects them"
    within = report.get("within_budget")
    verdict = "accuracy not judged" if within is None else f"{'within' if within else 'over'} its accuracy budget"
    share = report.get("int8_mac_share")
    return f"{verdict}; {share:.0%} of multiply-adds" if isinstance(share, float) else verdict


def _accuracy(measured: Any) -> tuple[str, str, str]:
    if not isinstance(measured, dict):
        return "-", "-", "not measured"
    map50_95, map50 = (measured.get(key) for key in ("map50_95", "map50"))
    points = [f"{value * 100:.1f}" if isinstance(value, int | float) else "-" for value in (map50_95, map50)]
    where = [str(measured[key]) for key in ("data", "split") if measured.get(key)]
    where += [f"{measured['images']} pictures"] if "images" in measured else []
    return points[0], points[1], ", ".join(where)
