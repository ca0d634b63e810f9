# Lets the tools treat the host and a GPU alike.
add_library(funcol_tool_devices STATIC device_stream.cc lent_memory.cc platform.cc)
funcol_set_build_options(funcol_tool_devices)
target_include_directories(funcol_tool_devices PUBLIC .. ${PROJECT_SOURCE_DIR}/process_group)
target_link_libraries(funcol_tool_devices PUBLIC funcol_with_internals)

if(FUNCOL_HAS_NCCL)
  target_sources(funcol_tool_devices PRIVATE gpu.cc)
  target_link_libraries(funcol_tool_devices PUBLIC funcol_cuda_headers)
else()
  target_sources(funcol_tool_devices PRIVATE no_gpu.cc)
endif()

target_sources(funcol_tools PRIVATE command.cc interruption.cc json.cc output.cc)
