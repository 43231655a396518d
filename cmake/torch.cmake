# This file defines the target torch, and the targets cudart, nccl, nvrtc and torch_cuda if their
# libraries are found. The libraries are linked directly, because PyTorch's own CMake package
# refuses a CUDA build on a machine without the toolkit.

# A PyTorch wheel keeps CUDA in packages beside it. Those packages are searched first, because a
# process must load only one copy of each library, the one that LibTorch uses.
file(GLOB wheels
  ${YOKE_TORCH}/../nvidia/cu[0-9]*
  ${YOKE_TORCH}/../nvidia/cuda_nvrtc
  ${YOKE_TORCH}/../nvidia/cuda_runtime
  ${YOKE_TORCH}/../nvidia/nccl)
set(places ${wheels} ${YOKE_TORCH} ${YOKE_TORCH}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux
           $ENV{NCCL_HOME} $ENV{CUDA_HOME} /usr/local/cuda)

function(find_cuda_part target header)
  find_path(${target}_INCLUDE_DIR ${header} HINTS ${places} PATH_SUFFIXES include)
  find_library(${target}_LIBRARY NAMES ${ARGN} NAMES_PER_DIR
    HINTS ${places} PATH_SUFFIXES lib lib64)
  if(${target}_INCLUDE_DIR AND ${target}_LIBRARY)
    add_library(${target} SHARED IMPORTED)
    set_target_properties(${target} PROPERTIES
      IMPORTED_LOCATION ${${target}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${target}_INCLUDE_DIR})
  endif()
endfunction()

find_cuda_part(cudart cuda_runtime_api.h libcudart.so.13 libcudart.so.12 cudart)
if(TARGET cudart)
  # The CUDA runtime's wheel lacks a few of the CUDA compiler's headers, which Triton's wheel has.
  find_path(cuda_crt_INCLUDE_DIR crt/host_defines.h
    HINTS ${cudart_INCLUDE_DIR} ${YOKE_TORCH}/../triton/backends/nvidia ${places}
    PATH_SUFFIXES include)
  if(cuda_crt_INCLUDE_DIR)
    target_compile_options(cudart INTERFACE "SHELL:-idirafter ${cuda_crt_INCLUDE_DIR}")
    find_cuda_part(nccl nccl.h libnccl.so.2 nccl)
  endif()
endif()
if(TARGET nccl)
  include(${CMAKE_CURRENT_LIST_DIR}/half_types.cmake)
  yoke_options_for_half_types(half_types ${cudart_INCLUDE_DIR} ${places})
  target_compile_options(nccl INTERFACE ${half_types})
  target_link_libraries(nccl INTERFACE cudart)
elseif(EXISTS ${YOKE_TORCH}/lib/libtorch_cuda.so)
  message(FATAL_ERROR "This LibTorch uses CUDA, but the headers of CUDA or NCCL were not found; "
    "set CUDA_HOME and NCCL_HOME")
else()
  message(NOTICE "CUDA or NCCL was not found, so this build computes on CPUs only")
endif()

find_cuda_part(nvrtc nvrtc.h libnvrtc.so.13 libnvrtc.so.12 nvrtc)
if(TARGET nvrtc)
  # NVRTC opens this library by name, and finds it in a wheel only if it is loaded already.
  get_filename_component(nvrtc_folder ${nvrtc_LIBRARY} DIRECTORY)
  file(GLOB builtins ${nvrtc_folder}/libnvrtc-builtins.so.*)
  target_link_libraries(nvrtc INTERFACE -Wl,--push-state,--no-as-needed ${builtins} -Wl,--pop-state)
endif()

if(NOT YOKE_TRAINER)
  return()
endif()
if(NOT EXISTS ${YOKE_TORCH}/lib/libtorch_cpu.so)
  message(FATAL_ERROR "YOKE_TORCH='${YOKE_TORCH}' is not LibTorch's folder. "
    "Run scripts/setup, or set -DYOKE_TRAINER=OFF")
endif()
# Later releases of PyTorch have moved the version numbers to another header.
set(torch_version_pattern "^#define TORCH_VERSION_(MAJOR|MINOR) [0-9]+")
find_file(torch_version_file
  NAMES torch/headeronly/version.h torch/csrc/api/include/torch/version.h
  PATHS ${YOKE_TORCH}/include NO_DEFAULT_PATH NO_CACHE REQUIRED)
file(STRINGS ${torch_version_file} torch_version_lines REGEX ${torch_version_pattern})
string(REGEX MATCHALL "[0-9]+" torch_release "${torch_version_lines}")
list(JOIN torch_release . torch_release)
if(torch_release VERSION_LESS 2.11)
  message(NOTICE "yoke is tested with PyTorch 2.11 and later, "
    "and ${YOKE_TORCH} holds ${torch_release}")
endif()

find_newer_cxx_runtime(torch_cxx_runtime ${YOKE_TORCH})
set(torch_libraries
  ${YOKE_TORCH}/lib/libtorch_cpu.so ${YOKE_TORCH}/lib/libc10.so ${torch_cxx_runtime})
add_library(torch INTERFACE IMPORTED)
target_include_directories(torch INTERFACE
  ${YOKE_TORCH}/include ${YOKE_TORCH}/include/torch/csrc/api/include)
target_link_libraries(torch INTERFACE ${torch_libraries})
# LibTorch brings the headers of its own fmt, and no library for them.
target_compile_definitions(torch INTERFACE FMT_HEADER_ONLY)

if(EXISTS ${YOKE_TORCH}/lib/libtorch_cuda.so)
  add_library(torch_cuda INTERFACE IMPORTED)
  target_link_libraries(torch_cuda INTERFACE
    torch cudart ${YOKE_TORCH}/lib/libtorch_cuda.so ${YOKE_TORCH}/lib/libc10_cuda.so)
endif()
