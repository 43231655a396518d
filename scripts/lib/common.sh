# shellcheck shell=bash
# Every script sources this file, which locates the checkout and the build and talks to the user.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck disable=SC2034 # The scripts that source this file read these variables.
build=${YOKE_BUILD:-$root/build} cache=${YOKE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/yoke}
PATH=$PATH:/usr/sbin:/sbin

say() { echo "$(basename "$0"): $*" >&2; }

# `die STATUS MESSAGE` prints the message and exits with the status.
die() {
  say "${*:2}"
  exit "$1"
}

# `stage NAME COMMAND...` runs the command, and then says how long it took.
stage() {
  local start=$SECONDS
  "${@:2}"
  local elapsed=$((SECONDS - start))
  say "$(printf '%s took %d min %02d s' "$1" $((elapsed / 60)) $((elapsed % 60)))"
}

# Answers --help with the comment at the top of the running script, and --version with the version.
standard_options() {
  case ${1:-} in
    -h | --help) sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" ;;
    --version) echo "yoke $(cat "$root/VERSION")" ;;
    *) return 0 ;;
  esac
  exit 0
}

# Prints the device file of each NVIDIA GPU that this user can open.
real_gpus() {
  local device
  for device in /dev/nvidia[0-9] /dev/nvidia[0-9][0-9]; do
    if [[ -c $device && -r $device && -w $device ]]; then echo "$device"; fi
  done
}

# Prints a value of the build's CMake cache.
setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }
