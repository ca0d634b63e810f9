# Configures funcol with one dependency after another made to look too old.
cmake_minimum_required(VERSION 3.22)
include(${SETTINGS})

file(REMOVE_RECURSE ${SCRATCH_DIR})
set(old ${SCRATCH_DIR}/old)

# The configuration must end with `status` and print `expected`. Further arguments go to CMake.
function(expect status expected)
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env HOME=${SCRATCH_DIR} ${CMAKE_COMMAND} -S ${SOURCE_DIR} -B
            ${SCRATCH_DIR}/build -G "${GENERATOR}" -DCMAKE_CXX_COMPILER=${COMPILER}
            "-DCMAKE_PREFIX_PATH=${DEPENDENCY_PREFIXES}" -U*_DIR -UFUNCOL_* -UCMAKE_PROJECT_INCLUDE
            -DFUNCOL_NCCL=OFF ${ARGN}
    TIMEOUT 180 RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE output)
  # CMake breaks the lines of an error.
  string(REGEX REPLACE "[ \n]+" " " output "${output}")
  if(NOT result EQUAL status OR NOT output MATCHES "${expected}")
    message(FATAL_ERROR "With ${ARGN}, expected ${status} and \"${expected}\", but got ${result}:\n${output}")
  endif()
endfunction()

function(expect_refusal name version)
  expect(1 "${name} [0-9.]+ or later is needed, and ${version} was found" ${ARGN})
endfunction()

function(expect_package_refusal package name version)
  file(WRITE ${old}/${package}Config.cmake "")
  file(WRITE ${old}/${package}ConfigVersion.cmake "set(PACKAGE_VERSION ${version})")
  expect_refusal(${name} ${version} -D${package}_DIR=${old})
endfunction()

file(WRITE ${old}/compiler.cmake "set(CMAKE_CXX_COMPILER_VERSION 10.5.0)")
expect_refusal("(g[+][+]|Clang)" 10.5.0 -DCMAKE_PROJECT_INCLUDE=${old}/compiler.cmake)
expect_package_refusal(absl Abseil 20200923)
expect_package_refusal(spdlog spdlog 1.5.0)
expect_package_refusal(nlohmann_json nlohmann/json 3.7.3)
expect_package_refusal(CLI11 CLI11 1.9.1)
expect_package_refusal(Catch2 Catch2 2.9.1)
file(WRITE ${old}/xxhash.h
     "#define XXH_VERSION_MAJOR    0\n#define XXH_VERSION_MINOR    7\n#define XXH_VERSION_RELEASE  3\n")
expect_refusal(xxHash 0.7.3 -DFUNCOL_XXHASH_INCLUDE_DIR=${old})

file(WRITE ${old}/oneapi/dnnl/dnnl_version.h "#define DNNL_VERSION_MAJOR 1\n#define DNNL_VERSION_MINOR 8\n")
expect_refusal(oneDNN 1.8 -DFUNCOL_MATMUL=ON -DFUNCOL_ONEDNN_INCLUDE_DIR=${old})

file(WRITE ${old}/include/rdma/fabric.h "#define FI_MAJOR_VERSION 1\n#define FI_MINOR_VERSION 11\n")
set(old_libfabric -DFUNCOL_LIBFABRIC_INCLUDE_DIR=${old}/include -DFUNCOL_BUILD_TESTS=OFF -DFUNCOL_MATMUL=OFF)
expect_refusal(libfabric 1.11 ${old_libfabric} -DFUNCOL_NET=ON)
expect(0 "building without the backend net.* 1.11 was found" ${old_libfabric})

# The library that tools/dev installs takes the place of an old one.
file(WRITE ${SCRATCH_DIR}/.local/share/funcol/libfabric/lib/libfabric.so.1 "")
expect(0 "Generating done" ${old_libfabric} -DFUNCOL_NET=ON)
file(READ ${SCRATCH_DIR}/build/compile_commands.json commands)
if(NOT commands MATCHES "/share/funcol/libfabric/lib/libfabric.so.1")
  message(FATAL_ERROR "The build would not load the libfabric that tools/dev installed")
endif()
string(FIND "${commands}" "${old}/include" found)
if(found EQUAL -1)
  message(FATAL_ERROR "The build would not use the headers of libfabric that it was given")
endif()
file(REMOVE_RECURSE ${SCRATCH_DIR})
