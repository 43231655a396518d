# These need no LibTorch, so they build quickly and can be tested under the sanitizers.
add_library(yoke_torch_formats STATIC data_parallel/stored_state.cpp io/safetensors_header.cpp)
target_link_libraries(yoke_torch_formats PRIVATE yoke fmt::fmt nlohmann_json::nlohmann_json)

if(NOT YOKE_TRAINER)
  return()
endif()

add_library(yoke_torch SHARED
  data_parallel/data_parallel.cpp data_parallel/dynamic_reducer.cpp
  data_parallel/libtorch_program.cpp data_parallel/module_callbacks.cpp data_parallel/module_step.cpp
  data_parallel/operation_watch.cpp data_parallel/optimizers.cpp data_parallel/program_step.cpp
  data_parallel/replica.cpp data_parallel/run.cpp data_parallel/start_up.cpp
  device/device.cpp device/timeline.cpp
  io/tensors.cpp
  step/adasum.cpp step/cuda_graph_runner.cpp step/exchange.cpp step/flat_tensors.cpp
  step/gradients.cpp step/layerwise_rules.cpp step/numerics.cpp step/optimizer.cpp
  step/reducer.cpp step/train_step.cpp step/weight_sync.cpp)
# Each batch of the unity build parses LibTorch's headers anew.
set_target_properties(yoke_torch PROPERTIES UNITY_BUILD_BATCH_SIZE 13)
set_target_properties(yoke_torch PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(yoke_torch PUBLIC include)
# NDEBUG changes the layout of one of LibTorch's types, so a debug build needs it too.
set_source_files_properties(data_parallel/operation_watch.cpp PROPERTIES COMPILE_DEFINITIONS NDEBUG)
target_link_libraries(yoke_torch PUBLIC yoke torch PRIVATE yoke_torch_formats yoke_base)
target_link_options(yoke_torch PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

if(TARGET torch_cuda)
  add_library(yoke_torch_cuda MODULE device/cuda_events.cpp device/cuda_support.cpp)
  set_target_properties(yoke_torch_cuda PROPERTIES
    PREFIX "" OUTPUT_NAME torch_cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/yoke)
  target_link_libraries(yoke_torch_cuda PRIVATE torch_cuda)
  target_link_options(yoke_torch_cuda PRIVATE LINKER:--no-undefined)
endif()
