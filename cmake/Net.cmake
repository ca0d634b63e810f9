# Sets FUNCOL_HAS_NET and, if it is true, defines the target gloo.

set(FUNCOL_NET AUTO CACHE STRING "Build the net backend: ON, OFF, or AUTO if it can be built")

set(FUNCOL_HAS_NET FALSE)
if(NOT FUNCOL_NET)
  message(NOTICE "funcol: building without the net backend, as FUNCOL_NET asks")
  return()
endif()

find_package(Gloo CONFIG QUIET)
if(TARGET gloo)
  set(FUNCOL_HAS_NET TRUE)
elseif(FUNCOL_NET STREQUAL "AUTO")
  message(NOTICE "funcol: building without the net backend, so for one host only, since Gloo was not found")
else()
  message(FATAL_ERROR "funcol: cannot build the net backend, since Gloo was not found (set Gloo_DIR)")
endif()
