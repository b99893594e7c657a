#!/usr/bin/env bash
# Builds the full environment, OpenMMLab included, in the folder given (default .venv).
#   ROUTE=conda   conda-forge's compiled mmcv (the default where micromamba, mamba or conda is present)
#   ROUTE=source  a virtual environment from $PYTHON, with mmcv compiled here
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=${1:-.venv}
[[ $prefix = /* ]] || prefix=$PWD/$prefix
conda=$(type -P micromamba || type -P mamba || type -P conda || true)
route=${ROUTE:-$([[ -n $conda ]] && echo conda || echo source)}
build=$(nvidia-smi -L 2>/dev/null | grep -c '^GPU' >/dev/null && echo cuda || echo cpu)

fail() { echo "setup: $1" >&2; exit 2; }
pip() { PIP_ROOT_USER_ACTION=ignore "$prefix/bin/python" -m pip --quiet "$@"; }

from_conda() {
    [[ -n $conda ]] || fail "ROUTE=conda needs micromamba, mamba or conda"
    # OpenCV's wheels cap numpy; without the same cap here, pip would overwrite conda's copy.
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        python=3.11 pip "numpy<2.3" "mmcv=2.2.0=$build*" "pytorch=2.10.*=$build*" "torchvision=*=$build*"
    # The maintained mmengine installs under the same import name.
    pip uninstall --yes mmengine-lite mmengine 2>/dev/null
}

from_source() {
    if [[ $build = cuda ]]; then
        type -P nvcc >/dev/null || [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]] ||
            fail "compiling mmcv for this GPU needs the CUDA 12 toolkit; install it, or install micromamba"
        export FORCE_CUDA=1
    fi
    "${PYTHON:-python3}" -m venv "$prefix"
    pip install --editable ".[openmmlab]"
    echo "setup: compiling mmcv, which takes about ten minutes on two cores"
    PATH=$prefix/bin:$PATH pip install --no-build-isolation onedl-mmcv==2.3.6
}

# The marker is written once torch and mmcv are in place, so a later run repeats only the quick part.
if [[ ! -e $prefix/.has-mmcv ]]; then
    if [[ -e $prefix ]]; then
        [[ -e $prefix/pyvenv.cfg || -d $prefix/conda-meta ]] || fail "$prefix exists and is not an environment"
        [[ $route = source && -e $prefix/pyvenv.cfg ]] || fail "$prefix is in the way; run 'make clean' first"
    fi
    case $route in
        conda) from_conda ;;
        source) from_source ;;
        *) fail "ROUTE is conda or source, not $route" ;;
    esac
    touch "$prefix/.has-mmcv"
fi

pip install --no-warn-conflicts --editable ".[openmmlab,ultralytics,dev]"
# Both OpenCV wheels own the cv2 folder, and the desktop one cannot be imported on a server without libGL.
opencv=$("$prefix/bin/python" -c "from importlib.metadata import version; print(version('opencv-python-headless'))")
pip uninstall --yes opencv-python
pip install --force-reinstall --no-deps "opencv-python-headless==$opencv"

"$prefix/bin/python" - "$build" <<'PY'
import sys

import torch
from mmcv.ops import nms

device = sys.argv[1]
nms(torch.tensor([[0.0, 0.0, 1.0, 1.0]], device=device), torch.ones(1, device=device), 0.5)
print(f"setup: torch {torch.__version__} and mmcv run on {device}")
PY
