"""Latency, fps and power."""
