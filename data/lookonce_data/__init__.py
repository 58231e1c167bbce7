"""Dataset readers, mAP, and scoring a detector on a dataset."""
