# shellcheck shell=bash disable=SC2154 # $cache belongs to common.sh, and $missing to packages.sh
# Installs missing libraries and tools from conda-forge into the cache, for a user who cannot
# install system packages. The compiler, Slurm and PMIx must be the site's own.

declare -A conda_names=(
  [cmake]=cmake [ninja-build]=ninja [patchelf]=patchelf [catch2]=catch2
  [libucx-dev]=ucx [libhwloc-dev]=libhwloc [libhwloc-plugins]=libhwloc
  [libfmt-dev]=fmt [nlohmann-json3-dev]=nlohmann_json [libboost-program-options-dev]=libboost-devel
  [zlib1g-dev]=zlib [libjpeg-dev]=libjpeg-turbo [libpng-dev]=libpng [libwebp-dev]=libwebp-base
  [libexif-dev]=libexif [libarchive-dev]=libarchive [libhwy-dev]=libhwy [libtiff-dev]=libtiff
)

# `install_from_conda_forge FOLDER PACKAGE...` makes an environment there, unless it has them all.
install_from_conda_forge() {
  local home=$1 conda
  shift
  [[ ! -e $home/complete ]] || printf '%s\n' "$@" | grep -qvxFf "$home/complete" || return 0
  conda=$(command -v micromamba || command -v mamba || command -v conda || echo "${CONDA_EXE:-}")
  [[ -n $conda ]] ||
    die 1 "cannot install what is missing: ${missing[*]:-$*} (Debian's names). Load their" \
      "modules, ask an administrator, or put conda or micromamba on your PATH" \
      "and they come from conda-forge"
  say "about to install from conda-forge in $home: $*"
  rm -rf "$home"
  mkdir -p "$cache"
  "$conda" create --yes --prefix "$home" --override-channels --channel conda-forge "$@" \
    >"$home.log" 2>&1 || die 1 "$(basename "$conda") failed; see $home.log"
  printf '%s\n' "$@" >"$home/complete"
}

# Installs the packages in $missing, empties that list, and adds their folder to $prefixes and
# $PATH. It does nothing unless conda-forge has all of them.
get_missing_from_conda() {
  local home=$cache/libraries wanted=() rest=() package
  for package in "${missing[@]}"; do
    if [[ -v conda_names[$package] ]]; then
      wanted+=("${conda_names[$package]}")
    else
      rest+=("$package")
    fi
  done
  ((${#wanted[@]} > 0 && ${#rest[@]} == 0)) || return 0
  install_from_conda_forge "$home" "${wanted[@]}"
  prefixes+=("$home")
  PATH=$home/bin:$PATH
  missing=()
}
