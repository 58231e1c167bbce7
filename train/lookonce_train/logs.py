"""A run's history as CSV, as TensorBoard events and as a picture of curves."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from torch.utils.tensorboard import SummaryWriter

from lookonce import atomic

Row = dict[str, float]
"""`epoch`, `step`, `seconds`, `lr`, `loss`, each `loss_TERM` and, where the run was validated, its figures."""


class History:
    """Adds to `rows`, which a resumed run has from its checkpoint: what was logged after that is dropped."""

    def __init__(self, folder: Path, rows: list[Row], step: int, figures: Sequence[str]) -> None:
        self.rows = rows
        self._folder, self._figures = folder, figures
        self._events = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1 if step else None)
        self._written = 0
        self.write()

    def add(self, row: Row) -> None:
        self.rows.append(row)
        for name in row.keys() - {"step"}:
            self._events.add_scalar(name, row[name], int(row["step"]))

    def write(self) -> None:
        """Bring the CSV file up to date."""
        if not self.rows:
            return
        columns = list(dict.fromkeys([*self.rows[0], *self._figures]))
        with (self._folder / "log.csv").open("a" if self._written else "w", newline="") as file:
            table = csv.DictWriter(file, columns)
            if not self._written:
                table.writeheader()
            table.writerows({name: f"{value:.8g}" for name, value in row.items()} for row in self.rows[self._written :])
        self._written = len(self.rows)

    def draw(self) -> None:
        """Write curves.png."""
        losses = [name for name in self.rows[0] if name.startswith("loss")]
        panels = {"loss": losses, "validation": self._figures, "learning rate": ["lr"]}
        panels = {title: names for title, names in panels.items() if names}
        figure = Figure(figsize=(4.5 * len(panels), 3.6))
        figure.subplots_adjust(left=0.06, right=0.98, bottom=0.14, wspace=0.25)
        for index, (title, names) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(1, len(panels), index, title=title, xlabel="epoch")
            for name in names:
                rows = [row for row in self.rows if name in row]
                axes.plot([row["epoch"] for row in rows], [row[name] for row in rows], ".-", label=name)
            axes.grid(alpha=0.3)
            axes.legend(loc="lower right" if title == "validation" else "upper right")
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
        atomic.write_file(self._folder / "curves.png", picture.getvalue())

    def close(self) -> None:
        self._events.close()
