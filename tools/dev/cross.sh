# Builds for macOS and Windows with zig's Clang, and runs the Windows build under Wine.

zig=$state/zig

install_zig() {
  local tool
  pip_install --target "$zig" ziglang==0.15.2
  # CMake wants each tool to be one program.
  mkdir -p "$zig/bin"
  for tool in cc c++ rc ar ranlib; do
    printf '#!/bin/sh\nexec "$(dirname "$0")/../ziglang/zig" %s "$@"\n' "$tool" >"$zig/bin/zig-$tool"
    chmod +x "$zig/bin/zig-$tool"
  done
}

# install_wheels FOLDER PLATFORM PACKAGE... unpacks another system's wheels.
install_wheels() {
  pip_install --no-deps --only-binary :all: --target "$1" --platform "${@:2}"
}

install_macos() {
  CONDA_SUBDIR=osx-arm64 install_packages "$state/macos/target" zlib
  install_wheels "$state/macos/target" macosx_11_0_arm64 'wgpu==0.33.*'
}

install_windows() {
  local prefix=$state/windows package
  CONDA_SUBDIR=win-64 install_packages "$prefix/target" --no-deps zlib libzlib
  install_wheels "$prefix/target" win_amd64 'wgpu==0.33.*' 'scipy-openblas32==0.3.*'

  # conda-forge has no Wine, and no GoogleTest for this compiler. Debian's packages need no root
  # when they are only unpacked.
  command -v apt-get >/dev/null || fail "cross windows needs the apt-get of Debian or Ubuntu, for Wine"
  (cd "$prefix" && apt-get download --quiet=2 wine64 libwine libz-mingw-w64 libunwind8 googletest)
  for package in "$prefix"/*.deb; do dpkg --extract "$package" "$prefix" && rm "$package"; done
  ln -sf wineserver64 "$prefix/usr/lib/wine/wineserver"
  cp "$prefix"/usr/x86_64-w64-mingw32/lib/zlib1.dll "$prefix"/usr/lib/*/wine/x86_64-windows/
}

test_under_wine() {
  local prefix=$state/windows build=$root/build-windows folder
  export WINEPREFIX=$build/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= LC_ALL=C.UTF-8
  export WINEPATH="$build/src;$prefix/target/Library/bin;$prefix/target/scipy_openblas32/lib"
  export LD_LIBRARY_PATH=$prefix/usr/lib/x86_64-linux-gnu
  ctest --test-dir "$build" --output-on-failure "$@"
  [ $# -eq 0 ] || return 0
  folder=$build/données-模型
  mkdir -p "$folder"
  cp README.md "$folder/читай.md"
  "$prefix/usr/lib/wine/wine64" "$build/examples/train_transformer.exe" --device cpu --steps 30 \
    --sample 60 --text "$folder" --out "$folder/重み.safetensors"
}

cross() {
  cd "$root"
  case ${1:-} in macos | windows) ;; *) refuse ;; esac
  install_once zig install_zig
  install_once "$1" "install_$1"
  build_preset "$1" all
  [ "$1" = macos ] || test_under_wine "${@:2}"
}
