option(FUNCOL_FUZZ "Build the libFuzzer programs, which need Clang" OFF)

funcol_add_test(
  fuzz_test
  SOURCES case_files.cc checkpoint_files.cc mutate.cc seeded_test.cc store_frames.cc trace_files.cc
  LIBRARIES funcol_tools)
set(checkpoint_includes ${PROJECT_SOURCE_DIR}/funcol ${PROJECT_SOURCE_DIR}/funcol/include
                        ${PROJECT_SOURCE_DIR}/mesh)
target_include_directories(fuzz_test PRIVATE ${checkpoint_includes})

if(NOT FUNCOL_FUZZ)
  return()
endif()

add_custom_target(fuzzers)

# The program fuzz_NAME, from NAME.cc and those sources of the targets FROM whose paths match
# MATCHING, less the commands and what starts jobs. Only these are instrumented; LIBRARIES supply
# what they refer to.
function(funcol_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 fuzzer "" "MATCHING" "FROM;LIBRARIES")
  set(program fuzz_${name})
  add_executable(${program} ${name}.cc fuzzer_main.cc mutate.cc)
  foreach(target IN LISTS fuzzer_FROM)
    get_target_property(folder ${target} SOURCE_DIR)
    get_target_property(sources ${target} SOURCES)
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
      if(path MATCHES "^(${fuzzer_MATCHING})\\.cc$" AND NOT path MATCHES "_command\\.cc$|/job/")
        target_sources(${program} PRIVATE ${source})
      endif()
    endforeach()
  endforeach()
  funcol_set_build_options(${program})
  set(sanitizers -fsanitize=fuzzer,address,undefined)
  target_compile_options(${program} PRIVATE -O1 -g1 ${sanitizers} -fno-sanitize-recover=all)
  target_link_options(${program} PRIVATE ${sanitizers})
  target_compile_definitions(${program} PRIVATE FUZZ_TARGET=${name})
  target_include_directories(${program} PRIVATE .. ${PROJECT_SOURCE_DIR}/tools
                                                ${PROJECT_SOURCE_DIR}/process_group
                                                ${PROJECT_SOURCE_DIR}/process_group/include)
  target_link_libraries(${program} PRIVATE ${fuzzer_LIBRARIES} ${FUNCOL_PUBLIC_LIBRARIES}
                                           absl::int128 absl::str_format absl::strings)
  add_dependencies(fuzzers ${program})
endfunction()

funcol_add_fuzzer(
  store_frames
  FROM funcol_store_layer funcol_base_layer
  MATCHING "process_group/(store/(protocol|request_parser|secret|service)|base/status)"
  LIBRARIES OpenSSL::Crypto)
# A case that has been read holds the code that would run it, and so refers to the library.
funcol_add_fuzzer(
  case_files
  FROM funcol_tools funcol_programs
  MATCHING "tools/workload/.*|tools/common/(json|output)"
  LIBRARIES funcol_tool_devices nlohmann_json::nlohmann_json)
funcol_add_fuzzer(
  trace_files
  FROM funcol_tools funcol_base_layer funcol_diagnostics_layer
  MATCHING "tools/trace/.*|tools/common/(json|output)|process_group/base/(file_descriptor|lists|status)|.*/wait_graph"
  LIBRARIES nlohmann_json::nlohmann_json Threads::Threads)
funcol_add_fuzzer(
  checkpoint_files
  FROM funcol_checkpoint_layer funcol_tensor_layer funcol_base_layer
  MATCHING "mesh/checkpoint/(checksum|file|grid|index|json|safetensors)|funcol/ops/region|process_group/base/(file_descriptor|lists|status)"
  LIBRARIES nlohmann_json::nlohmann_json)
target_include_directories(fuzz_checkpoint_files PRIVATE ${checkpoint_includes})
target_include_directories(fuzz_checkpoint_files SYSTEM PRIVATE ${FUNCOL_XXHASH_INCLUDE_DIR})
