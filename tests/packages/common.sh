# shellcheck shell=bash
# What the checks share. scripts/check-packages runs them in a bare root, beside the packages.

set -Eeuo pipefail
trap 'echo "FAILED: $0, line $LINENO: $BASH_COMMAND" >&2' ERR
cd /check
export DEBIAN_FRONTEND=noninteractive

apt_install() {
  apt-get update -qq
  apt-get install -qq --no-install-recommends "$@" >/dev/null
}

require_no_compiler() { [[ -z $(type -P cc c++ gcc g++ || true) ]]; }
