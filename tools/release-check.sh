# shellcheck shell=bash
# The part of tools/dev that checks a release on other compilers, libraries and processors.
# shellcheck disable=SC2154 # tools/dev sets the lists of packages and options.

readonly release_parts=(clang aarch64 slow-tests fetch-content)
readonly arm64_packages=(libabsl-dev libspdlog-dev catch2 libcli11-dev nlohmann-json3-dev
  libxxhash-dev libssl-dev libfabric-dev libdnnl-dev libopenblas-pthread-dev)

release_check_clang() {
  local libraries=$PWD/build-conda
  install_missing clang-19 libomp-19-dev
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
}

# unpack_arm64_packages SYSROOT. apt gets lists of its own, so the machine's packages stay as they are.
unpack_arm64_packages() {
  local sysroot=$1 state=$1.apt file target
  if [[ -f $sysroot/packages && $(<"$sysroot/packages") == "${arm64_packages[*]}" ]]; then return; fi
  local -r apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64
    -o Dir::State::lists="$state/lists" -o Dir::State::status="$state/status"
    -o Dir::Cache="$state" -o Dir::Cache::archives="$state/archives")
  say "unpacking arm64 packages into $sysroot"
  rm -rf "$sysroot" "$state"
  mkdir -p "$sysroot" "$state"/{lists,archives}/partial
  touch "$state/status"
  "${apt[@]}" update || say "could not update all the lists of arm64 packages"
  "${apt[@]}" install -y --download-only --no-install-recommends "${arm64_packages[@]}"
  for file in "$state"/archives/*.deb; do dpkg-deb --extract "$file" "$sysroot"; done
  # An absolute link would lead out of the sysroot.
  find "$sysroot" -lname '/*' -printf '%p\0%l\0' |
    while read -r -d '' file && read -r -d '' target; do ln -sfn "$sysroot$target" "$file"; done
  # Installing OpenBLAS would make these links, through update-alternatives.
  ln -s openblas-pthread "$sysroot/usr/include/aarch64-linux-gnu/openblas"
  ln -s openblas-pthread/libopenblas.so{,.0} "$sysroot/usr/lib/aarch64-linux-gnu"
  rm -rf "$state"
  echo "${arm64_packages[*]}" >"$sysroot/packages"
}

# emulate PAGE_BYTES PROGRAM [ARGUMENT...], where PROGRAM lies in build-aarch64/.
emulate() {
  local -r began=$SECONDS
  QEMU_PAGESIZE=$1 timeout 30m qemu-aarch64 "build-aarch64/$2" "${@:3}"
  say "$2 passed with pages of $1 bytes in $((SECONDS - began)) s"
}

check_emulated_page_size() {
  # The loader shows the entry that getpagesize() returns. qemu 9 and later ignore the variable.
  local shown
  shown=$(QEMU_PAGESIZE=$1 qemu-aarch64 -E LD_SHOW_AUXV=1 build-aarch64/bin/funcol --version)
  if ! grep -qx "AT_PAGESZ: *$1" <<<"$shown"; then
    say "this qemu cannot give a program pages of $1 bytes; Debian 12's can"
    exit 1
  fi
}

# run_emulated_tests PAGE_BYTES CORE. On one core, ranks sleep rather than spin, which is faster here.
run_emulated_tests() {
  local -r options=(--warn NoAssertions)
  taskset --cpu-list --pid "$2" "$BASHPID" >/dev/null
  emulate "$1" tests/bin/internals_test "${options[@]}"
  emulate "$1" tests/bin/library_test "${options[@]}"
  emulate "$1" tests/bin/library_process_test "${options[@]}" \
    'A child reads *,Nothing that a child *,A fork *'
  emulate "$1" tests/bin/matmul_test "${options[@]}" --filenames-as-tags \
    '[#host_test],[#float8_test],[#plain_test]'
}

# Jobs of several processes, which this machine's own launcher starts.
run_emulated_jobs() {
  local -r launch=(timeout 10m build/bin/funcol run -n 3 --) stress=(stress --cases 30 --seed 1)
  say "a job on one host with pages of 64 KiB"
  QEMU_PAGESIZE=65536 "${launch[@]}" qemu-aarch64 build-aarch64/bin/funcol "${stress[@]}" --backend shm
  say "a job on three hosts: this machine's processor, and aarch64 with each size of page"
  # shellcheck disable=SC2016 # Each rank's shell expands these.
  "${launch[@]}" bash -c '
    ((RANK > 0)) || exec build/bin/funcol "$@"
    QEMU_PAGESIZE=$((RANK == 1 ? 4096 : 65536)) exec qemu-aarch64 build-aarch64/bin/funcol "$@"
  ' rank "${stress[@]}" --backend net
}

release_check_aarch64() {
  local -r sysroot=$PWD/build-aarch64/sysroot
  local cores status
  install_missing g++-aarch64-linux-gnu qemu-user
  unpack_arm64_packages "$sysroot"
  # Grace and Graviton 3 have Armv8.4, whose complex instructions tempt the compiler to fuse more.
  build build-aarch64 funcol_installed -DCMAKE_TOOLCHAIN_FILE="$PWD/cmake/aarch64-linux-gnu.cmake" \
    -DCMAKE_SYSROOT="$sysroot" -DCMAKE_CXX_FLAGS=-march=armv8.4-a -DFUNCOL_NCCL=OFF -DFUNCOL_NET=ON \
    -DFUNCOL_MATMUL=ON -DFUNCOL_WARNINGS_AS_ERRORS=ON
  cmake --build build-aarch64 --parallel "$(nproc)" \
    --target internals_test library_test library_process_test matmul_test
  build build funcol_command

  # Pointer authentication is slow to emulate.
  local -x QEMU_LD_PREFIX=$sysroot QEMU_CPU=max,pauth=off
  check_emulated_page_size 4096
  check_emulated_page_size 65536
  cores=$(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status)
  # Both at once, by a pipe that carries nothing, as in `overlap`.
  set +e
  # shellcheck disable=SC2260
  (set -e && run_emulated_tests 4096 "${cores%%[,-]*}") >&2 |
    (set -e && run_emulated_tests 65536 "${cores##*[,-]}")
  status=$?
  set -e
  ((status == 0)) || exit "$status"
  run_emulated_jobs
  say "skipped on aarch64: the tests that start ranks with funcol run, as qemu-user has no subreapers"
  say "skipped on aarch64: the tests in which a rank dies, as qemu-user has no robust futexes"
  say "skipped on aarch64: the other tests of products, and the suite between hosts, for their time"
}

release_check_slow_tests() {
  build build all
  ctest --test-dir build "${ctest_options[@]}" --no-tests=ignore -L release
}

release_check_fetch_content() {
  build build funcol_command
  cmake -DSETTINGS="$PWD/build/tests/package/settings.cmake" -DSCRATCH_DIR="$(mktemp -d)" \
    -DFUNCOL="$PWD/build/bin/funcol" -P tests/package/fetch_test.cmake
}

# release_check [PART...]
release_check() {
  local parts=("$@") part began
  ((${#parts[@]} > 0)) || parts=("${release_parts[@]}")
  for part in "${parts[@]}"; do
    if [[ $part == *' '* || " ${release_parts[*]} " != *" $part "* ]]; then
      say "unknown part \"$part\"; the parts are ${release_parts[*]}"
      exit 2
    fi
  done
  install_missing "${build_packages[@]}" "${test_packages[@]}"
  for part in "${parts[@]}"; do
    began=$SECONDS
    "release_check_${part//-/_}"
    say "the part $part passed in $((SECONDS - began)) s"
  done
  say "the release's checks passed: ${parts[*]}"
}
