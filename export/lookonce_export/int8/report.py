"""What calibration found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lookonce.bundle import Bundle
from lookonce_data import Scores
from lookonce_export.int8.judge import FEWEST_DETECTIONS, FEWEST_PICTURES, FEWEST_STRETCHES, Evidence, Loss
from lookonce_export.int8.scales import Method
from lookonce_export.int8.search import USEFUL_SHARE, Point, Sensitivity

MEASURE_NAMES = {"map50_95": "mAP50-95 against labels", "agreement": "agreement with the float model"}


@dataclass(frozen=True)
class Report:
    """Losses and budgets are in points of mAP50-95; shares and mAP itself are fractions."""

    bundle: Bundle  # as it now is on disk
    within_budget: bool | None  # None: the pictures cannot tell. False: the bundle was left as it was.
    max_drop: float
    method: Method
    scale_pictures: int
    chosen: Point
    float_layers: tuple[str, ...]
    graphs_judged: int  # more than one means that the held-out pictures had a say in the choice
    sensitivities: Sequence[Sensitivity]
    curve: Sequence[Point]
    evidence: Evidence | None  # None if no picture could be held out
    page: Path | None = None  # the HTML report

    @property
    def int8_mac_share(self) -> float:
        return self.chosen.int8_mac_share

    @property
    def loss(self) -> Loss | None:
        return self.evidence.headline if self.evidence else None

    @property
    def worst_class(self) -> tuple[str, float] | None:
        return max(self.evidence.by_class.items(), key=lambda item: item[1], default=None) if self.evidence else None

    @property
    def worst_source(self) -> tuple[str, float] | None:
        drops = {name: drop for name, (_, drop) in self.evidence.by_source.items()} if self.evidence else {}
        return max(drops.items(), key=lambda item: item[1], default=None)

    @property
    def verdict(self) -> str:
        """The result in a sentence or two, with what to do about it."""
        budget, loss = f"the budget of {self.max_drop:g} point{'' if self.max_drop == 1 else 's'}", self.loss
        if self.within_budget:
            return f"The INT8 graph is within {budget}."
        if self.within_budget is False:
            return (
                f"No graph with at least {USEFUL_SHARE:.0%} of its multiply-adds in INT8 meets {budget}, so the "
                "bundle is as it was. Use FP16, or raise --max-drop."
            )
        if loss and loss.enough:
            cause = "The labels show a larger loss and agreement a smaller one, and the interval spans the budget."
        else:
            cause = (
                f"The float model finds {loss.detections if loss else 0} objects in the {loss.pictures if loss else 0} "
                f"held-out pictures. It takes {FEWEST_DETECTIONS}, spread over {FEWEST_PICTURES} pictures and, in a "
                f"video, {FEWEST_STRETCHES} stretches."
            )
        return (
            f"The INT8 graph is written, but these pictures cannot tell whether it is within {budget}. {cause} "
            "Until it is calibrated on more, `--precision auto` will not use it."
        )

    def summary(self) -> dict[str, Any]:
        """What the bundle keeps. It names no file of the user's."""
        loss = self.loss
        return {
            "within_budget": self.within_budget,
            "max_drop": self.max_drop,
            "int8_mac_share": self.int8_mac_share,
            "float_layers": list(self.float_layers),
            "method": self.method,
            "measure": loss and loss.measure,
            "drop": loss and loss.drop,
            "interval": loss and list(loss.interval),
            "scale_pictures": self.scale_pictures,
            "held_out_pictures": len(self.evidence.pictures) if self.evidence else 0,
            "graphs_judged": self.graphs_judged,
        }

    def to_json(self) -> dict[str, Any]:
        evidence = self.evidence
        before, after = evidence.scores if evidence and evidence.scores else (None, None)
        return {
            **self.summary(),
            "verdict": self.verdict,
            "fp32": before and map_figures(before),
            "int8": after and map_figures(after),
            "agreement": evidence and asdict(evidence.agreement),
            "worst_class": _named(self.worst_class),
            "worst_source": _named(self.worst_source),
            "sources": [
                {"name": name, "measure": measure, "drop": drop}
                for name, (measure, drop) in (evidence.by_source.items() if evidence else ())
            ],
            "sensitivity": [asdict(unit) for unit in sorted(self.sensitivities, key=lambda unit: -unit.drop)],
            "curve": [{"int8_mac_share": point.int8_mac_share, "drop": point.drop} for point in self.curve],
            "report": self.page and str(self.page),
        }

    def facts(self) -> list[tuple[str, str]]:
        """The main figures, each with its name, for people to read."""
        rows = [
            ("Multiply-adds in INT8", f"{self.int8_mac_share:.1%}"),
            ("Layers in float", f"{len(self.float_layers)} of {len(self.float_layers) + len(self.chosen.int8_layers)}"),
            ("Pictures that set the scales", str(self.scale_pictures)),
        ]
        if not (evidence := self.evidence):
            return rows
        rows.append(("Pictures held out", str(len(evidence.pictures))))
        if evidence.scores:
            before, after = evidence.scores
            rows.append(("mAP50-95, FP32 to INT8", f"{100 * before.map50_95:.1f} to {100 * after.map50_95:.1f}"))
            rows.append(("mAP50, FP32 to INT8", f"{100 * before.map50:.1f} to {100 * after.map50:.1f}"))
        for loss, where in (evidence.labelled, ""), (evidence.agreement, ""), (evidence.unlabelled, ", unlabelled"):
            if loss:
                figure = f"{loss.drop:.2f} (95%: {loss.interval[0]:.2f} to {loss.interval[1]:.2f})"
                rows.append((f"Loss in {MEASURE_NAMES[loss.measure]}{where}", figure))
        if worst := self.worst_class:
            rows.append(("Worst class", f"{worst[0]}: {worst[1]:.2f}"))
        if worst := self.worst_source:
            measure, drop = evidence.by_source[worst[0]]
            rows.append(("Worst source", f"{worst[0]}: {drop:.2f} in {MEASURE_NAMES[measure]}"))
        return rows


def map_figures(scores: Scores) -> dict[str, float]:
    return {"map50": scores.map50, "map50_95": scores.map50_95}


def _named(worst: tuple[str, float] | None) -> dict[str, Any] | None:
    return {"name": worst[0], "drop": worst[1]} if worst else None
