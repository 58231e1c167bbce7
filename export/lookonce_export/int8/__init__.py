"""INT8 calibration inside an accuracy budget. It needs no GPU and no torch."""

from lookonce_export.int8.calibration import calibrate
from lookonce_export.int8.placement import with_fp32_scales
from lookonce_export.int8.report import Report

__all__ = ["Report", "calibrate", "with_fp32_scales"]
