# shellcheck shell=bash
# Functions that the scripts share. Sourcing this file changes to the project's root folder.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
EMBAG_BUILD_DIR=$(realpath -m "${EMBAG_BUILD_DIR:-build}")
export EMBAG_BUILD_DIR

# install_packages LIST... installs the missing Debian packages of each scripts/packages/LIST.txt.
install_packages() {
  local packages missing=() package as_root=()
  mapfile -t packages < <(printf 'scripts/packages/%s.txt\n' "$@" | xargs grep -hv '^#' | sort -u)
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here. Install your system's equivalents of: ${packages[*]}" >&2
    return
  fi
  for package in "${packages[@]}"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  (($(id -u) == 0)) || as_root=(sudo)
  echo "Some packages are missing. This will now run" \
    "\`${as_root[*]}${as_root[*]:+ }apt-get install ${missing[*]}\`" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# become_root REASON ARGUMENT... runs the script again through sudo, unless it already runs as root.
become_root() {
  (($(id -u) != 0)) || return 0
  echo "This will now run again through sudo, $1" >&2
  exec sudo --preserve-env=EMBAG_BUILD_DIR "scripts/${0##*/}" "${@:2}"
}

# Makes .venv and installs uv there. uv installs in seconds what takes pip minutes.
install_uv() {
  local version=0.14.0 # Pinned, since its flags change between releases.
  [[ $(.venv/bin/uv --version 2>/dev/null) != "uv $version "* ]] || return 0
  echo "Installing uv into .venv, and then Python packages with it" >&2
  /usr/bin/python3 -m venv .venv
  .venv/bin/pip install --quiet "uv==$version"
}

# install_python_packages FILE... installs these requirements files into .venv.
install_python_packages() {
  install_uv
  .venv/bin/uv pip install --quiet --system-certs --python .venv/bin/python "${@/#/--requirement=}"
}

# install_own_environment FOLDER ARGUMENT... is for packages that conflict with those of .venv.
# It makes an environment in FOLDER, and passes the arguments to `uv pip install`.
install_own_environment() {
  install_uv
  [[ -x $1/bin/python ]] || .venv/bin/uv venv --quiet --python .venv/bin/python "$1"
  .venv/bin/uv pip install --quiet --system-certs --python "$1/bin/python" "${@:2}"
}

# Configures the build folder. Arguments go to CMake.
configure() {
  cmake -S . -B "$EMBAG_BUILD_DIR" -G Ninja --log-level=WARNING "$@"
}

# Builds the targets given.
build() {
  cmake --build "$EMBAG_BUILD_DIR" --parallel "$(nproc)" --target "$@"
}
