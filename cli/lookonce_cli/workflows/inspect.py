"""What `lookonce inspect` does with a dataset."""

import os
from pathlib import Path
from typing import Any

from lookonce.progress import Progress, silent
from lookonce_cli.workflows.eval import require_free_file
from lookonce_data import evaluation_split, open_dataset
from lookonce_data.sheet import require_sheet_name, save_contact_sheet
from lookonce_data.summary import summarize


def inspect_dataset(
    data: str | os.PathLike[str],
    *,
    sheet: Path | None = None,
    split: str = "all",
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """A dataset's `summarize()`. Given `sheet`, this also draws the labels of a few pictures of `split` there."""
    if sheet is not None:
        require_sheet_name(sheet)
        require_free_file(sheet, overwrite)
    dataset = open_dataset(data, progress)
    summary = summarize(dataset)
    if sheet is not None:
        sheet.parent.mkdir(parents=True, exist_ok=True)
        save_contact_sheet(evaluation_split(dataset, split).samples, dataset.class_names, sheet)
    return summary
