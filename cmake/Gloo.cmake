# Sets FUNCOL_HAS_GLOO and, if it is true, defines the target gloo.

set(FUNCOL_GLOO AUTO CACHE STRING "Build the Gloo backend: ON, OFF, or AUTO if it can be built")

set(FUNCOL_HAS_GLOO FALSE)
if(NOT FUNCOL_GLOO)
  message(NOTICE "funcol: building without the Gloo backend, as FUNCOL_GLOO asks")
  return()
endif()

find_package(Gloo CONFIG QUIET)
if(TARGET gloo)
  set(FUNCOL_HAS_GLOO TRUE)
elseif(FUNCOL_GLOO STREQUAL "AUTO")
  message(NOTICE "funcol: building without the Gloo backend, so for one host only, since Gloo was not found")
else()
  message(FATAL_ERROR "funcol: cannot build the Gloo backend, since Gloo was not found (set Gloo_DIR)")
endif()
