# shellcheck shell=bash disable=SC2154 # common.sh sets $root and $cache, and the caller $release.
# These functions make folders that hold a Debian system of the $release, and run commands in them.

debian=$cache/debian-$release

# Makes $debian/minimal, from the mirror that this machine uses if it is Debian too.
bootstrap_debian() {
  [[ ! -e $debian/minimal.complete ]] || return 0
  need debootstrap has_program debootstrap
  need debian-archive-keyring has_package debian-archive-keyring
  install_missing
  local mirror
  # shellcheck disable=SC2016 # $(REPO_URI) is apt's own syntax.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
  say "about to install Debian $release in $debian"
  rm -rf --one-file-system "$debian/minimal"
  mkdir -p "$debian"
  # debootstrap runs in a mount namespace, so that its mounts cannot outlive it.
  # Its script for sid serves every release, including those that are newer than debootstrap.
  local bootstrap=(debootstrap --variant=minbase "$release" "$debian/minimal"
    "${mirror:-http://deb.debian.org/debian}" sid)
  unshare --mount "${bootstrap[@]}" >"$debian/log" 2>&1 ||
    die 1 "debootstrap failed; see $debian/log"
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$debian/minimal/usr/sbin/policy-rc.d"
  local dpkg_settings=$debian/minimal/etc/dpkg/dpkg.cfg.d/scratch
  printf 'force-unsafe-io\npath-exclude=/usr/share/locale/*\n' >"$dpkg_settings"
  apt-config dump Acquire::Check-Valid-Until >"$debian/minimal/etc/apt/apt.conf.d/as-the-host"
  rm -f "$debian"/minimal/var/cache/apt/archives/*.deb
  touch "$debian/minimal.complete"
}

# `inside SYSTEM COMMAND...` runs the command in that system. The checkout is mounted read-only at
# /src, and $debian/packages is mounted at /packages. A folder $shared keeps its path.
inside() {
  local system=$1
  mkdir -p "$system"/{src,packages} "$debian/packages"
  cp -L /etc/resolv.conf "$system/etc"
  echo "127.0.0.1 localhost $(hostname) $(hostname -s)" >"$system/etc/hosts"
  # shellcheck disable=SC2016 # The inner shell expands the variables.
  unshare --mount bash -ec '
    mount -t proc proc "$1/proc"
    mount --rbind /dev "$1/dev"
    mount --bind -o ro /sys "$1/sys"
    mount -t tmpfs tmpfs "$1/tmp"
    mount --bind -o ro "$2" "$1/src"
    mount --bind "$3" "$1/packages"
    [[ -z $4 ]] || { mkdir -p "$1$4" && mount --bind -o ro "$4" "$1$4"; }
    variables=(HOME=/root PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive
      YOKE_BUILD=/build SLURM_CONF=/dev/null PYTHONDONTWRITEBYTECODE=1 http_proxy="${http_proxy:-}")
    exec chroot "$1" env -i --chdir=/src "${variables[@]}" "${@:5}"
  ' bash "$system" "$root" "$debian/packages" "${shared:-}" "${@:2}"
}
