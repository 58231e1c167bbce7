"""scripts/install-jetson.sh, with stand-ins for apt and Python that only note how they were called."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.boards import JETPACK_5, JETPACK_6, write_files

SCRIPT = Path(__file__).parents[2] / "scripts/install-jetson.sh"
NOTE = '#!/bin/sh\necho "$(basename "$0") $*" >> "$CALLS"\n'
MAKE_VENV = """mkdir -p .venv/bin
echo 'include-system-site-packages = true' > .venv/pyvenv.cfg
cp tools/note .venv/bin/python
cp tools/note .venv/bin/lookonce"""


@pytest.fixture
def install(tmp_path):
    tools = {
        "tools/note": NOTE,
        "tools/sudo": '#!/bin/sh\nexec "$@"',
        "tools/uname": "#!/bin/sh\necho 5.15.148-tegra",
        "tools/ldconfig": "#!/bin/sh",
        "tools/apt-get": NOTE + "touch installed",
        "tools/dpkg-query": '#!/bin/sh\n[ -e installed ] || [ "$3" = g++ ] && printf installed',
        "tools/python3": NOTE + MAKE_VENV,
        "scripts/install-pycuda.sh": NOTE,
    }
    write_files(tmp_path, {**tools, "release": JETPACK_6})
    script = shutil.copy(SCRIPT, tmp_path / "scripts")
    settings = {
        "PATH": f"{tmp_path}/tools:{os.environ['PATH']}",
        "CALLS": f"{tmp_path}/calls",
        "PYTHON": f"{tmp_path}/tools/python3",
        "L4T_RELEASE_FILE": f"{tmp_path}/release",
    }

    def run(code=0):
        (tmp_path / "calls").write_text("")
        result = subprocess.run([script], env=settings, capture_output=True, text=True)
        assert result.returncode == code, result.stderr
        return (tmp_path / "calls").read_text().splitlines(), result.stderr

    return run


def test_installs_what_is_missing_then_runs_doctor(install):
    calls, _ = install()
    assert {"nvidia-jetpack", "python3-libnvinfer", "nvidia-l4t-dla-compiler", "python3-gi"} <= set(calls[1].split())
    assert "g++" not in calls[1]
    assert calls[2] == "python3 -m venv --system-site-packages .venv"
    assert calls[4].startswith("install-pycuda.sh")
    assert calls[5].endswith(".[jetson]")
    assert calls[-1] == "lookonce doctor"
    assert not any("opencv" in call or "tensorrt" in call for call in calls)
    again, _ = install()
    assert again == calls[2:]


def test_jetpack_7_with_a_rebuilt_kernel(install, tmp_path):
    write_files(tmp_path, {"release": "# R39 (release), REVISION: 2.1, GCID: 1", "tools/uname": "#!/bin/sh\necho 6.8"})
    calls, _ = install()
    assert "dla" not in calls[1]
    assert calls[6] == "python -m pip uninstall --quiet --yes opencv-python-headless"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"release": JETPACK_5}, "L4T 35.4.1; expected 36.4"),
        ({"release": "?"}, "L4T unknown"),
        ({".venv/pyvenv.cfg": "include-system-site-packages = false"}, "cannot see JetPack's TensorRT"),
    ],
)
def test_refuses_before_it_changes_anything(install, tmp_path, files, message):
    write_files(tmp_path, files)
    calls, said = install(code=2)
    assert message in said
    assert calls == []
