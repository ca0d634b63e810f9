# shellcheck shell=bash
# The part of tools/dev that checks a release on other compilers, libraries and processors.
# shellcheck disable=SC2154 # tools/dev sets the lists of packages and options.

release_check() {
  local libraries=$PWD/build-conda
  install_missing "${build_packages[@]}" "${test_packages[@]}" clang-19 libomp-19-dev
  if ! command -v micromamba >/dev/null; then
    say "release-check needs micromamba, for conda-forge's libraries"
    exit 1
  fi
  micromamba create --quiet --yes -p "$libraries" -c conda-forge libabseil spdlog 'catch2>=3' \
    nlohmann_json xxhash
  # These were built against the newer C++ library that lies beside them.
  local -r linking="-L$libraries/lib -Wl,-rpath,$libraries/lib"
  LDFLAGS=$linking build build-clang all \
    -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_PREFIX_PATH="$libraries" -DBUILD_SHARED_LIBS=ON \
    -DFUNCOL_NCCL=OFF -DFUNCOL_NET=OFF -DFUNCOL_WARNINGS_AS_ERRORS=ON -DCMAKE_CXX_SCAN_FOR_MODULES=OFF
  LDFLAGS=$linking ctest --test-dir build-clang "${ctest_options[@]}"

  build build all
  ctest --test-dir build "${ctest_options[@]}" --no-tests=ignore -L release
  cmake -DSETTINGS="$PWD/build/tests/package/settings.cmake" -DSCRATCH_DIR="$(mktemp -d)" \
    -DFUNCOL="$PWD/build/bin/funcol" -P tests/package/fetch_test.cmake
  say "the release's checks passed"
}
