"""Made-up Jetsons: the files that a board's system would have, under a folder."""

JETPACK_6 = "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic, EABI: aarch64, DATE: Wed Jan  8 01:00:00 UTC 2025"
JETPACK_5 = "# R35 (release), REVISION: 4.1, GCID: 1, BOARD: t186ref, EABI: aarch64, DATE: Tue Aug  1 01:00:00 UTC 2023"


def write_files(root, files):
    """Those that start with #! can be run."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
        path.chmod(0o755 if str(text).startswith("#!") else 0o644)


def rails(chip, **readings):
    """An INA3221's files, from each rail's (millivolts, milliamps)."""
    folder = f"sys/bus/i2c/drivers/ina3221/{chip}/hwmon/hwmon1"
    files = {}
    for channel, (name, (millivolts, milliamps)) in enumerate(readings.items(), 1):
        files[f"{folder}/in{channel}_label"] = name
        files[f"{folder}/in{channel}_input"] = millivolts
        files[f"{folder}/curr{channel}_input"] = milliamps
    return files


def orin(release=JETPACK_6, mode="15W"):
    return {
        "etc/nv_tegra_release": release,
        "proc/device-tree/model": "NVIDIA Jetson Orin Nano\0",
        "usr/sbin/nvpmodel": f"#!/bin/sh\necho 'NV Power Mode: {mode}'; echo 0",
        "etc/nvpmodel.conf": "# < POWER_MODEL ID=id_num NAME=mode_name >\n< POWER_MODEL ID=0 NAME=15W >\n"
        "< POWER_MODEL ID=1 NAME=25W >\n< POWER_MODEL ID=2 NAME=MAXN_SUPER >\n< POWER_MODEL ID=3 NAME=7W >",
    }
