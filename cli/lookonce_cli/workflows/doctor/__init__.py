"""What `lookonce doctor` does: check each thing that lookonce depends on, and say how to mend what fails."""

from lookonce_benchmarks.driver import find_driver
from lookonce_benchmarks.jetson import find_jetson
from lookonce_cli.workflows.doctor import gpu, system
from lookonce_cli.workflows.doctor.check import Check

__all__ = ["Check", "diagnose"]


def diagnose() -> list[Check]:
    """Check this machine. It needs only the base install, changes nothing, and opens no camera."""
    jetson, driver = find_jetson(), find_driver()
    return [
        *(system.check_jetson(jetson) if jetson else ()),
        system.check_opencv(jetson),
        system.check_onnxruntime(has_gpu=bool(driver and driver.gpus)),
        *gpu.check_gpu(driver, jetson),
        system.check_gstreamer(jetson),
        system.check_cameras(jetson),
    ]
