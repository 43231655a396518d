# Holds each folder to the direction of the dependencies. Every build runs this file as a script, which fails for an
# #include that the table does not allow:
#
#   cmake [-Droot=FOLDER] -P cmake/layers.cmake

cmake_minimum_required(VERSION 3.22)
if(NOT root)
  get_filename_component(root ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
endif()

# A file belongs to the first folder here that it is in. Besides that folder's headers, it may include what begins like
# this. "yoke" is libyoke's public headers, and "yoke/torch" is libyoke_torch's.
set(folders topology slurm spank_plugin launcher runtime/include runtime/torch/include runtime/torch runtime
  trainer tools/doctor tools examples)
set(may_topology hwloc)
set(may_slurm topology pmix hwloc)
set(may_spank_plugin topology slurm)
set(may_launcher topology slurm pmix)
set(may_runtime/include yoke)
set(may_runtime/torch/include yoke yoke/torch libtorch)
set(may_runtime/torch yoke yoke/torch libtorch)
set(may_runtime yoke topology slurm runtime/comm ucx cuda)
set(may_trainer yoke yoke/torch libtorch)
set(may_tools yoke topology slurm tools/doctor)
# The doctor examines libyoke's transports one by one.
set(may_tools/doctor yoke topology slurm tools runtime/comm)
set(may_examples yoke yoke/torch libtorch cuda)

set(patterns "")
foreach(folder ${folders})
  list(APPEND patterns ${root}/${folder}/*.[ch]pp)
endforeach()

if(NOT CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_custom_command(OUTPUT layers.checked
    COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_LIST_FILE}
    COMMAND ${CMAKE_COMMAND} -E touch layers.checked
    DEPENDS ${sources} ${CMAKE_CURRENT_LIST_FILE} COMMENT "Checking the direction of the dependencies")
  add_custom_target(layers ALL DEPENDS layers.checked)
  return()
endif()

# Sets `result` to the name in the table of what a header belongs to; or to nothing, if anyone may include it.
function(owner_of header result)
  set(owner "")
  if(header MATCHES "(^|/)[.][.]/")
    set(owner "a path with ..")
  elseif(header MATCHES "^(yoke/torch|yoke|runtime/torch|runtime/comm|runtime|tools/doctor)/")
    set(owner ${CMAKE_MATCH_1})
  elseif(header MATCHES "^(ATen|c10|torch)/")
    set(owner libtorch)
  elseif(header MATCHES "^(hwloc|pmix)")
    set(owner ${CMAKE_MATCH_1})
  elseif(header MATCHES "^uc[pst]/")
    set(owner ucx)
  elseif(header MATCHES "^(cuda|nccl)")
    set(owner cuda)
  elseif(header MATCHES "^(topology|slurm|spank_plugin|launcher|trainer|tools|tests|benchmarks|examples)/")
    set(owner ${CMAKE_MATCH_1})
  endif()
  set(${result} "${owner}" PARENT_SCOPE)
endfunction()

list(JOIN folders | any_folder)
file(GLOB_RECURSE sources RELATIVE ${root} ${patterns})
list(REMOVE_DUPLICATES sources)
foreach(source ${sources})
  string(REGEX MATCH "^(${any_folder})/" ignored ${source})
  set(folder ${CMAKE_MATCH_1})
  file(STRINGS ${root}/${source} lines REGEX "^ *# *include")
  foreach(line ${lines})
    string(REGEX REPLACE "^[^<\"]*[<\"]([^>\"]*).*" "\\1" header "${line}")
    owner_of(${header} owner)
    if(owner AND NOT owner STREQUAL folder AND NOT owner IN_LIST may_${folder})
      list(JOIN may_${folder} ", " allowed)
      message(SEND_ERROR "${source} includes ${header}, but ${folder}/ may use only: ${allowed}")
    endif()
  endforeach()
endforeach()
