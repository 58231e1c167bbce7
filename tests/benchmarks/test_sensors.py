"""Machine facts and sensors, on made-up boards and a made-up NVML."""

from dataclasses import asdict

import pynvml
import pytest

from lookonce_benchmarks import jetson, sensors
from lookonce_benchmarks.driver import Driver, GpuFacts
from lookonce_benchmarks.machine import describe_machine
from tests.boards import orin, rails, write_files


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(jetson, "ROOT", tmp_path)
    monkeypatch.setattr(jetson.shutil, "which", lambda _name: None)
    return tmp_path


def read(device="cuda:0"):
    with sensors.open_meter(device) as meter:
        meter.start()
        return meter.stop()


def test_absent_sensors_are_absent():
    assert set(asdict(read("cpu")).values()) == {None}


def test_a_boards_total_is_never_added_to_its_parts(root):
    write_files(root, orin() | rails("1-0040", VDD_IN=(5000, 2000), VDD_CPU_GPU_CV=(5000, 900), VDD_SOC=(5000, 500)))
    assert (read().power_w, read().power_scope) == (10, "board")


def test_agx_orin_sums_three_rails(root):
    write_files(
        root, orin() | rails("1-0040", VDD_GPU_SOC=(20000, 250), VDD_CPU_CV=(20000, 150), VIN_SYS_5V0=(5000, 800))
    )
    write_files(root, rails("1-0041", NC=(0, 0), VDDQ_VDD2_1V8AO=(5000, 200)))
    assert read().power_w == 12


def test_unknown_rails_give_no_total(root):
    write_files(root, orin() | rails("1-0040", VDD_GPU=(12000, 500), VIN_SYS_5V0=(5000, 800)))
    assert read().power_w is None


def test_temperature_and_clocks_leave_out_what_is_off_or_constant(root):
    zones = {"cpu-thermal": 51500, "gpu-thermal": 53250, "cv0-thermal": -256000, "PMIC-Die": 100000, "cv1": ""}
    for number, (name, value) in enumerate(zones.items()):
        write_files(root / f"sys/class/thermal/thermal_zone{number}", {"type": name, "temp": value})
    clocks = {
        "sys/class/devfreq/17000000.gpu/cur_freq": 612_000_000,
        "sys/class/devfreq/15340000.vic/cur_freq": 729_000_000,
        "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": 729_600,
        "sys/devices/system/cpu/cpufreq/policy4/scaling_cur_freq": 1_510_400,
    }
    write_files(root, orin() | clocks)
    assert read() == sensors.Readings(temperature_c=53.25, gpu_clock_mhz=612, cpu_clock_mhz=1510.4)


def test_nvml_reads_the_gpu_in_use(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    gpus = tuple(GpuFacts("GPU", (8, 9), 8000, bus_id) for bus_id in ("0000:02:00.0", "0000:01:00.0"))
    monkeypatch.setattr(sensors, "find_driver", lambda: Driver((13, 0), gpus))
    library = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetHandleByPciBusId": lambda bus_id: bus_id,
        "nvmlDeviceGetPowerUsage": {"0000:02:00.0": 20_000, "0000:01:00.0": 115_500}.get,
        "nvmlDeviceGetTemperature": lambda *_: 64,
        "nvmlDeviceGetClockInfo": unsupported,
    }
    for name, function in library.items():
        monkeypatch.setattr(pynvml, name, function)
    assert read("cuda:1") == sensors.Readings(power_w=115.5, power_scope="gpu", temperature_c=64)
    assert read("cpu").power_w is None


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ("# R32 (release), REVISION: 7.1, GCID: 1", "JetPack 4.6 (L4T 32.7.1)"),
        ("# R36 (release), REVISION: 4.0, GCID: 1", "JetPack 6.1 (L4T 36.4.0)"),
        ("# R36 (release), REVISION: 4.4, GCID: 1", "JetPack 6.2 (L4T 36.4.4)"),
        ("# R39 (release), REVISION: 2.1, GCID: 1", "JetPack 7.2 (L4T 39.2.1)"),
        ("# R41 (release), REVISION: 1.0, GCID: 1", "L4T 41.1.0"),
        ("", "L4T unknown"),
    ],
)
def test_names_the_board_its_jetpack_and_its_power_mode(root, release, expected):
    write_files(root, orin(release))
    machine = describe_machine()
    assert (machine["board"], machine["jetpack"], machine["power_mode"]) == ("NVIDIA Jetson Orin Nano", expected, "15W")
