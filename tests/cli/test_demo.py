import pytest

from lookonce import LookonceError
from lookonce.hardware import tensorrt_flavour
from lookonce.video import count_frames
from lookonce_cli.workflows.demo import demo


def test_the_demo_learns_its_shapes_and_leaves_a_video(tmp_path):
    out = tmp_path / "demo"
    fp32, fp16, *_ = results = demo(out, minutes=None, epochs=4, size=128)
    assert fp32.map50 > 0.5
    assert fp16.map50 == pytest.approx(fp32.map50, abs=0.01)
    assert all(result.engine_built == bool(tensorrt_flavour()) for result in results)
    assert count_frames(out / "annotated.mp4") == count_frames(out / "shapes.mp4") == 180
    with pytest.raises(LookonceError, match="--overwrite"):
        demo(out)
