# The file format needs no LibTorch, so it can be fuzzed under sanitizers.
add_library(yoke_safetensors OBJECT safetensors_header.cpp)
target_link_libraries(yoke_safetensors PRIVATE fmt::fmt nlohmann_json::nlohmann_json)

if(NOT YOKE_TRAINER)
  return()
endif()

add_library(yoke_torch SHARED
  buckets.cpp device.cpp gradients.cpp optimizer.cpp tensors.cpp timeline.cpp
  parallel/course.cpp parallel/data_parallel.cpp parallel/keeper.cpp parallel/operation_watch.cpp parallel/optimizers.cpp
  parallel/replica.cpp parallel/stretches.cpp parallel/untidy_sum.cpp)
set_target_properties(yoke_torch PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(yoke_torch PUBLIC include)
target_precompile_headers(yoke_torch PRIVATE <ATen/core/Tensor.h> <fmt/format.h>)
# In a debug build too, as it changes the layout of one of LibTorch's types.
set_source_files_properties(parallel/operation_watch.cpp PROPERTIES COMPILE_DEFINITIONS NDEBUG SKIP_PRECOMPILE_HEADERS ON)
target_link_libraries(yoke_torch
  PUBLIC yoke torch PRIVATE yoke_safetensors fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_link_options(yoke_torch PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

if(TARGET torch_cuda)
  add_library(yoke_torch_cuda MODULE cuda_events.cpp cuda_support.cpp)
  set_target_properties(yoke_torch_cuda PROPERTIES
    PREFIX "" OUTPUT_NAME torch_cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/yoke)
  target_link_libraries(yoke_torch_cuda PRIVATE torch_cuda)
  target_link_options(yoke_torch_cuda PRIVATE LINKER:--no-undefined)
endif()
