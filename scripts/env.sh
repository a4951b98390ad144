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

install_toolchain() {
  local installer
  echo "Installing the toolchain into $toolchain (about 3 GB, once)" >&2
  rm -rf "$toolchain"
  if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
    installer=$cache/micromamba
    [[ -x $installer ]] || fetch_micromamba
  fi
  # The installers write a temporary file beside the specification, so keep that out of the tree.
  cp "$root/environment.yml" "$cache/environment.yml"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache/mamba} \
    "$installer" env create --quiet --prefix "$toolchain" --file "$cache/environment.yml" >&2
  touch "$toolchain/.complete"
}

if [[ $(uname -sm) != "Linux x86_64" ]]; then
  echo "environment.yml is for Linux on x86-64, and this is $(uname -sm)." >&2
  exit 1
fi
if [[ ! -e $toolchain/.complete ]]; then
  mkdir -p "$cache"
  (
    flock 9
    [[ -e $toolchain/.complete ]] || install_toolchain
  ) 9>"$cache/install.lock"
fi

export PATH=$toolchain/bin:$PATH
export CMAKE_PREFIX_PATH=$toolchain
export CC=$toolchain/bin/gcc CXX=$toolchain/bin/g++
export CUDACXX=$toolchain/bin/nvcc CUDAHOSTCXX=$toolchain/bin/g++
export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$root
# A system-wide CUDA or Python must not leak into the build.
unset CUDA_HOME CUDA_PATH LIBRARY_PATH CPATH PYTHONPATH PYTHONHOME
cd "$root" || exit
