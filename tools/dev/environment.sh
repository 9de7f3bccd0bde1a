# Installs the tools into .dev/, and puts them on the paths.

state=$root/.dev
environment=$state/env
peers=$state/peers

install_packages() {
  local prefix=$1 client
  shift
  for client in micromamba mamba conda; do
    if command -v "$client" >/dev/null; then
      "$client" create --yes --quiet --prefix "$prefix" --override-channels \
        --channel conda-forge "$@"
      return
    fi
  done
  if ! python3 -m pip --version >/dev/null 2>&1; then
    echo "dev: needs one of micromamba, mamba, conda, or python3 with pip" >&2
    return 1
  fi
  python3 -m pip install --quiet --upgrade --target "$state/rattler" py-rattler
  PYTHONPATH=$state/rattler python3 "$root/tools/make_environment.py" "$prefix" "$@"
}

pip_install() { python -m pip install --quiet "$@"; }

# install_once NAME FUNCTION lets the function fill .dev/NAME, again whenever its text has changed.
install_once() {
  local prefix=$state/$1
  ! declare -f "$2" | cmp -s - "$prefix/recipe.txt" || return 0
  echo "dev: installing tools into .dev/$1" >&2
  rm -rf "$prefix"
  mkdir -p "$prefix"
  "$2" >&2
  declare -f "$2" >"$prefix/recipe.txt"
}

enter_environment() {
  local list=$root/tools/packages.txt requirements=$root/tools/requirements.txt packages
  if ! cat "$list" "$requirements" | cmp -s - "$environment/packages.txt"; then
    echo "dev: installing the compiler and libraries into .dev/env" >&2
    mapfile -t packages < <(grep -vE '^(#|$)' "$list")
    rm -rf "$environment" "$peers" "$root/build/CMakeCache.txt"
    mkdir -p "$state"
    install_packages "$environment" "${packages[@]}" >&2
    "$environment/bin/python" -m pip install --quiet --requirement "$requirements" >&2
    cat "$list" "$requirements" >"$environment/packages.txt"
  fi
  export PATH=$environment/bin:$PATH
  export PYTHONPATH=$root/build/python${PYTHONPATH:+:$PYTHONPATH}
  # Mesa's software Vulkan, which serves WebGPU where there is no GPU.
  export VK_ADD_DRIVER_FILES=$environment/share/vulkan/icd.d${VK_ADD_DRIVER_FILES:+:$VK_ADD_DRIVER_FILES}
  export CCACHE_BASEDIR=$root CCACHE_COMPILERCHECK=content
}

enter_peers() {
  local list=$root/bench/requirements.txt
  if ! cmp -s "$list" "$peers/requirements.txt"; then
    echo "dev: installing the peers into .dev/peers" >&2
    python -m venv --system-site-packages "$peers"
    "$peers/bin/python" -m pip install --quiet --requirement "$list" >&2
    cp "$list" "$peers/requirements.txt"
  fi
  export PATH=$peers/bin:$PATH
  # PyTorch would load the system's C++ library, which may be too old for the environment's SciPy.
  export LD_PRELOAD=$environment/lib/libstdc++.so.6${LD_PRELOAD:+:$LD_PRELOAD}
}
