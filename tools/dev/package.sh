# Writes the source package and the wheel, and tests the ways of installing Plait.

packaging=$state/package

install_packaging() {
  # This Python has no library beside it that an extra should bring.
  install_packages "$packaging/env" python=3.13 pip
  "$packaging/env/bin/python" -m pip install --quiet build==1.6.* auditwheel==6.8.* patchelf wheel
}

write_source_package() {
  local work=$1
  mkdir -p "$work/source" "$work/clones"
  git ls-files -z --cached --others --exclude-standard |
    tar --create --null --files-from - --ignore-failed-read | tar --extract --directory "$work/source"
  (cd "$work/clones" && cmake -P "$work/source/cmake/vendor.cmake")
  python -m build --sdist --outdir "$work/dist" "$work/source"
}

# It is built from the source package, with git forbidden to reach anything.
write_wheel() {
  local work=$1
  GIT_ALLOW_PROTOCOL=none CC=$environment/bin/gcc CXX=$environment/bin/g++ CMAKE_PREFIX_PATH=$environment \
    python -m pip wheel --verbose --no-deps --no-cache-dir --wheel-dir "$work/raw" "$work"/dist/*.tar.gz \
    -Cbuild-dir=build -Ccmake.define.PLAIT_DEPENDENCIES=fetched -Ccmake.define.PLAIT_MPI=OFF \
    -Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON
  # conda's compiler records its own folder of libraries in all that it links.
  python -m wheel unpack --dest "$work/unpacked" "$work"/raw/*.whl
  patchelf --remove-rpath "$work"/unpacked/*/plait/_core*.so
  python -m wheel pack --dest-dir "$work/raw" "$work"/unpacked/*
  auditwheel repair --wheel-dir "$work/dist" "$work"/raw/*.whl
}

package() {
  local work=$root/build-package
  cd "$root"
  case ${1:-test} in test) ;; *) refuse ;; esac
  install_once package install_packaging
  export CMAKE_C_COMPILER_LAUNCHER=$environment/bin/ccache CMAKE_CXX_COMPILER_LAUNCHER=$environment/bin/ccache
  rm -rf "$work"
  mkdir -p "$work/tmp"
  (
    export PATH=$packaging/env/bin:$PATH TMPDIR=$work/tmp PYTHONPATH=
    write_source_package "$work"
    write_wheel "$work"
  ) >&2
  ls "$work"/dist/*
  [ $# -gt 0 ] || return 0
  python -m pytest tests/packages "${@:2}"
}
