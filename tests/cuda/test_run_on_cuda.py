"""`lookonce run` on the CUDA path: it builds its engine, and gives the CPU path's boxes."""

import json

import numpy as np
import pytest

from lookonce_cli.workflows.run import Outputs, run
from tests.bundles import colour_bundle
from tests.cameras import write_clip


@pytest.mark.parametrize("batch", [None, 2])
def test_a_video_gives_the_cpus_boxes(tmp_path, batch):
    bundle, clip = colour_bundle(tmp_path / "colours").path, write_clip(tmp_path / "a.mp4", frames=7)

    def boxes_on(device):
        options = {"device": device, "precision": "fp32", "batch": batch, "source_options": {"crop": "16,16,64,64"}}
        run(bundle, clip, Outputs(jsonl=tmp_path / device), **options)
        lines = [json.loads(line) for line in (tmp_path / device).read_text().splitlines()]
        assert [line["frame"] for line in lines] == list(range(7))
        return np.array([box for line in lines for box in sorted(each["xyxy"] for each in line["detections"])])

    expected = boxes_on("cpu")
    assert len(expected) > 7
    np.testing.assert_allclose(boxes_on("cuda"), expected, atol=0.01)
