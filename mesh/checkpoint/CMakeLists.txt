funcol_add_layer(
  checkpoint
  USES mesh
  SOURCES checkpoint.cc
          block_reader.cc
          checksum.cc
          discovery.cc
          exchange.cc
          file.cc
          generation.cc
          grid.cc
          index.cc
          json.cc
          safetensors.cc
          save.cc
          save_plan.cc
          shard_reader.cc
          shard_writer.cc)
target_link_libraries(funcol_checkpoint_layer PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(funcol_checkpoint_layer SYSTEM PRIVATE ${FUNCOL_XXHASH_INCLUDE_DIR})

# xxHash chooses its instructions as it is compiled, so each choice is a unit of its own.
set_source_files_properties(checksum.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O3)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  foreach(instructions avx2 avx512f)
    target_sources(funcol_checkpoint_layer PRIVATE checksum_${instructions}.cc)
    set_source_files_properties(checksum_${instructions}.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                COMPILE_OPTIONS "-O3;-m${instructions}")
  endforeach()
  set_property(SOURCE checksum.cc PROPERTY COMPILE_DEFINITIONS FUNCOL_CHECKSUM_AVX)
endif()
