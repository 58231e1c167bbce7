"""Dataset readers, mAP, and scoring a detector on a dataset."""

from lookonce_data.classes import ClassMismatchError, match_classes
from lookonce_data.dataset import Dataset
from lookonce_data.discovery import NoLabelsError, open_dataset
from lookonce_data.evaluation import EVAL_SETTINGS, Evaluation, detect_samples, evaluate
from lookonce_data.samples import Problem, Sample
from lookonce_data.scores import ClassScore, Scores, score_detections
from lookonce_data.splits import Split, calibration_splits, evaluation_split, picture_marks, training_splits
from lookonce_data.yolo_names import read_class_names

__all__ = [
    "EVAL_SETTINGS",
    "ClassMismatchError",
    "ClassScore",
    "Dataset",
    "Evaluation",
    "NoLabelsError",
    "Problem",
    "Sample",
    "Scores",
    "Split",
    "calibration_splits",
    "detect_samples",
    "evaluate",
    "evaluation_split",
    "match_classes",
    "open_dataset",
    "picture_marks",
    "read_class_names",
    "score_detections",
    "training_splits",
]
