"""`calibrate`: from a bundle and some pictures to the INT8 graph with the most INT8 that the budget allows."""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from lookonce import atomic
from lookonce.bundle import Bundle
from lookonce.errors import InvalidValueError, LookonceError
from lookonce.progress import Progress, silent
from lookonce.spec import require_choice, require_whole
from lookonce_export.int8.fitting import fit_quantiser
from lookonce_export.int8.judge import Evidence, Judge
from lookonce_export.int8.network import Network
from lookonce_export.int8.page import render_page
from lookonce_export.int8.report import Report, map_figures
from lookonce_export.int8.scales import METHODS, Method
from lookonce_export.int8.search import USEFUL_SHARE, Point, Search, choose
from lookonce_export.int8.sources import gather
from lookonce_export.int8.spool import Spool
from lookonce_export.int8.store import Store
from lookonce_export.tidy import tidy

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]

MAX_PICTURES = 5000

_SAME_MAP = 0.002  # PyTorch and ONNX Runtime score the same pictures this closely
_SPLIT = "held out by calibration"


def calibrate(
    bundle: PathLike | Bundle,
    sources: PathLike | Sequence[PathLike],
    max_drop: float = 1.0,
    progress: Progress = silent,
    *,
    method: str = "auto",
    pictures: int = 64,
    held_out: int = 200,
    seed: int = 0,
    overwrite: bool = False,
) -> Report:
    """Give a bundle a mixed INT8 and FP16 graph, unless the report's `within_budget` is False.

    Beside the bundle go BUNDLE-int8.html, the evidence, and BUNDLE-int8.npz, statistics for the next call.

    Args:
        sources: Datasets, folders of pictures, pictures and videos.
        max_drop: The budget, in points of mAP50-95.
        method: How activations get their scales: `auto`, `mse`, `entropy`, `percentile` or `minmax`.
        pictures: The most pictures that set scales, from all sources together.
        held_out: The most pictures to judge on.
        seed: Which pictures are drawn.
        overwrite: Replace an INT8 graph that came with the model. One made here is always replaced.

    Raises:
        LookonceError: If an argument, the bundle or a source cannot be used. The bundle is then unchanged.
    """
    if not 0 <= max_drop <= 100:
        raise InvalidValueError(f"--max-drop is {max_drop}; expected points of mAP50-95, from 0 to 100.")
    require_choice("--method", method, METHODS)
    require_whole("--pictures", pictures, 1, MAX_PICTURES)
    require_whole("--held-out", held_out, 1, MAX_PICTURES)
    require_whole("--seed", seed, 0, 2**63)
    paths = [Path(sources)] if isinstance(sources, str | os.PathLike) else [Path(source) for source in sources]
    if not paths:
        raise InvalidValueError("There is nothing to calibrate on; expected datasets, folders of pictures or videos.")
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
    if bundle.calibration.get("source") == "model" and not overwrite:
        raise LookonceError(
            f"{bundle.path} has an INT8 graph that came with its model. Pass --overwrite to replace it."
        )
    known_method = next(known for known in METHODS if known == method)
    spec, folder = bundle.spec, bundle.path.resolve()
    network = _open_network(bundle)

    with tempfile.TemporaryFile() as file:
        spool = Spool(spec.input, file)
        setting, judging = gather(paths, spec.class_names, spool, (pictures, held_out), seed, progress)
        log.info("%d pictures set the scales, and %d others are held out to judge on.", len(setting), len(judging))

        key = hashlib.sha256(repr((bundle.graph_checksum("fp32"), spec, sorted(network.keep_fp32), method)).encode())
        key.update(b"".join(picture.digest for picture in setting))
        with _kept(Store(folder.with_name(f"{folder.name}-int8.npz"), key.hexdigest())) as store:
            quantiser = fit_quantiser(network, partial(spool.inputs, setting, progress=progress), known_method, store)
            search = Search(quantiser, spec, spool, setting, store, progress)
            judge = Judge(bundle, spool, judging, store, progress) if judging else None
            report, graph = _decide(bundle, search, judge, float(max_drop), known_method, len(setting))

        if report.within_budget is not False:
            accuracy = _accuracy(bundle, report.evidence)
            report = replace(report, bundle=bundle.with_int8(graph, report.summary(), accuracy))
        if report.within_budget is None and bundle.calibration.get("within_budget"):
            log.warning("This replaced an INT8 graph that had met its budget. Its own command makes it again.")
        # The graph that stays in the bundle keeps its evidence.
        ending = "-failed" if report.within_budget is False and "int8" in bundle.precisions else ""
        page = folder.with_name(f"{folder.name}-int8{ending}.html")
        with _optional(page):
            atomic.write_file(page, render_page(report, spool))
            return replace(report, page=page)
        return report


def _open_network(bundle: Bundle) -> Network:
    model = onnx.load_from_string(bundle.read_graph("fp32"))
    tidy(model)
    network = Network(model, bundle.origin.get("kept_fp32", ()))
    if not network.layers or network.mac_share(network.layers) < USEFUL_SHARE:
        raise LookonceError(
            f"Under {USEFUL_SHARE:.0%} of the multiply-adds in {bundle.path} are in convolutions or fully connected "
            "layers that can be INT8, so it would gain nothing. Use FP16."
        )
    return network


def _decide(
    bundle: Bundle, search: Search, judge: Judge | None, max_drop: float, method: Method, scale_pictures: int
) -> tuple[Report, bytes]:
    """Judge graphs until one does not fail. Where the pictures cannot tell, another try would only fit their noise."""
    for graphs_judged, (point, curve) in enumerate(_candidates(search, max_drop), 1):
        graph = search.quantiser.shipped_graph(point.int8_layers)
        evidence = judge(graph) if judge else None
        report = Report(
            bundle=bundle,
            within_budget=evidence.within(max_drop) if evidence else None,
            max_drop=max_drop,
            method=method,
            scale_pictures=scale_pictures,
            chosen=point,
            float_layers=tuple(name for name in search.quantiser.network.learned if name not in point.int8_layers),
            graphs_judged=graphs_judged,
            sensitivities=search.sensitivities,
            curve=curve,
            evidence=evidence,
        )
        if report.within_budget is not False:
            break
    return report, graph


def _candidates(search: Search, max_drop: float) -> Iterator[tuple[Point, list[Point]]]:
    """The search's choice, a graph with half its loss, and the least INT8 that is useful; each with its curve."""
    curve = search.curve(max_drop)
    first = choose(curve, max_drop)
    yield curve[first], curve
    curve = search.curve()
    later = curve[first + 1 :]
    halved = [point for point in later if point.drop <= curve[first].drop / 2]
    for point in dict.fromkeys(halved[:1] + later[-1:]):
        yield point, curve


def _accuracy(bundle: Bundle, evidence: Evidence | None) -> dict[str, object]:
    """Figures that compare with each other. Training's FP32 figure stays, so INT8's joins it only on its pictures."""
    if not (evidence and evidence.scores and evidence.labelled):
        return {}
    where = {"split": _SPLIT, "images": evidence.labelled.pictures}
    before, after = ({**map_figures(scores), **where} for scores in evidence.scores)
    stored = bundle.accuracy.get("fp32", where)
    if stored.get("split") == _SPLIT:
        return {"fp32": before, "int8": after}
    return {"int8": after} if abs(stored.get("map50_95", -1) - evidence.scores[0].map50_95) < _SAME_MAP else {}


@contextmanager
def _kept(store: Store) -> Iterator[Store]:
    """Saved even after Ctrl-C, so that the next call goes on from the last finished stage."""
    try:
        yield store
    finally:
        with _optional(store.path):
            store.save()


@contextmanager
def _optional(path: Path) -> Iterator[None]:
    """The bundle's parent folder may be read-only, as where the bundle is a container's volume."""
    try:
        yield
    except OSError as error:
        log.warning("%s could not be written: %s.", path, error.strerror)
