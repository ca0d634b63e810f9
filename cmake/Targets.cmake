# How funcol's own targets are built. Nothing here reaches a project that includes funcol.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()

set(FUNCOL_PUBLIC_LIBRARIES absl::any_invocable absl::function_ref absl::span absl::status
                            absl::statusor absl::time)
set(FUNCOL_PRIVATE_LIBRARIES absl::inlined_vector absl::strings spdlog::spdlog Threads::Threads
                             OpenSSL::Crypto ${CMAKE_DL_LIBS})

function(funcol_set_build_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor
                                           $<$<BOOL:${FUNCOL_WARNINGS_AS_ERRORS}>:-Werror>)
  if(FUNCOL_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${FUNCOL_SANITIZE}
                                             -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE -fsanitize=${FUNCOL_SANITIZE})
  endif()
endfunction()

# One layer of the library. It sees the headers of the layer BELOW and of no layer above.
function(funcol_add_layer target)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "BELOW" "SOURCES")
  add_library(${target} OBJECT ${layer_SOURCES})
  funcol_set_build_options(${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  target_include_directories(${target} PUBLIC include .)
  target_link_libraries(${target} PUBLIC ${layer_BELOW} ${FUNCOL_PUBLIC_LIBRARIES}
                                         ${FUNCOL_PRIVATE_LIBRARIES})
  target_sources(funcol PRIVATE $<TARGET_OBJECTS:${target}>)
  target_include_directories(funcol PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  install(DIRECTORY include/ TYPE INCLUDE)
endfunction()
