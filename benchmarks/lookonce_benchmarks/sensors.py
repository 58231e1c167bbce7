"""Power, temperature and clocks: from sysfs on a Jetson, and from NVML on other GPUs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import pynvml

from lookonce_benchmarks import jetson
from lookonce_benchmarks.driver import find_driver

Sensor = Callable[[], float | None]

_INTERVAL_S = 0.25
# A board's total is one rail where it has one; AGX Orin has none. Other rails lie inside these.
_TOTAL_RAILS = (("VDD_IN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))
_GPU_NAMES = ("gpu", "ga10b")


@dataclass(frozen=True)
class Readings:
    """Over one measurement. An absent sensor is None."""

    power_w: float | None = None  # mean
    power_scope: str | None = None  # `board` or `gpu`: they cannot be compared
    temperature_c: float | None = None  # highest
    gpu_clock_mhz: float | None = None  # mean
    cpu_clock_mhz: float | None = None  # mean of the fastest core's


class Meter:
    """Reads the sensors on a thread of its own, from `start` to `stop`."""

    def __init__(self, sensors: Mapping[str, Sensor], power_scope: str) -> None:
        self._sensors, self._power_scope = sensors, power_scope
        self._samples: dict[str, list[float]] = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample, name="lookonce sensors", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> Readings:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()
        means = {name: fmean(values) for name, values in self._samples.items()}
        return Readings(
            power_w=means.get("power_w"),
            power_scope=self._power_scope if "power_w" in means else None,
            temperature_c=max(self._samples.get("temperature_c", ()), default=None),
            gpu_clock_mhz=means.get("gpu_clock_mhz"),
            cpu_clock_mhz=means.get("cpu_clock_mhz"),
        )

    def _sample(self) -> None:
        while True:
            for name, sensor in self._sensors.items():
                if (value := sensor()) is not None:
                    self._samples.setdefault(name, []).append(value)
            if self._done.wait(_INTERVAL_S):
                return


@contextmanager
def open_meter(device: str) -> Iterator[Meter]:
    """A meter for work on `cpu` or `cuda:N`. An idle GPU's readings are left out."""
    sensors = _system_sensors()
    with _nvml_sensors(device) as of_gpu:
        meter = Meter({**sensors, **of_gpu}, "gpu" if of_gpu else "board")
        try:
            yield meter
        finally:
            meter.stop()


def _system_sensors() -> dict[str, Sensor]:
    sysfs = jetson.ROOT / "sys"
    cores = list(sysfs.glob("devices/system/cpu/cpufreq/policy*/scaling_cur_freq"))
    zones = [
        zone / "temp"
        for zone in sysfs.glob("class/thermal/thermal_zone*")
        if not jetson.read_text(zone / "type").startswith("PMIC")  # always says 100 °C
    ]
    sensors: dict[str, Sensor] = {
        "cpu_clock_mhz": partial(_highest, cores, 1e3),
        "temperature_c": partial(_highest, zones, 1e3),
    }
    if jetson.find_jetson():
        clocks = [path for name in _GPU_NAMES for path in sysfs.glob(f"class/devfreq/*{name}*/cur_freq")]
        sensors["gpu_clock_mhz"] = partial(_highest, clocks, 1e6)
        labels = sysfs.glob("bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in*_label")
        rails = {jetson.read_text(label): label for label in labels}
        if total := next((names for names in _TOTAL_RAILS if rails.keys() >= set(names)), None):
            sensors["power_w"] = partial(_power_w, [rails[name] for name in total])
    return sensors


def _number(path: Path) -> int | None:
    """None also for what is negative: a sensor that is off says -256 °C."""
    text = jetson.read_text(path)
    return int(text) if text.isdecimal() else None


def _highest(paths: Iterable[Path], per_unit: float) -> float | None:
    return max((value / per_unit for path in paths if (value := _number(path)) is not None), default=None)


def _power_w(labels: Iterable[Path]) -> float | None:
    total_w = 0.0
    for label in labels:
        channel = label.name.removeprefix("in").removesuffix("_label")
        millivolts, milliamps = (_number(label.with_name(f"{kind}{channel}_input")) for kind in ("in", "curr"))
        if millivolts is None or milliamps is None:
            return None
        total_w += millivolts * milliamps / 1e6
    return total_w


@contextmanager
def _nvml_sensors(device: str) -> Iterator[dict[str, Sensor]]:
    driver = None if device == "cpu" or jetson.find_jetson() else find_driver()
    if driver is None or not _starts_nvml():
        yield {}
        return
    # NVML numbers GPUs in its own way, and ignores CUDA_VISIBLE_DEVICES.
    bus_id = driver.gpus[int(device.removeprefix("cuda:"))].pci_bus_id

    def read(query: Callable[..., int], per_unit: float, *arguments: int) -> float | None:
        try:
            return query(pynvml.nvmlDeviceGetHandleByPciBusId(bus_id), *arguments) / per_unit
        except pynvml.NVMLError:
            return None

    try:
        yield {
            "power_w": partial(read, pynvml.nvmlDeviceGetPowerUsage, 1e3),
            "temperature_c": partial(read, pynvml.nvmlDeviceGetTemperature, 1, pynvml.NVML_TEMPERATURE_GPU),
            "gpu_clock_mhz": partial(read, pynvml.nvmlDeviceGetClockInfo, 1, pynvml.NVML_CLOCK_SM),
        }
    finally:
        pynvml.nvmlShutdown()


def _starts_nvml() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True
