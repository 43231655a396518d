# shellcheck shell=bash disable=SC2154 # common.sh sets $cache.
# These functions find the user's PyTorch, or install a private one.

torch_version=2.11.0

# `torch_of PYTHON` prints the folder of the torch package that PYTHON would import. It does not
# import the package, which would take seconds.
torch_of() {
  local code='import importlib.util as u; print(*u.find_spec("torch").submodule_search_locations)'
  "$1" -c "$code" 2>/dev/null
}

# Succeeds if a GPU is too old for the default wheel's CUDA 13, which needs driver 580 and Turing.
needs_cuda_12() {
  nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null |
    awk -F, '$1 + 0 > 0 && ($1 + 0 < 580 || $2 + 0 < 7.5) { old = 1 } END { exit !old }'
}

# Installs the private PyTorch if it is missing, and sets $python to an interpreter that imports it.
install_private_torch() {
  local home=$cache/torch-$torch_version index=()
  python=$home/bin/python
  [[ ! -e $home/complete ]] || return 0
  if needs_cuda_12; then index=(--index-url https://download.pytorch.org/whl/cu126); fi
  need python3-venv python3 -c 'import ensurepip'
  install_missing
  say "about to install PyTorch $torch_version (about 5 GB) in $home"
  python3 -m venv --clear "$home"
  local install=("$home/bin/python" -m pip install --quiet --disable-pip-version-check)
  "${install[@]}" "torch==$torch_version" "${index[@]}"
  "${install[@]}" numpy
  touch "$home/complete"
}

# Sets $torch to a folder with LibTorch's include/ and lib/.
# shellcheck disable=SC2034 # The caller reads $torch.
find_or_install_torch() {
  python=$(command -v python3 || true)
  if [[ -n ${YOKE_TORCH:-} ]]; then
    torch=$YOKE_TORCH
    [[ -e $torch/lib/libtorch_cpu.so ]] || die 2 "YOKE_TORCH=$torch holds no lib/libtorch_cpu.so"
  elif [[ -n ${CONDA_PREFIX:-} && -e $CONDA_PREFIX/lib/libtorch_cpu.so ]]; then
    torch=$CONDA_PREFIX
  elif ! torch=$(torch_of python3); then
    install_private_torch
    torch=$(torch_of "$python")
  fi
}

# Sets $test_packages to a folder with the packages that the system tests import. The user's own
# environment is not touched.
install_test_packages() {
  torch_of "$python" >/dev/null || install_private_torch
  local install=("$python" -m pip install --quiet --disable-pip-version-check --no-warn-conflicts
    --upgrade)
  local minor python_tag
  minor=$("$python" -c 'from importlib.metadata import version
print(version("torch").split(".")[1])')
  python_tag=$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
  test_packages=$cache/test-packages-torch2.$minor-$python_tag
  [[ ! -e $test_packages/complete || ! -d $test_packages/timm ]] || return 0
  local names="pytest, NumPy, Pillow, safetensors, TensorBoard, transformers, Accelerate,"
  names+=" Lightning, JAX, mpi4py, timm and torchvision"
  say "about to install $names in $test_packages"
  "${install[@]}" --target "$test_packages" pytest numpy pillow safetensors tensorboard \
    transformers jax mpi4py
  # Up to PyTorch 2.14, each release has a torchvision of its own. The torchvision of 2.14 serves
  # later releases too.
  "${install[@]}" --target "$test_packages" --no-deps "torchvision<0.$((minor + 16))"
  # With their dependencies, these would bring a second PyTorch.
  "${install[@]}" --target "$test_packages" --no-deps accelerate psutil lightning \
    lightning-utilities torchmetrics timm
  touch "$test_packages/complete"
}
