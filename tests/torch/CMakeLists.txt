foreach(part include/ATen include/c10 include/torch lib/libtorch_cpu.so lib/libc10.so)
  if(NOT EXISTS ${FUNCOL_TORCH_PREFIX}/${part})
    message(FATAL_ERROR "There is no libtorch in ${FUNCOL_TORCH_PREFIX}: it lacks ${part}")
  endif()
endforeach()

set(torch_libraries ${FUNCOL_TORCH_PREFIX}/lib/libtorch_cpu.so ${FUNCOL_TORCH_PREFIX}/lib/libc10.so)

# A conda libtorch needs the newer libstdc++ beside it, which the run path finds but the linker not.
# The path is given by hand, since CMake warns that the prefix's libcrypto hides the system's.
function(find_torch_at_run_time target)
  set_target_properties(${target} PROPERTIES SKIP_BUILD_RPATH ON)
  target_link_options(${target} PRIVATE LINKER:--allow-shlib-undefined
                      LINKER:-rpath,${FUNCOL_TORCH_PREFIX}/lib)
endfunction()

funcol_add_test(
  torch_test
  SOURCES abi_test.cc autograd_test.cc conversion_test.cc
  LIBRARIES funcol_test_ranks ${torch_libraries}
  LABELS torch)
funcol_use_torch_headers(torch_test FOLDERS ATen c10 torch FROM ${FUNCOL_TORCH_PREFIX}/include)
find_torch_at_run_time(torch_test)

if(FUNCOL_HAS_NET AND FUNCOL_BUILD_TOOLS)
  add_library(linked_rank OBJECT linked_rank.cc)
  funcol_set_build_options(linked_rank)
  funcol_use_torch_headers(linked_rank FOLDERS ATen c10 torch FROM ${FUNCOL_TORCH_PREFIX}/include)
  target_link_libraries(linked_rank PRIVATE funcol::funcol)

  # The rest of the arguments are the program's libraries, in their order.
  function(add_link_order_test name)
    add_executable(${name} $<TARGET_OBJECTS:linked_rank>)
    funcol_set_build_options(${name})
    target_link_libraries(${name} PRIVATE ${ARGN})
    find_torch_at_run_time(${name})
    add_dependencies(torch_test ${name} funcol_command)
    add_hosts_test(${name} ${PROJECT_SOURCE_DIR}/tools/on-hosts 1,1 -- $<TARGET_FILE:${name}>)
    set_tests_properties(hosts_${name} PROPERTIES LABELS torch)
  endfunction()

  add_link_order_test(torch_first ${torch_libraries} funcol::funcol)
  add_link_order_test(torch_last funcol::funcol ${torch_libraries})
endif()

set(torch_cuda ${FUNCOL_TORCH_PREFIX}/lib/libtorch_cuda.so)
if(EXISTS ${torch_cuda} AND FUNCOL_HAS_NCCL AND FUNCOL_BUILD_TOOLS)
  # It registers torch's CUDA operators, and no symbol of it is used.
  target_link_libraries(torch_test PRIVATE -Wl,--no-as-needed ${torch_cuda} -Wl,--as-needed)
  add_dependencies(torch_test funcol_command)
  add_test(NAME torch_gpu COMMAND ${PROJECT_SOURCE_DIR}/tools/gpu/on-gpus $<TARGET_FILE:funcol_command> 3
                                  $<TARGET_FILE:torch_test> [any-device],[cuda])
  set_tests_properties(torch_gpu PROPERTIES LABELS "torch;gpu" SKIP_RETURN_CODE 77 TIMEOUT 600
                                            RESOURCE_LOCK gpus FAIL_REGULAR_EXPRESSION ${no_match})
endif()
