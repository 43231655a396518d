# These are the parts that need no LibTorch.
add_library(trainer_kernels STATIC cpu/kernels.cpp cuda/launch.cpp)
# Highway includes this file again for each instruction set. Its short loops must be unrolled.
if(NOT YOKE_SANITIZE)
  set(unrolling -O3)
endif()
set_source_files_properties(cpu/kernels.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS $<$<CONFIG:Release>:${unrolling}>)
target_link_libraries(trainer_kernels PRIVATE yoke_base Boost::headers PkgConfig::highway)

if(NOT YOKE_TRAINER OR NOT TARGET torch_cuda)
  return()
elseif(NOT TARGET nvrtc)
  message(NOTICE "NVRTC was not found, so the trainer has no fused kernels for GPUs")
  return()
endif()

# The CUDA source is embedded as text, which NVRTC compiles on the node that has the GPU.
set(names "")
set(texts "")
foreach(file cuda/kernels.cu calls.hpp formulas.hpp cuda/tiling.hpp cuda/numbers.cuh cuda/tile.cuh
    cuda/depthwise.cuh cuda/images.cuh cuda/norm.cuh cuda/pool.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(APPEND names "\"trainer/kernels/${file}\",\n")
  string(APPEND texts "R\"cuda(${text})cuda\",\n")
endforeach()
file(CONFIGURE OUTPUT cuda_sources.inc @ONLY CONTENT [[
constexpr const char* source_names[] = {@names@};
constexpr const char* source_texts[] = {@texts@};
]])

add_library(trainer_nvrtc STATIC cuda/compiler.cpp)
target_include_directories(trainer_nvrtc PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(trainer_nvrtc PUBLIC trainer_kernels nvrtc PRIVATE fmt::fmt)

add_library(kernels_cuda MODULE cuda/gpu.cpp)
set_target_properties(kernels_cuda PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/yoke)
target_include_directories(kernels_cuda SYSTEM PRIVATE ${cudart_INCLUDE_DIR})
target_link_libraries(kernels_cuda PRIVATE trainer_nvrtc fmt::fmt ${CMAKE_DL_LIBS})
target_link_options(kernels_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
