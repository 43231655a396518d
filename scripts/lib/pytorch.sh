# shellcheck shell=bash disable=SC2154 # $cache belongs to common.sh
# Finds the user's PyTorch, or installs a private one.

torch_version=2.11.0

# Prints the folder of the torch package that PYTHON would import, without the seconds that importing takes.
torch_of() { "$1" -c 'import importlib.util as u; print(*u.find_spec("torch").submodule_search_locations)' 2>/dev/null; }

# Whether a GPU here is too old for the default wheel's CUDA 13, which needs driver 580 and Turing.
needs_cuda_12() {
  nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null |
    awk -F, '$1 + 0 > 0 && ($1 + 0 < 580 || $2 + 0 < 7.5) { old = 1 } END { exit !old }'
}

install_private_torch() {
  local home=$1 index=()
  if needs_cuda_12; then index=(--index-url https://download.pytorch.org/whl/cu126); fi
  need python3-venv python3 -c 'import ensurepip'
  install_missing
  say "about to install PyTorch $torch_version (about 5 GB) in $home"
  python3 -m venv --clear "$home"
  "$home/bin/python" -m pip install --quiet --disable-pip-version-check "torch==$torch_version" "${index[@]}"
  "$home/bin/python" -m pip install --quiet --disable-pip-version-check numpy
  touch "$home/complete"
}

# Sets $torch to a folder with LibTorch's include/ and lib/, and $python to an interpreter that imports it, if any.
# shellcheck disable=SC2034 # read by the caller
find_or_install_torch() {
  python=python3
  if [[ -n ${YOKE_TORCH:-} ]]; then
    torch=$YOKE_TORCH
    [[ -e $torch/lib/libtorch_cpu.so ]] || die 2 "YOKE_TORCH=$torch holds no lib/libtorch_cpu.so"
  elif [[ -n ${CONDA_PREFIX:-} && -e $CONDA_PREFIX/lib/libtorch_cpu.so ]]; then
    torch=$CONDA_PREFIX
  elif ! torch=$(torch_of python3); then
    local home=$cache/torch-$torch_version
    [[ -e $home/complete ]] || install_private_torch "$home"
    python=$home/bin/python
    torch=$(torch_of "$python")
  fi
  python=$(command -v "$python" || true)
}
