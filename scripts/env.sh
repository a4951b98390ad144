# shellcheck shell=bash
# Sourced by the other scripts: installs environment.yml once, outside the checkout, and puts it
# on PATH. Set GPUFERRY_CACHE to choose where it goes.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${GPUFERRY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpuferry}
toolchain=$cache/env-$(sha256sum <"$root/environment.yml" | cut -c1-12)

fetch_micromamba() {
  local release=https://github.com/mamba-org/micromamba-releases/releases/download/2.3.3-0
  local url=$release/micromamba-linux-64 part=$cache/micromamba.part
  echo "No micromamba, mamba or conda found; fetching $url" >&2
  if command -v curl >/dev/null; then
    curl -fsSL --connect-timeout 20 -o "$part" "$url"
  elif command -v wget >/dev/null; then
    wget -q -T 20 -t 2 -O "$part" "$url"
  else
    echo "Neither curl nor wget is installed." >&2
    false
  fi || {
    rm -f "$part"
    echo "Could not fetch micromamba. Install micromamba, mamba or conda and run this again." >&2
    return 1
  }
  chmod +x "$part"
  mv "$part" "$cache/micromamba"
}

# Usage: install_environment PREFIX COMMAND..., where COMMAND is the installer's, such as `create`.
install_environment() {
  local prefix=$1 log=$cache/install.log installer
  shift
  rm -rf "$prefix"
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    installer=$cache/micromamba
    [[ -x $installer ]] || fetch_micromamba || return
  fi
  # The solver refuses CUDA 13 beside an older driver, but building and the CPU backend need none.
  # The output goes to a file because --quiet hides errors too.
  if ! CONDA_OVERRIDE_CUDA=13.0 CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache/mamba} \
    "$installer" "$@" --prefix "$prefix" &>"$log"; then
    tail -n 40 "$log" >&2
    echo "${installer##*/} could not install $prefix. Its whole output is in $log" >&2
    return 1
  fi
  touch "$prefix/.complete"
}

install_toolchain() {
  echo "Installing the toolchain into $toolchain (about 3 GB, once)" >&2
  # The installers write a temporary file beside the specification, so keep that out of the tree.
  cp "$root/environment.yml" "$cache/environment.yml" &&
    install_environment "$toolchain" env create --file "$cache/environment.yml"
}

# A user's own shell may be reading this: `exit` would close it, and `set -e` may be off.
if [[ $(uname -sm) != "Linux x86_64" ]]; then
  echo "environment.yml is for Linux on x86-64, and this is $(uname -sm)." >&2
  return 1
fi
if [[ ! -e $toolchain/.complete ]]; then
  mkdir -p "$cache" || return
  (
    flock 9
    [[ -e $toolchain/.complete ]] || install_toolchain
  ) 9>"$cache/install.lock" || return
fi

export PATH=$toolchain/bin:$PATH
export CMAKE_PREFIX_PATH=$toolchain
export CC=$toolchain/bin/gcc CXX=$toolchain/bin/g++
export CUDACXX=$toolchain/bin/nvcc CUDAHOSTCXX=$toolchain/bin/g++
export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$root
# A system-wide CUDA or Python must not leak into the build.
unset CUDA_HOME CUDA_PATH LIBRARY_PATH CPATH PYTHONPATH PYTHONHOME
cd "$root" || return
