#!/usr/bin/env bash
# From a freshly flashed Jetson to a working lookonce, in this checkout's .venv.
#
#     scripts/install-jetson.sh
#
# It keeps JetPack's TensorRT and OpenCV. Run it again after a failure or a `git pull`: what is done is skipped.
set -euo pipefail

cd "$(dirname "$0")/.."
release_file=${L4T_RELEASE_FILE:-/etc/nv_tegra_release}
system_python=${PYTHON:-/usr/bin/python3}  # JetPack's TensorRT is built for this one alone
python=$PWD/.venv/bin/python

refuse() {
    echo "error: $*" >&2
    exit 2
}

step() { echo "==> $*" >&2; }

[ -f "$release_file" ] || refuse "$release_file is missing, so this is not a Jetson. See docs/install.md."
l4t=$(sed -n 's/^# R\([0-9]*\) .*REVISION: \([0-9.]*\).*/\1.\2/p' "$release_file")
printf '36.4\n%s\n' "$l4t" | sort --version-sort --check=quiet ||
    refuse "This is L4T ${l4t:-unknown}; expected 36.4 (JetPack 6.1) or later, which needs an Orin or a Thor."
if [ -e .venv ] && ! grep -qs '^include-system-site-packages = true' .venv/pyvenv.cfg; then
    refuse "$PWD/.venv cannot see JetPack's TensorRT. Delete or move it, and run this again."
fi
[ -w . ] || refuse "$PWD is not writable by this user. Run this with sudo, or from a checkout of your own."

step "System packages"
packages=(
    nvidia-jetpack python3-libnvinfer nvidia-l4t-gstreamer
    g++ python3-dev python3-venv
    python3-gi gir1.2-gstreamer-1.0 gir1.2-gst-plugins-base-1.0
    gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-plugins-bad
)
# JetPack 6's TensorRT does not load without it, and some images lack it. JetPack 7 has no such package.
[ "${l4t%%.*}" != 36 ] || packages+=(nvidia-l4t-dla-compiler)
missing=()
for package in "${packages[@]}"; do
    [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
        missing+=("$package")
done
if [ ${#missing[@]} -gt 0 ]; then
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update
    # After its first boot, a board may still be installing updates.
    "${as_root[@]}" apt-get install --yes -o DPkg::Lock::Timeout=600 "${missing[@]}"
    "${as_root[@]}" ldconfig
fi

step "Python environment"
"$system_python" -m venv --system-site-packages .venv
"$python" -m pip install --quiet --upgrade pip 'numpy<2'

step "pycuda"
scripts/install-pycuda.sh "$python"

step "lookonce"
"$python" -m pip install --quiet '.[jetson]'
# pip knows a Jetson by its kernel's name, which a rebuilt kernel may not have.
[[ $(uname -r) = *tegra* ]] || "$python" -m pip uninstall --quiet --yes opencv-python-headless
if ! "$python" -c 'import cv2; exit(tuple(map(int, cv2.__version__.split(".")[:2])) < (4, 8))' 2>/dev/null; then
    step "OpenCV, since the system has none from 4.8 on"
    "$python" -m pip install --quiet opencv-python-headless 'numpy<2'
fi

step "Checking. To use lookonce afterwards, run: source $PWD/.venv/bin/activate"
exec .venv/bin/lookonce doctor
