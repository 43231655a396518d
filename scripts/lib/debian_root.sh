# shellcheck shell=bash disable=SC2154 # $root and $cache belong to common.sh
# Folders that hold a Debian 13 system, and running commands in them.

debian=$cache/debian-13

# Makes $debian/minimal, from the mirror that this machine uses if it is Debian too.
bootstrap_debian() {
  [[ ! -e $debian/minimal.complete ]] || return 0
  need debootstrap has_program debootstrap
  need debian-archive-keyring has_package debian-archive-keyring
  install_missing
  local mirror
  # shellcheck disable=SC2016 # apt's own syntax
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
  say "about to install Debian 13 in $debian"
  rm -rf --one-file-system "$debian/minimal"
  mkdir -p "$debian"
  # In a namespace, so that its mounts cannot outlive it.
  unshare --mount debootstrap --variant=minbase trixie "$debian/minimal" ${mirror:+"$mirror"} >"$debian/log" 2>&1 ||
    die 1 "debootstrap failed; see $debian/log"
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$debian/minimal/usr/sbin/policy-rc.d"
  printf 'force-unsafe-io\npath-exclude=/usr/share/locale/*\n' >"$debian/minimal/etc/dpkg/dpkg.cfg.d/scratch"
  rm -f "$debian"/minimal/var/cache/apt/archives/*.deb
  touch "$debian/minimal.complete"
}

# inside SYSTEM COMMAND...: with the checkout at /src, read-only, and $debian/packages at /packages.
inside() {
  local system=$1
  mkdir -p "$system"/{src,packages} "$debian/packages"
  cp -L /etc/resolv.conf "$system/etc"
  echo "127.0.0.1 localhost $(hostname) $(hostname -s)" >"$system/etc/hosts"
  # shellcheck disable=SC2016 # expanded by the inner shell
  unshare --mount bash -ec '
    mount -t proc proc "$1/proc"
    mount --rbind /dev "$1/dev"
    mount --bind -o ro /sys "$1/sys"
    mount -t tmpfs tmpfs "$1/tmp"
    mount --bind -o ro "$2" "$1/src"
    mount --bind "$3" "$1/packages"
    exec chroot "$1" env -i --chdir=/src HOME=/root PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
      YOKE_BUILD=/build SLURM_CONF=/dev/null PYTHONDONTWRITEBYTECODE=1 http_proxy="${http_proxy:-}" "${@:4}"
  ' bash "$system" "$root" "$debian/packages" "${@:2}"
}
