# Holds each folder to the direction of the dependencies. Every build runs this file as a script,
# which fails for an #include that the table does not allow:
#
#   cmake [-Droot=FOLDER] -P cmake/layers.cmake

cmake_minimum_required(VERSION 3.22)
if(NOT root)
  get_filename_component(root ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
endif()

# A file, like a header that it includes, belongs to the deepest folder of the table that holds it.
# It may include that folder's headers, and those of the folders and libraries that follow. "yoke"
# stands for libyoke's public headers, and "yoke/torch" for libyoke_torch's.
macro(folder name)
  list(PREPEND folders ${name})
  set(may_${name} ${ARGN})
endmacro()

folder(base)
folder(topology base hwloc)
folder(rendezvous base topology pmix hwloc)
folder(slurm base topology)
folder(spank_plugin base topology slurm)
folder(launcher base topology rendezvous slurm)
# The watch uses the runtime's failure detector and verdict, and none of its communication.
folder(launcher/watch base topology rendezvous slurm launcher yoke runtime/health runtime/telemetry)

set(plain base yoke)
folder(runtime ${plain})
folder(runtime/include yoke)
folder(runtime/comm ${plain} ucx cuda)
folder(runtime/health ${plain} runtime/comm)
folder(runtime/bootstrap ${plain} topology rendezvous slurm runtime runtime/comm runtime/health)
folder(runtime/telemetry ${plain} slurm)
folder(runtime/training ${plain} slurm runtime)

set(tensors ${plain} yoke/torch libtorch)
folder(runtime/torch ${tensors})
folder(runtime/torch/include yoke yoke/torch libtorch)
folder(runtime/torch/device ${tensors})
folder(runtime/torch/io ${tensors} runtime/torch/device)
folder(runtime/torch/step ${tensors} runtime/comm runtime/torch/device)
folder(runtime/torch/data_parallel ${tensors} runtime/training runtime/torch/step)

folder(trainer ${plain} runtime/training trainer/cli trainer/report trainer/tasks
  trainer/drivers)
folder(trainer/kernels ${tensors} runtime/torch/device runtime/torch/step trainer/kernels/cuda)
folder(trainer/kernels/cuda base cuda trainer/kernels)
folder(trainer/data ${tensors} trainer/kernels)
folder(trainer/graph ${tensors} runtime/torch/device trainer/data trainer/kernels)
folder(trainer/exported ${tensors} trainer/data trainer/graph trainer/kernels)
folder(trainer/models ${plain} trainer/data trainer/graph)
folder(trainer/cli ${plain} runtime/training trainer/data trainer/models)
folder(trainer/report ${plain} runtime/training trainer/data trainer/cli)
set(parallel runtime/bootstrap runtime/comm runtime/torch/device runtime/torch/step)
folder(trainer/pipeline ${tensors} ${parallel} trainer/graph)
folder(trainer/tasks ${tensors} ${parallel} runtime/training
  trainer/cli trainer/data trainer/exported trainer/graph trainer/kernels trainer/models
  trainer/pipeline trainer/report)
folder(trainer/drivers ${tensors} ${parallel} runtime/training
  trainer/cli trainer/data trainer/report trainer/tasks)

folder(python ${tensors} runtime runtime/bootstrap runtime/torch/device runtime/torch/data_parallel)

folder(tools ${plain} topology slurm tools/doctor)
# The doctor examines libyoke's transports one by one.
folder(tools/doctor ${plain} topology slurm tools runtime/comm)
folder(examples yoke yoke/torch libtorch cuda)

set(patterns "")
foreach(folder ${folders})
  if(NOT folder MATCHES /)
    list(APPEND patterns ${root}/${folder}/*.[ch]pp)
  endif()
endforeach()

if(NOT CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_custom_command(OUTPUT layers.checked
    COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_LIST_FILE}
    COMMAND ${CMAKE_COMMAND} -E touch layers.checked
    DEPENDS ${sources} ${CMAKE_CURRENT_LIST_FILE}
    COMMENT "Checking the direction of the dependencies")
  add_custom_target(layers ALL DEPENDS layers.checked)
  return()
endif()

list(JOIN folders | any_folder)

# Sets `result` to the table's name for what a header belongs to. It is empty if any file may
# include the header.
function(owner_of header result)
  set(owner "")
  if(header MATCHES "(^|/)[.][.]/")
    set(owner "a path with ..")
  elseif(header MATCHES "^(yoke/torch|yoke|${any_folder}|tests|benchmarks)/")
    set(owner ${CMAKE_MATCH_1})
  elseif(header MATCHES "^(ATen|c10|torch)/")
    set(owner libtorch)
  elseif(header MATCHES "^(hwloc|pmix)")
    set(owner ${CMAKE_MATCH_1})
  elseif(header MATCHES "^uc[pst]/")
    set(owner ucx)
  elseif(header MATCHES "^(cuda|nccl|nvrtc)")
    set(owner cuda)
  endif()
  set(${result} "${owner}" PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE sources RELATIVE ${root} ${patterns})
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
