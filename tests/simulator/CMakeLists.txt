# Runs ctest tests of the calling folder on the simulator, under the label nccl-sim. With OLD, on
# the one that poses as an NCCL before 2.28. ENVIRONMENT adds variables.
function(funcol_use_simulator)
  cmake_parse_arguments(PARSE_ARGV 0 use "OLD" "" "ENVIRONMENT")
  set(library funcol_simulator)
  if(use_OLD)
    set(library funcol_simulator_old)
  endif()
  foreach(test IN LISTS use_UNPARSED_ARGUMENTS)
    set_property(TEST ${test} APPEND PROPERTY LABELS nccl-sim)
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT ${use_ENVIRONMENT}
                 FUNCOL_CUDA_LIBRARY=$<TARGET_FILE:${library}>
                 FUNCOL_NCCL_LIBRARY=$<TARGET_FILE:${library}>)
    if(TARGET ${test})
      add_dependencies(${test} ${library})
    endif()
  endforeach()
endfunction()
