"""The emulator runs right code rightly, and notices each kind of mistake."""

from pathlib import Path

import numpy as np
import pytest

from tests.emulator.starting import emulate, needs_emulator

HERE = Path(__file__).parent

pytestmark = needs_emulator

DIAGNOSES = {
    "missing_barrier": "missing barrier: thread",
    "missing_warp_barrier": "missing barrier: thread",
    "skipped_barrier": "is never reached by thread 5",
    "divergent_barrier": "each hold some threads",
    "skipped_shuffle": "deadlock",
    "write_out_of_bounds": "write out of bounds: 4 bytes at offset 512 of an allocation of 512 bytes at pairs.cu:43",
    "read_out_of_bounds": "read out of bounds: 4 bytes at offset -4",
    "shared_out_of_bounds": "out of bounds: 4 bytes at offset 512 of __shared__ tile",
    "local_out_of_bounds": "out of bounds: array index 2",
    "uninitialised_read": "uninitialised read",
    "uninitialised_shared_read": "of __shared__ tile",
    "misaligned_read": "misaligned",
    "division_by_zero": "division by zero",
    "missing_stream_wait": "wrong result",
    "overwrite_while_in_use": "race between streams: a fill writes memory that kernel",
    "host_memory_reused": "wrong result",
    "result_read_too_soon": "wrong result",
    "no_context": "no context is current",
    "use_after_free": "use after free",
    "copy_out_of_bounds": "out of bounds",
    "block_over_launch_bounds": "allows 1 to 128",
    "wrong_arguments": "takes 20 bytes of arguments and was given 24",
    "wrong_architecture": "sm_89 code on an sm_87 GPU",
    "synchronise_in_capture": "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
    "allocate_in_capture": "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
    "unjoined_capture": "CUDA_ERROR_STREAM_CAPTURE_UNJOINED",
    "network_damaged_plan": "The plan is damaged",
    "network_unset_shape": "Not all input shapes are set",
    "network_unset_address": "No address is set for y",
    "network_shape_outside_profile": "outside the profile",
    "network_small_output": "the network: out of bounds",
    "network_unwritten_input": "the network: uninitialised read",
    "network_captured_first_run": "first run at a new shape",
    "network_uncapturable_network": "a network that synchronises",
}


@pytest.fixture(scope="module")
def outcomes():
    return emulate(HERE / "mistakes.py", *DIAGNOSES)


@pytest.fixture(scope="module")
def results():
    return emulate(HERE / "behaviour.py", EMULATOR_INTEGRATED="1", EMULATOR_GPU_NAME="Orin", EMULATOR_CAPABILITY="8.9")


@pytest.mark.parametrize("mistake", DIAGNOSES)
def test_notices_the_mistake_and_passes_its_twin(outcomes, mistake):
    right, broken = outcomes[mistake]
    assert right == "ok"
    assert DIAGNOSES[mistake] in broken


def test_intrinsics_give_what_cuda_documents(results):
    thread = np.arange(96)
    ballots = ((thread % 3 == 0) << thread % 32).reshape(3, 32).sum(axis=1)
    expected = [
        [32] * 96,
        [1] * 96,
        [95 << 40] * 96,
        ballots.repeat(32),
        (thread // 8 * 8 + 3) << 33,
        np.where(thread % 32 >= 2, thread - 2, thread),
        np.where(thread % 16 < 11, thread + 5, thread),
        thread ^ 9,
        [32 - n.bit_length() + 100 * (n & -n).bit_length() + 10000 * n.bit_count() for n in range(96)],
        np.rint(thread + 0.5),
        (2001 + thread).astype(np.float16),
    ]
    np.testing.assert_array_equal(results["intrinsics"], expected)


def test_the_seed_shuffles_blocks_and_threads(results):
    first, again, other = results["orders"]
    assert first == again != other
    assert sorted(first) == list(range(512))
    blocks, lanes = [thread // 64 for thread in first], first[:32]
    assert blocks != sorted(blocks)
    assert lanes != sorted(lanes)


def test_counts_what_happened(results):
    assert {name: count for name, count in results["counters"].items() if count} == {
        "allocations": 1,
        "graph_launches": 3,
        "kernels_run": 3,
        "synchronisations": 2,
        "uploads": 3,
        "bytes_to_device": 3 * 512,
        "downloads": 1,
        "bytes_to_host": 512,
    }


def test_work_runs_as_late_or_as_early_as_it_may(results):
    assert results["done"] == [[False, True], [True, True]]
    assert results["marks"] == [1, 0]


def test_copies_rows(results):
    assert results["columns"] == np.arange(128).reshape(16, 8)[:, 1:3].tolist()


def test_fresh_memory_is_poisoned(results):
    assert results["fresh"] == -1


def test_settings_choose_the_device(results):
    assert results["device"] == ["Orin", [8, 9], 1]
