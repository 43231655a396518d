# The file formats need no LibTorch, so they can be fuzzed under sanitizers.
add_library(yoke_files OBJECT files/checkpoints.cpp files/durable.cpp files/folder_lock.cpp files/safetensors_header.cpp)
target_include_directories(yoke_files PUBLIC include)
target_link_libraries(yoke_files PRIVATE yoke_slurm ZLIB::ZLIB nlohmann_json::nlohmann_json Threads::Threads)

if(NOT YOKE_TRAINER)
  return()
endif()

add_library(yoke_torch SHARED device.cpp gradients.cpp optimizer.cpp tensors.cpp timeline.cpp)
set_target_properties(yoke_torch PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(yoke_torch PUBLIC include)
target_link_libraries(yoke_torch PUBLIC yoke torch PRIVATE yoke_files ${CMAKE_DL_LIBS})
target_link_options(yoke_torch PRIVATE LINKER:--exclude-libs,ALL)

if(TARGET torch_cuda)
  add_library(yoke_torch_cuda MODULE cuda_events.cpp cuda_support.cpp)
  set_target_properties(yoke_torch_cuda PROPERTIES
    PREFIX "" OUTPUT_NAME torch_cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/yoke)
  target_link_libraries(yoke_torch_cuda PRIVATE torch_cuda)
  target_link_options(yoke_torch_cuda PRIVATE LINKER:--no-undefined)
endif()
