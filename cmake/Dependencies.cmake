# Checks the compiler, and finds the libraries that are not optional.

set(compiler_remedy "Name a newer compiler with -DCMAKE_CXX_COMPILER.")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  funcol_require_version(g++ ${CMAKE_CXX_COMPILER} ${CMAKE_CXX_COMPILER_VERSION} "${compiler_remedy}")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  funcol_require_version(Clang ${CMAKE_CXX_COMPILER} ${CMAKE_CXX_COMPILER_VERSION} "${compiler_remedy}")
endif()

function(funcol_require_library name debian_package location version)
  funcol_require_version(
    ${name} "${location}" "${version}"
    "Install ${debian_package}, or name the prefix of another copy with -DCMAKE_PREFIX_PATH in a new build folder.")
endfunction()

# Not by find_package's own check, since Abseil's package accepts only its exact version, and
# Catch2's only its major version.
macro(funcol_require_package package name debian_package)
  find_package(${package} QUIET)
  set(location "")
  if(${package}_FOUND)
    set(location "${${package}_CONFIG}")
  endif()
  funcol_require_library(${name} ${debian_package} "${location}" "${${package}_VERSION}")
endmacro()

# The system's packages come before those of a conda environment, which CMake finds through PATH and
# which the system's compiler may be too old for.
set(users_prefixes "$ENV{CMAKE_PREFIX_PATH}")
if(PROJECT_IS_TOP_LEVEL)
  set(ENV{CMAKE_PREFIX_PATH} "${users_prefixes}:/usr/local:/usr")
endif()

find_package(Threads REQUIRED)
funcol_require_package(absl Abseil libabsl-dev)
funcol_require_package(spdlog spdlog libspdlog-dev)
find_package(OpenSSL QUIET COMPONENTS Crypto)
funcol_require_library(OpenSSL libssl-dev "${OPENSSL_CRYPTO_LIBRARY}" "${OPENSSL_VERSION}")
# Only the headers of the others are used, so a program that links funcol needs none of them.
funcol_require_package(nlohmann_json nlohmann/json nlohmann-json3-dev)
find_path(FUNCOL_XXHASH_INCLUDE_DIR xxhash.h)
funcol_header_version(xxhash_version ${FUNCOL_XXHASH_INCLUDE_DIR}/xxhash.h XXH_VERSION_MAJOR
                      XXH_VERSION_MINOR XXH_VERSION_RELEASE)
funcol_require_library(xxHash libxxhash-dev "${FUNCOL_XXHASH_INCLUDE_DIR}" "${xxhash_version}")
if(FUNCOL_BUILD_TOOLS OR FUNCOL_BUILD_TESTS)
  funcol_require_package(CLI11 CLI11 libcli11-dev)
endif()
if(FUNCOL_BUILD_TESTS)
  funcol_require_package(Catch2 Catch2 catch2)
endif()

set(ENV{CMAKE_PREFIX_PATH} "${users_prefixes}")
