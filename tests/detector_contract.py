"""What a Detector must do on any device. Each user supplies `bundle` and `device` fixtures."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lookonce import Detector, Frame, LookonceError
from tests.bundles import assert_same_boxes, colour_frame

FRAMES = [colour_frame(seed, *size) for seed, size in enumerate([(120, 160), (720, 1280), (333, 111)] * 3)]


class DetectorContract:
    @pytest.fixture
    def detector(self, bundle, device):
        with Detector(bundle, device) as opened:
            yield opened

    @pytest.fixture
    def expected(self, bundle):
        with Detector(bundle, "cpu") as reference:
            found = [reference(frame) for frame in FRAMES]
        assert all(len(boxes) for boxes in found)
        return found

    def check_all(self, found, expected):
        for boxes, wanted in zip(found, expected, strict=True):
            assert_same_boxes(boxes, wanted)

    def test_finds_a_patch_where_it_is(self, detector):
        frame = np.zeros((320, 640, 3), np.uint8)
        frame[80:160, 240:320, 2] = 255
        found = detector(frame)
        assert found.xyxy.tolist() == [[220, 60, 340, 180]]
        assert [detector.class_names[i] for i in found.class_id] == ["red"]

    def test_results_stay_the_callers_as_sizes_change(self, detector, expected):
        self.check_all([detector(frame) for frame in FRAMES], expected)

    def test_batch_takes_any_number_of_mixed_sizes(self, detector, expected):
        self.check_all(detector.batch(FRAMES), expected)
        self.check_all(detector.batch(FRAMES[:2]), expected[:2])
        assert detector.batch([]) == []

    @pytest.mark.parametrize("pinned", [False, True])
    @pytest.mark.parametrize("method", ["stream", "batch"])
    def test_order_is_kept_while_the_source_reuses_its_buffer(self, detector, expected, pinned, method):
        buffer = detector.frame_buffer(720 * 1280 * 3) if pinned else np.empty(720 * 1280 * 3, np.uint8)

        def camera():
            for frame in FRAMES:
                buffer[...] = 0
                view = buffer[: frame.size].reshape(frame.shape)
                view[...] = frame
                yield view

        self.check_all(list(getattr(detector, method)(camera())), expected)

    def test_streams_and_calls_can_interleave(self, detector, expected):
        forward, backward = detector.stream(FRAMES), detector.stream(FRAMES[::-1])
        for index in range(len(FRAMES)):
            found = next(forward), detector(FRAMES[0]), next(backward)
            self.check_all(found, [expected[index], expected[0], expected[-1 - index]])

    def test_stream_gives_the_good_frames_before_a_bad_one(self, detector, expected):
        stream = detector.stream([*FRAMES[:2], None])
        self.check_all([next(stream), next(stream)], expected[:2])
        with pytest.raises(LookonceError, match="imread gives None"):
            next(stream)

    def test_settings_change_between_frames(self, detector, expected):
        detector.configure(score=0.6)
        assert_same_boxes(detector(FRAMES[0]), expected[0][expected[0].confidence > 0.6])
        with pytest.raises(LookonceError, match="no class 'pink'"):
            detector.configure(classes=["pink"])
        with pytest.raises(LookonceError, match="'conf'; expected one of score"):
            detector.configure(conf=0.5)
        detector.configure(score=None, classes=np.int64(0))
        assert_same_boxes(detector(FRAMES[0]), expected[0][expected[0].class_id == 0])

    def test_threads_share_detectors(self, bundle, device, expected):
        with ThreadPoolExecutor(4) as pool:
            pair = list(pool.map(lambda _: Detector(bundle, device), range(2)))
            self.check_all(list(pool.map(lambda i: pair[i % 2](FRAMES[i]), range(len(FRAMES)))), expected)
            list(pool.map(Detector.close, pair))

    def test_a_non_contiguous_frame(self, detector, expected):
        assert_same_boxes(detector(np.asfortranarray(FRAMES[1])), expected[1])
        assert_same_boxes(detector(FRAMES[1][..., ::-1].copy()[..., ::-1]), expected[1])

    def test_other_pixel_formats(self, detector, expected):
        assert_same_boxes(detector(Frame(np.dstack([FRAMES[0], FRAMES[0][..., 0]]), "bgrx")), expected[0])

    @pytest.mark.parametrize(
        ("frame", "message"),
        [
            (np.zeros((8, 8, 3), np.float32), "float32; expected uint8"),
            (np.zeros((3, 8, 8), np.uint8), r"shape \(3, 8, 8\)"),
            (np.zeros((8, 8), np.uint8), "Frame"),
            (np.zeros((0, 8, 3), np.uint8), "shape"),
            ("photo.jpg", "is a str"),
        ],
    )
    def test_a_wrong_frame_is_a_clear_error_and_harms_nothing(self, detector, expected, frame, message):
        with pytest.raises(ValueError, match=message):
            detector(frame)
        assert_same_boxes(detector(FRAMES[0]), expected[0])

    def test_profile_names_the_stages(self, detector, expected):
        assert {"preprocess", "network", "nms"} <= set(detector.profile(FRAMES[0]))
        assert_same_boxes(detector(FRAMES[1]), expected[1])

    def test_closing(self, detector, expected):
        with pytest.raises(LookonceError, match="side of the buffer"):
            detector.frame_buffer(0, 4)
        buffer, stream = detector.frame_buffer((4, 4, 3)), detector.stream(FRAMES)
        next(stream)
        detector.close()
        detector.close()
        buffer[...] = 1
        assert_same_boxes(next(stream), expected[1])
        with pytest.raises(LookonceError, match="closed"):
            detector(FRAMES[0])
