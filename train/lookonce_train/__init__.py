"""Networks, losses, augmentation and the training loop."""

import os
from importlib.util import find_spec

from lookonce.errors import LookonceError

if _missing := [name for name in ("torch", "timm", "safetensors", "tensorboard", "matplotlib") if not find_spec(name)]:
    raise LookonceError(
        f"Training and checkpoints need {', '.join(_missing)}. In lookonce's folder, run `pip install '.[train]'`."
    )

# OpenMP reads this as torch loads. Its threads would otherwise spin for milliseconds at every layer, waiting for one
# that another program has pushed off its core: on a busy machine, steps then take ten times as long.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

from lookonce_train.checkpoint import load_network
from lookonce_train.detection import train
from lookonce_train.loop import TrainResult
from lookonce_train.models.build import build_model
from lookonce_train.pretraining import pretrain
from lookonce_train.settings import TrainSettings

__all__ = ["TrainResult", "TrainSettings", "build_model", "load_network", "pretrain", "train"]
