# shellcheck shell=bash
# Makes and enters bare Debian roots, which hold only the essential packages and apt.
# These functions need root.

# make_root RELEASE FOLDER makes the root, unless FOLDER exists from an earlier run.
make_root() {
  local release=$1 root=$2
  [[ ! -d $root ]] || return 0
  rm -rf "$root.partial"
  mkdir -p "$root.partial"
  debootstrap --variant=minbase "$release" "$root.partial" >/dev/null
  mv "$root.partial" "$root"
}

# connect_root FOLDER lets the root download packages as this machine does. It also keeps those
# packages from starting their services.
connect_root() {
  local root=$1
  cp /etc/{hosts,resolv.conf} "$root/etc"
  apt-config dump --no-empty Acquire::{http,https,Check-Date,Check-Valid-Until} \
    >"$root/etc/apt/apt.conf.d/99host"
  [[ ! -d /usr/local/share/ca-certificates ]] ||
    cp -rL /usr/local/share/ca-certificates "$root/usr/local/share"
  install <(printf '#!/bin/sh\nexit 101\n') "$root/usr/sbin/policy-rc.d"
}

# run_in_root FOLDER COMMAND... runs COMMAND in the root. If this machine has the tests' ../shared
# folder, COMMAND can read it at /src/shared. All mounts end with COMMAND.
run_in_root() {
  # The root is mounted on itself so that /proc/self/mountinfo lists it.
  # shellcheck disable=SC2016  # The inner shell expands these.
  unshare --mount bash -ec '
    mount --bind "$1" "$1"
    for folder in /dev /proc /sys; do mount --rbind "$folder" "$1$folder"; done
    [[ ! -d $2 ]] || mount --bind --read-only -o X-mount.mkdir "$2" "$1/src/shared"
    exec chroot "$1" env -u EMBAG_BUILD_DIR -u TMPDIR HOME=/root LANG=C.UTF-8 \
      PATH=/usr/local/bin:/usr/sbin:/usr/bin "${@:3}"' bash "$1" "$(realpath -m ../shared)" "${@:2}"
}
