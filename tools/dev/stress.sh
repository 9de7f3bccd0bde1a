# Runs the tests under sanitizers, fuzzers and an emulated Arm processor.

arm=$state/arm

install_arm_tools() {
  local list=$root/tools/packages.txt pins
  ! cmp -s "$list" "$arm/packages.txt" || return 0
  echo "dev: installing a cross-compiler, qemu and Arm's Python into .dev/arm" >&2
  rm -rf "$arm"
  mkdir -p "$arm"
  install_packages "$arm/host" gxx_impl_linux-aarch64=14.3 qemu-execve-aarch64=10.2
  CONDA_SUBDIR=linux-aarch64 install_packages "$arm/target" python=3.12 libopenblas libstdcxx zlib
  mapfile -t pins < <(sed -nE 's/^(pytest|pytest-xdist|numpy|scipy|ml_dtypes|safetensors|mpmath)=/&=/p' "$list")
  python -m pip install --quiet --only-binary :all: --platform manylinux_2_28_aarch64 \
    --platform manylinux2014_aarch64 --target "$arm/target/lib/python3.12/site-packages" \
    "${pins[@]}" --requirement "$root/tools/requirements.txt"
  cp "$list" "$arm/packages.txt"
}

test_on_arm() {
  local qemu=$arm/host/bin/qemu-execve-aarch64
  install_arm_tools
  build_preset arm _core
  [ $# -gt 0 ] || set -- "@tests/python/kernel_tests.txt"
  # NumPy's own products, which are the tests' reference, are wrong with qemu's SVE and SME.
  QEMU_CPU=max,sve=off,sme=off,pauth=off QEMU_EXECVE=$qemu \
    QEMU_LD_PREFIX=$arm/host/aarch64-conda-linux-gnu/sysroot PYTHONPATH=$root/build-arm/python \
    "$qemu" "$arm/target/bin/python" -m pytest --numprocesses auto "$@"
}

stress() {
  cd "$root"
  local programs=(plait_tests stress_tests) program parser
  case ${1:-} in
    address | thread)
      [ "$1" = thread ] || programs+=(registered_backend_tests allocation_tests)
      build_preset "$1" "${programs[@]}"
      for program in "${programs[@]}"; do "build-$1/tests/cpp/$program" --gtest_brief=1; done
      [ "$1" = address ] || return 0
      build_preset address _core
      # The interpreter is not built with the sanitizers, and frees little when it ends.
      LD_PRELOAD="$(clang-22 -print-file-name=libclang_rt.asan-"$(uname -m)".so) $environment/lib/libstdc++.so.6" \
        ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONPATH=$root/build-address/python \
        python -m pytest --numprocesses auto -m "not large and not whole_build" "${@:2}"
      ;;
    fuzz)
      build_preset address fuzz_parsers
      for parser in npy npz safetensors gguf mtx einsum; do
        mkdir -p "build-address/corpus/$parser"
        PLAIT_FUZZ=$parser build-address/tests/cpp/fuzz_parsers -max_total_time="${2:-600}" -timeout=10 \
          -rss_limit_mb=2048 -verbosity=0 -print_final_stats=1 -artifact_prefix=build-address/ \
          "build-address/corpus/$parser"
      done
      ;;
    arm) test_on_arm "${@:2}" ;;
    *) refuse ;;
  esac
}
