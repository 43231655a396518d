# This file finds a Python's PyTorch. Under pip, it does what scripts/setup does for other builds.

# Sets `result` to the folder of the torch package that a command's Python would import, or to "".
function(torch_of_python result)
  set(code "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)")
  execute_process(COMMAND ${ARGN} -c "${code}"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

if(NOT SKBUILD)
  return()
endif()

set(YOKE_PYTHON ${Python_EXECUTABLE})
set(YOKE_TORCH $ENV{YOKE_TORCH})
# pip hides the user's packages from a build through variables, which -E ignores.
foreach(flags "" -E)
  if(NOT YOKE_TORCH)
    torch_of_python(YOKE_TORCH ${YOKE_PYTHON} ${flags})
  endif()
endforeach()
if(NOT YOKE_TORCH)
  message(FATAL_ERROR "yoke is built against your own PyTorch, and none was found. Install PyTorch "
    "first. If it is installed, add --no-build-isolation, or set YOKE_TORCH to its folder")
endif()

file(REAL_PATH ${YOKE_TORCH} YOKE_TORCH)

execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/setup --find-libraries
  OUTPUT_VARIABLE prefixes OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(APPEND CMAKE_PREFIX_PATH ${prefixes})
