import numpy as np
import pytest

from benchmarks.rig import Rig
from benchmarks.scenes import COCO_NANO, YOLOV1, scene, spec_of
from lookonce.cuda.compiler import BlockSizes
from lookonce.frames import Frame
from lookonce.postprocess import postprocess
from lookonce.preprocess import place
from lookonce.selection import Selection
from lookonce.spec import OutputSpec
from tests.bundles import assert_same_boxes
from tests.postprocess_contract import PostprocessContract

SPECS = {
    "v8": spec_of(OutputSpec("columns", 1001), 91),
    "v8-one-class": spec_of(OutputSpec("columns", 333), 1),
    "v8-1000-classes": spec_of(OutputSpec("columns", 70), 1000),
    "v5": spec_of(OutputSpec("rows", 1575, objectness=True), 7),
    "yolox": spec_of(OutputSpec("rows", 20 * 28 + 140 + 35, "stride_exp", True, (8, 16, 32)), 80, (160, 224)),
    "deepstream": spec_of(OutputSpec("labelled", 2100, "xyxy"), 12),
    "end-to-end": spec_of(OutputSpec("labelled", 300, "xyxy", nms=False), 80),
    "v1": YOLOV1,
    "v1-three-boxes": spec_of(OutputSpec("cells", 75, "cell_sqrt", True, grid=5), 3, (200, 300)),
}


def blank(height, width):
    return Frame(np.zeros((height, width), np.uint8), "gray")


def check(rig, outputs, frames, **settings):
    selection = Selection.of(rig.spec, **settings)
    found = rig.postprocess(outputs, frames, selection)
    for boxes, output, frame in zip(found, outputs, frames, strict=False):
        expected = postprocess(rig.spec, output, place(rig.spec.input, frame.height, frame.width), selection)
        # Only the exponential may differ from NumPy's, in its last bit.
        assert_same_boxes(boxes, expected, pixels=1e-3 if rig.spec.output.box == "stride_exp" else 0, score=0)
    return found


@pytest.fixture
def post(gpu):
    def run(spec, output, frame=(640, 640), **settings):
        return Rig(spec).postprocess(output, [blank(*frame)], Selection.of(spec, **settings))[0]

    return run


class TestKernels(PostprocessContract):
    pass


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", SPECS)
def test_every_layout_matches_the_reference_in_a_batch(gpu, name, dtype):
    spec = SPECS[name]
    outputs = np.stack([scene(spec, kind) for kind in ("sparse", "crowded", "overflowing")]).astype(dtype)
    frames = [blank(1080, 1920), blank(333, 77), blank(640, 640)]
    rig = Rig(spec, 3, dtype)
    assert len(check(rig, outputs, frames)[2]) > 0
    check(rig, outputs, frames[:2], score=0.001, iou=0.65, multi_label=True)
    check(rig, outputs, frames, multi_label=True, class_scores={0: 0.5}, agnostic=True, max_detections=20)


@pytest.mark.parametrize("kind", ["sparse", "crowded", "overflowing"])
def test_full_size_output_gives_the_same_boxes_every_time(gpu, kind):
    rig, outputs = Rig(COCO_NANO), scene(COCO_NANO, kind)[None]
    for _ in range(2):
        assert len(check(rig, outputs, [blank(1080, 1920)], score=0.001, multi_label=True)[0]) == 300


def test_other_block_sizes_give_the_same_boxes(gpu):
    spec = SPECS["v8"]
    rig = Rig(spec, blocks=BlockSizes(decode=128, nms=256))
    assert len(check(rig, scene(spec, "crowded")[None], [blank(480, 640)], score=0.001, multi_label=True)[0]) == 300
