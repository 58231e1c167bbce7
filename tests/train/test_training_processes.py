"""`lookonce train` in processes of its own: killed, and under torchrun."""

import subprocess
import sys
import time

import torch

from lookonce_train import train
from lookonce_train.checkpoint import read_checkpoint

OPTIONS = ["--no-pretrained", "--size", "64", "--backbone", "test_resnet", "--device", "cpu"]
SETTINGS = {"pretrained": False, "size": 64, "backbone": "test_resnet", "device": "cpu"}
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


def test_after_kill_9_a_resumed_run_ends_as_if_never_stopped(blocks, tmp_path):
    run = tmp_path / "run"
    command = [sys.executable, "-m", "lookonce_cli", "train", blocks, "--out", run, "--epochs", "12", *OPTIONS]
    with subprocess.Popen(command) as process:
        while not (run / "last.safetensors").exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert 0 < read_checkpoint(run / "last.safetensors").notes["position"]["fraction"] < 1

    train(blocks, run, resume=True)
    whole = train(blocks, tmp_path / "whole", epochs=12, **SETTINGS).path

    resumed, unbroken = (read_checkpoint(each / "last.safetensors") for each in (run, whole))
    torch.testing.assert_close(resumed.tensors, unbroken.tensors, atol=0, rtol=0)
    steps = [line.split(",")[1] for line in (run / "log.csv").read_text().splitlines()[1:]]
    assert steps == [str(2 * epoch) for epoch in range(1, 13)]


def test_two_processes_under_torchrun_train_one_model_against_the_clock(blocks, tmp_path):
    # The second process has to agree on when to stop, and to end with the first one's weights.
    (script := tmp_path / "both.py").write_text(
        "import os, sys, lookonce_train.loop as loop, lookonce_cli.main, torch\n"
        "states, State = [], loop.State\n"
        "loop.State = lambda *parts: states.append(State(*parts)) or states[0]\n"
        "try:\n"
        "    lookonce_cli.main.main()\n"
        "finally:\n"
        "    mine = states[0].at.step, dict(states[0].network.named_parameters())\n"
        "    torch.save(mine, f'{sys.argv[0]}.{os.environ[\"RANK\"]}')\n"
    )
    arguments = ["train", blocks, "--out", tmp_path / "run", "--minutes", "0.06", "--batch", "4", *OPTIONS]
    done = subprocess.run([*TORCHRUN, script, *arguments], capture_output=True, text=True, timeout=300)

    assert done.returncode == 0, done.stderr
    assert done.stderr.count("2 processes") == done.stdout.count("model.safetensors") == 1
    first, second = (torch.load(f"{script}.{rank}") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    position = read_checkpoint(tmp_path / "run" / "last.safetensors").notes["position"]
    assert (position["step"], position["fraction"]) == (first[0], 1)
    assert position["rows"][-1]["epoch"] == position["step"] / 2  # 16 pictures, 4 in each of 2 processes


def test_a_model_that_stops_working_stops_every_process(blocks, tmp_path):
    (script := tmp_path / "both.py").write_text(
        "import lookonce, lookonce_train.keeper\n"
        "lookonce_train.keeper.Keeper._average_works = lambda _: False\n"
        "try:\n"
        f"    lookonce_train.train({str(blocks)!r}, {str(tmp_path / 'run')!r}, epochs=50, **{SETTINGS})\n"
        "except lookonce.LookonceError as error:\n"
        "    print(error)\n"
    )
    done = subprocess.run([*TORCHRUN, script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("output is not finite") == 2
