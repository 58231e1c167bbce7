import csv
import json
import shutil
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lookonce import Detector, LookonceError
from lookonce_data import EVAL_SETTINGS, evaluate, open_dataset
from lookonce_export.export import export
from lookonce_train import build_model, detection, keeper, load_network, pretrain, schedule, train
from lookonce_train.checkpoint import read_checkpoint
from lookonce_train.models.architecture import PRESETS
from lookonce_train.optimiser import Optimiser
from lookonce_train.recipes import PAPER, QUICK
from lookonce_train.settings import TrainSettings
from lookonce_train.transfer import carry_over, read_start
from lookonce_train.validation import validate
from tests.train.blocks import COLOURS, draw_blocks

SMALL = {"pretrained": False, "size": 64, "backbone": "test_resnet", "val_split": "none"}


def log_of(run):
    with (run / "log.csv").open() as file:
        return list(csv.DictReader(file))


def weights_of(run):
    return read_checkpoint(run).part("weights")


def test_it_learns_and_leaves_its_logs(learnt):
    assert learnt.accuracy["map50"] > 0.8
    rows = log_of(learnt.path)
    assert [float(row["epoch"]) for row in rows] == list(range(1, 51))
    assert max(float(row["map50_95"] or 0) for row in rows) == pytest.approx(learnt.accuracy["map50_95"])
    events = EventAccumulator(str(learnt.path / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx([float(row["loss"]) for row in rows])
    assert all(cv2.imread(str(learnt.path / name)).std() > 10 for name in ("curves.png", "predictions.jpg"))


def test_trainings_map_is_the_exported_models(learnt, blocks, tmp_path):
    bundle = export(learnt.path, tmp_path / "bundle")
    with Detector(bundle.path, device="cpu", **EVAL_SETTINGS) as detector:
        scored = evaluate(detector, open_dataset(blocks), "val")
    assert {"map50": scored.map50, "map50_95": scored.map50_95} == pytest.approx(learnt.accuracy, abs=0.002)


def test_yolov1_tiny_overfits_a_few_pictures_with_the_papers_recipe(tmp_path):
    data = draw_blocks(tmp_path / "data", train=3, val=0)
    settings = {"model": "yolov1-tiny", "size": 128, "grid": 3, "augment": False, "val_split": "none", "epochs": 100}
    run = train(data, tmp_path / "run", **settings).path
    assert validate(load_network(run), open_dataset(data).split("train"))["map50"] > 0.95
    assert {f"loss_{term}" for term in ("xy", "wh", "object", "no_object", "class")} < log_of(run)[0].keys()


def test_a_seed_repeats_a_run(blocks, tmp_path):
    first, again, other = (
        weights_of(train(blocks, tmp_path / str(index), epochs=2, seed=seed, **SMALL).path)
        for index, seed in enumerate((1, 1, 2))
    )
    torch.testing.assert_close(first, again, atol=0, rtol=0)
    assert not torch.equal(first["levels.0.box.weight"], other["levels.0.box.weight"])


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_mixed_precision_trains_and_keeps_float32_weights(blocks, tmp_path, monkeypatch, half):
    monkeypatch.setattr("lookonce_train.machine._half", lambda device: half)  # this CPU may only emulate it
    run = train(blocks, tmp_path / "run", epochs=1, batch=16, **SMALL).path
    assert weights_of(run)["levels.0.box.weight"].dtype == torch.float32
    assert bool(read_checkpoint(run / "last.safetensors").notes["scaler"]) == (half == torch.float16)


def test_a_timed_schedule_ends_on_time_when_the_machine_slows_down(monkeypatch):
    now = [5.0]  # setting up took this long
    monkeypatch.setattr(schedule.time, "monotonic", lambda: now[0])
    timed = schedule.Schedule(None, seconds=100, started=0)
    timed.begin(0, 0)
    fractions = [0.0]
    while fractions[-1] < 1:
        slow = now[0] > 50
        now[0] += 1 if slow else 0.25
        fractions.append(timed.advance(len(fractions), reserved_s=8 if slow else 2))
    assert 92 <= now[0] <= 93
    assert 0 < np.diff(fractions).min() <= np.diff(fractions).max() < 0.02


@pytest.mark.parametrize(("length", "pictures"), [({"minutes": 0.02}, 8), ({"epochs": 2}, 20)])
def test_only_a_timed_run_cuts_validation_short(tmp_path, monkeypatch, length, pictures):
    monkeypatch.setattr(keeper, "_FEWEST_PICTURES", 8)
    monkeypatch.setattr(keeper, "_LONGEST_VALIDATION", 0)
    data = draw_blocks(tmp_path / "data", train=4, val=20)
    for labels in sorted(data.glob("labels/val/*"))[1:]:
        labels.write_text("")
    seen = []

    def watched(network, samples):
        seen.append(list(samples))
        return validate(network, seen[-1])

    monkeypatch.setattr(detection, "validate", watched)
    run = train(data, tmp_path / "run", **SMALL | {"val_split": "val"}, **length).path
    assert all(samples == seen[0] for samples in seen)
    assert len(set(seen[0])) == read_checkpoint(run).notes["accuracy"]["images"] == pictures

    seen.clear()
    train(data, run, resume=True, epochs=len(log_of(run)) + 1)
    assert {len(samples) for samples in seen} == {20}


@pytest.mark.parametrize("model", ["small", "yolov1"])
def test_nanos_backbone_starts_another_model(blocks, tmp_path, model):
    brief = {"size": 64, "epochs": 1, "val_split": "none"}
    first = train(blocks, tmp_path / "first", pretrained=False, **brief).path
    second = train(
        blocks, tmp_path / "second", init=first, model=model, backbone=PRESETS["nano"].backbone, **brief
    ).path
    trunks = [{name for name in weights_of(run) if name.startswith("trunk.")} for run in (first, second)]
    assert trunks[0] == trunks[1]


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_good_weights(blocks, tmp_path):
    with pytest.raises(LookonceError, match=r"not finite.*last good weights"):
        train(blocks, tmp_path / "run", epochs=20, lr=1e30, **SMALL)
    with torch.no_grad():
        assert load_network(tmp_path / "run")(torch.rand(1, 3, 64, 64)).isfinite().all()


@pytest.mark.parametrize("lr", [100, 1e4])
def test_a_model_whose_output_is_not_finite_is_never_kept(blocks, tmp_path, lr):
    with suppress(LookonceError):
        train(blocks, tmp_path / "run", epochs=3, lr=lr, size=64, pretrained=False, val_split="none")
    for kept in tmp_path.glob("run/*.safetensors"):
        assert load_network(kept)(torch.rand(1, 3, 64, 64)).isfinite().all()


@pytest.mark.parametrize("recipe", [PAPER, QUICK], ids=["sgd", "adamw and muon"])
def test_a_gradient_that_is_not_finite_moves_no_weight_then_or_later(recipe):
    network = build_model("nano", 2, backbone="test_resnet").to(memory_format=torch.channels_last)
    optimiser, scaler = Optimiser(network, replace(recipe, weight_decay=0), False), torch.amp.GradScaler("cpu")
    before = [weights.clone() for weights in network.parameters()]
    for fault, skipped in (float("inf"), 1), (float("nan"), 2), (0.0, 0):
        scaler.scale(sum(weights.sum() * 0 for weights in network.parameters())).backward()
        network.box_weights()[0].grad.fill_(fault)
        optimiser.step(1, scaler)
        assert optimiser.skipped == skipped
    torch.testing.assert_close(list(network.parameters()), before, rtol=0, atol=0)
    assert scaler.get_scale() == 2**14


def test_a_small_dataset_gets_as_many_steps_on_a_gpu():
    assert [QUICK.batch_for(pictures, on_gpu=True) for pictures in (1, 5, 205, 512, 100_000)] == [2, 5, 8, 16, 32]
    assert (QUICK.batch_for(100_000, on_gpu=False), PAPER.batch_for(205, on_gpu=True)) == (8, 64)


def test_init_carries_classes_over_by_name(learnt, tmp_path):
    data = draw_blocks(tmp_path / "data", names=("blue", "red"), train=4, val=2)
    tuned = load_network(train(data, tmp_path / "run", init=learnt.path, epochs=1, lr=1e-9).path)
    source = load_network(learnt.path)
    assert (tuned.spec.class_names, tuned.spec.input) == (("blue", "red"), source.spec.input)
    torch.testing.assert_close(tuned.box_weights(), source.box_weights())
    for ours, theirs in zip(tuned.class_weights(), source.class_weights(), strict=True):
        torch.testing.assert_close(ours[1], theirs[0])
        assert not any(torch.allclose(ours[0], row) for row in theirs)


def test_a_backbone_that_cannot_be_downloaded_names_the_offline_options(blocks, tmp_path, monkeypatch):
    def unreachable(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", unreachable)
    with pytest.raises(LookonceError, match=r"--backbone-weights.*--no-pretrained"):
        train(blocks, tmp_path / "run", epochs=1)
    assert not (tmp_path / "run").exists()


def test_backbone_weights_come_from_a_file_and_the_first_stay_frozen(blocks, tmp_path):
    given = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(given, tmp_path / "backbone.safetensors")
    result = train(blocks, tmp_path / "run", epochs=1, backbone_weights=tmp_path / "backbone.safetensors", **SMALL)
    trained = load_network(result.path).trunk.body.state_dict()
    assert torch.equal(trained["conv1.0.weight"], given["conv1.0.weight"])
    assert torch.equal(trained["bn1.running_mean"], given["bn1.running_mean"])
    assert not torch.equal(trained["layer4.0.bn2.weight"], given["layer4.0.bn2.weight"])


def test_a_run_is_replaced_only_when_asked_and_other_folders_never(learnt, blocks, tmp_path):
    run = shutil.copytree(learnt.path, tmp_path / "run")
    with pytest.raises(LookonceError, match=r"--resume.*--overwrite"):
        train(blocks, run, epochs=1, **SMALL)
    with pytest.raises(LookonceError, match="does not exist"):
        train(tmp_path / "missing", run, overwrite=True)
    with pytest.raises(LookonceError, match="would delete"):
        train(blocks, run, overwrite=True, init=run / "model.safetensors")
    assert log_of(run) == log_of(learnt.path)
    with pytest.raises(LookonceError, match="not ours"):
        train(blocks, blocks, overwrite=True)
    assert len(log_of(train(blocks, run, overwrite=True, epochs=1, **SMALL).path)) == 1


def test_resume_keeps_to_the_runs_own_settings_and_data(learnt, blocks, tmp_path):
    run = shutil.copytree(learnt.path, tmp_path / "run")
    with pytest.raises(LookonceError, match="began with size"):
        train(blocks, run, resume=True, size=128)
    with pytest.raises(LookonceError, match="other pictures, labels or classes"):
        train(draw_blocks(tmp_path / "other", train=2, val=1, seed=1), run, resume=True)
    relabelled = shutil.copytree(blocks, tmp_path / "relabelled")
    labels = next(path for path in sorted(relabelled.rglob("*.txt")) if "train" in path.parts[-3:] and path.read_text())
    text = labels.read_text()
    labels.write_text(("1" if text[0] == "0" else "0") + text[1:])
    with pytest.raises(LookonceError, match="other pictures, labels or classes"):
        train(relabelled, run, resume=True)
    with pytest.raises(LookonceError, match="no run to resume"):
        train(blocks, tmp_path / "none", resume=True)
    assert train(blocks, run, resume=True).accuracy == learnt.accuracy
    assert train(blocks, run, resume=True, epochs=51).epochs == len(log_of(run)) == 51


def test_a_format_1_run_resumes_and_fine_tunes_whole(blocks, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "nano", replace(PRESETS["nano"], lean=False))
    run = train(blocks, tmp_path / "run", epochs=1, **SMALL).path
    monkeypatch.undo()
    with safetensors.safe_open(run / "last.safetensors", "pt") as file:
        header, tensors = json.loads(file.metadata()["lookonce"]) | {"format_version": 1}, file.get_tensors()
    del header["identity"]["architecture"]["lean"], header["notes"]["share"]
    (run / "last.safetensors").write_bytes(safetensors.torch.save(tensors, {"lookonce": json.dumps(header)}))
    stored = json.loads((run / "lookonce-run.json").read_text())["settings"] | {"device": "auto", "amp": True}
    (run / "lookonce-run.json").write_text(json.dumps({"format_version": 1, "settings": stored}))
    assert train(blocks, run, resume=True, epochs=2).epochs == len(log_of(run)) == 2
    assert not load_network(run).architecture.lean
    tuned = train(blocks, tmp_path / "tuned", init=run, model="nano", epochs=1, **SMALL).path
    assert weights_of(tuned).keys() == weights_of(run).keys()


def test_resume_keeps_its_device_and_precision_unless_told_others():
    stored = TrainSettings(device="cuda:1", amp=False)
    assert TrainSettings().resuming(stored) == stored
    assert TrainSettings(device="auto", amp=True).resuming(stored) == TrainSettings(device="auto", amp=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 1, "minutes": 1}, "Give one"),
        ({"epochs": 0}, "epochs is 0"),
        ({"minutes": float("nan")}, "above 0"),
        ({"device": "gpu"}, "expected auto"),
        ({"train_split": "nope"}, "no split 'nope'"),
        ({"init": "nowhere"}, "does not exist"),
    ],
)
def test_bad_settings_leave_nothing_behind(blocks, tmp_path, settings, message):
    with pytest.raises(LookonceError, match=message):
        train(blocks, tmp_path / "run", **settings)
    assert not any(tmp_path.iterdir())


def test_a_checkpoint_that_cannot_be_used_says_why(learnt, tmp_path):
    path = tmp_path / "model.safetensors"
    with safetensors.safe_open(learnt.checkpoint, "pt") as file:
        header = json.loads(file.metadata()["lookonce"])
    for metadata, message in [
        ({"lookonce": json.dumps({"format_version": 99})}, "Upgrade lookonce"),
        ({"lookonce": json.dumps(header)}, "corrupt: .*Missing key"),
        ({"lookonce": "{"}, "corrupt"),
        (None, "not written by lookonce"),
    ]:
        safetensors.torch.save_file({"weights/a": torch.zeros(1)}, path, metadata)
        with pytest.raises(LookonceError, match=message):
            load_network(path)
    path.write_bytes(learnt.checkpoint.read_bytes()[:-10])
    with pytest.raises(LookonceError, match="damaged"):
        load_network(tmp_path)


def test_a_pretrained_trunk_classifies_and_is_carried_to_448(tmp_path):
    for name, colour in COLOURS.items():
        (tmp_path / "colours" / name).mkdir(parents=True)
        for index in range(3):
            cv2.imwrite(str(tmp_path / "colours" / name / f"{index}.png"), np.full((70, 90, 3), colour, np.uint8))
    result = pretrain(tmp_path / "colours", tmp_path / "run", model="yolov1-fast", size=64, epochs=4)
    assert result.accuracy["top1"] == 1

    network = build_model("yolov1-fast", 2)
    carry_over(read_start(result.path), network)
    assert torch.equal(network.trunk[6].conv.weight, weights_of(result.path)["trunk.6.conv.weight"])
    with pytest.raises(LookonceError, match="classifier, not a detector"):
        load_network(result.path)
    with pytest.raises(LookonceError, match="one for each class"):
        pretrain(tmp_path / "colours" / "red", tmp_path / "other")
