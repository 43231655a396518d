# shellcheck shell=bash
# These functions find the missing system packages, and install them without replacing anything.

missing=()

# `need "PACKAGE..." PROBE...` records the packages as missing unless the probe succeeds.
need() {
  local packages
  read -ra packages <<<"$1"
  "${@:2}" >/dev/null 2>&1 || missing+=("${packages[@]}")
}

has_program() { command -v "$1"; }
has_header() { echo "#include <$1>" | "${CXX:-c++}" -std=c++20 -E -x c++ "${@:2}" -; }
has_library() { ldconfig -p | grep -F "$1 "; }
has_package() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }
is_packaged() { dpkg-query -S "$(command -v "$1")" >/dev/null 2>&1; }

# Prints the folder under which PROGRAM was installed.
prefix_of() { dirname "$(dirname "$(readlink -f "$(command -v "$1")")")"; }

# Succeeds if this user can install with apt. It asks for no password, so a user who may not use
# sudo is never prompted.
can_install() {
  has_program apt-get >/dev/null || return 1
  ((EUID != 0)) || return 0
  has_program sudo >/dev/null || return 1
  id -Gn | grep -qwE 'sudo|wheel|admin' || sudo -n true 2>/dev/null
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_missing() {
  ((${#missing[@]} > 0)) || return 0
  if ! can_install; then
    local advice="Load their modules, or ask an administrator"
    die 1 "cannot install what is missing: ${missing[*]} (Debian's names). $advice"
  fi
  say "about to install with apt: ${missing[*]}"
  local install=(apt-get install -y -qq --no-install-recommends --no-upgrade --no-remove
    "${missing[@]}")
  local replaced
  as_root apt-get update -qq
  replaced=$("${install[@]}" --simulate |
    awk '$1 == "Inst" && $3 ~ /^\[/ && $2 ~ /slurm|pmix|ucx/ { print $2 }' | xargs)
  if [[ -n $replaced ]]; then
    local by_hand="apt-get install ${missing[*]}"
    die 1 "that would upgrade $replaced, which is yours to decide. Run: $by_hand"
  fi
  # The private cluster runs daemons of its own, so the packages' services are kept from starting.
  # shellcheck disable=SC2016 # The inner shell expands the variables.
  as_root env DEBIAN_FRONTEND=noninteractive bash -c '
    policy=/usr/sbin/policy-rc.d
    if [[ ! -e $policy ]]; then
      trap "rm $policy" EXIT
      printf "#!/bin/sh\nexit 101\n" | install /dev/stdin $policy
    fi
    "$@"' bash "${install[@]}" >/dev/null
  missing=()
}
