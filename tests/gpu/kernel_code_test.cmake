# The compiled kernels have their 16-byte accesses, no division and no local memory. Reads the file
# PTX, or else the machine code for ARCHITECTURE in FATBIN.
cmake_minimum_required(VERSION 3.22)

if(PTX)
  file(READ ${PTX} code)
  set(kernel_start "\\.entry ")
  set(load "ld\\.global")
  set(store "st\\.global")
  set(wide "[.a-z]*\\.(v2\\.[a-z]64|v4\\.[a-z]32)")
  set(division "[ \t](div|rem|rcp|call)[. ]")
  set(local "\\.local")
else()
  find_program(cuobjdump cuobjdump HINTS ${TOOLKIT})
  find_program(nvdisasm nvdisasm HINTS ${TOOLKIT})
  if(NOT cuobjdump OR NOT nvdisasm)
    message("Skipped: reading machine code needs cuobjdump and nvdisasm")
    return()
  endif()
  get_filename_component(folder ${nvdisasm} DIRECTORY)
  set(ENV{PATH} "${folder}:$ENV{PATH}")
  execute_process(COMMAND ${cuobjdump} -sass -arch sm_${ARCHITECTURE} ${FATBIN} OUTPUT_VARIABLE code
                  COMMAND_ERROR_IS_FATAL ANY)
  set(kernel_start "Function : ")
  set(load " LDG")
  set(store " STG")
  set(wide "\\.E\\.128")
  # A subroutine shows by its return, since sm_80 also leaves long loops with a CALL.
  set(division " (MUFU\\.RCP|RET)")
  set(local " (LDL|STL)")
endif()

# Makes a list of the kernels.
string(REGEX REPLACE "[][;\\]" "" code "${code}")
string(REGEX REPLACE "${kernel_start}" ";" kernels "${code}")

# Sets `result` to the number of matches in the kernel funcol_NAME.
function(count_in name pattern result)
  list(FILTER kernels INCLUDE REGEX "^funcol_${name}[^a-z_]")
  if(NOT kernels)
    message(FATAL_ERROR "There is no kernel funcol_${name}")
  endif()
  string(REGEX MATCHALL "${pattern}" matches "${kernels}")
  list(LENGTH matches count)
  set(${result} ${count} PARENT_SCOPE)
endfunction()

function(expect name what pattern comparison limit)
  count_in(${name} "${pattern}" count)
  if(NOT count ${comparison} limit)
    message(SEND_ERROR "funcol_${name} has ${count} ${what}, which is not ${comparison} ${limit}")
  endif()
endfunction()

foreach(name copy transpose convert fold)
  expect(${name} "divisions or calls" "${division}" EQUAL 0)
  expect(${name} "uses of local memory" "${local}" EQUAL 0)
  expect(${name} "16-byte loads" "${load}${wide}" GREATER 0)
  expect(${name} "16-byte stores" "${store}${wide}" GREATER 0)
endforeach()

set(imaginary_loads 4)
set(imaginary_stores 2)
foreach(access load store)
  # Each dtype and op has a wide loop, and a narrow one with as many accesses. The narrow loops of
  # the two complex products have an extra one for each imaginary part, of two terms and a result.
  count_in(fold "${${access}}" all)
  math(EXPR half "(${all} - ${imaginary_${access}s}) / 2")
  expect(fold "16-byte ${access}s" "${${access}}${wide}" GREATER_EQUAL ${half})
  # 19 conversions have a batch of two such accesses, compiled once for within a row and once for
  # across rows. The two conversions of bytes have one each.
  expect(convert "16-byte ${access}s" "${${access}}${wide}" GREATER_EQUAL 78)
endforeach()
