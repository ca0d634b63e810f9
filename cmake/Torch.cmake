# Lets `target` include the FOLDERS of torch's headers, each from the first of FROM that has it.
# Torch's own CMake package would put all of a prefix's headers first, and a conda prefix has another
# Abseil among them.
function(funcol_use_torch_headers target)
  cmake_parse_arguments(PARSE_ARGV 1 torch "" "" "FOLDERS;FROM")
  # Named after their source, so that a change of torch changes the compiler's command.
  string(MD5 source "${torch_FROM}")
  set(links ${CMAKE_CURRENT_BINARY_DIR}/include-${source})
  file(MAKE_DIRECTORY ${links})
  foreach(folder IN LISTS torch_FOLDERS)
    list(TRANSFORM torch_FROM APPEND /${folder} OUTPUT_VARIABLE candidates)
    foreach(candidate IN LISTS candidates)
      if(EXISTS ${candidate})
        file(CREATE_LINK ${candidate} ${links}/${folder} SYMBOLIC)
        break()
      endif()
    endforeach()
  endforeach()
  target_include_directories(${target} SYSTEM PRIVATE ${links})
endfunction()
