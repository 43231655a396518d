pkg_check_modules(codecs IMPORTED_TARGET libjpeg libpng libwebp libexif)
if(NOT codecs_FOUND AND NOT YOKE_TRAINER)
  return()
elseif(NOT codecs_FOUND)
  message(FATAL_ERROR "The trainer needs libjpeg, libpng, libwebp and libexif. Run scripts/setup, or set -DYOKE_TRAINER=OFF")
endif()

add_library(trainer_options STATIC flags.cpp options.cpp)
target_link_libraries(trainer_options PUBLIC yoke PRIVATE fmt::fmt Boost::program_options)

# All that needs no LibTorch, which is slow to compile and cannot run under sanitizers.
add_library(trainer_core STATIC
  settings.cpp text.cpp
  data/arrays.cpp data/cifar.cpp data/dataset.cpp data/decode.cpp data/idx.cpp data/image_files.cpp data/jpeg.cpp
  data/listing.cpp data/resample.cpp data/thread_pool.cpp
  engine/cpu_kernels.cpp
  models/graph.cpp models/model.cpp
  run/bad_files.cpp run/console.cpp run/csv.cpp run/run_state.cpp
  run/shares.cpp run/summary.cpp run/tensorboard.cpp)
set_source_files_properties(data/resample.cpp PROPERTIES COMPILE_OPTIONS -O3)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(engine/cpu_kernels.cpp PROPERTIES COMPILE_OPTIONS "-O3;-mavx2;-mfma;-ffp-contract=fast")
endif()
# GCC misreads <regex> under the sanitizers.
set_source_files_properties(run/csv.cpp PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_link_libraries(trainer_core
  PUBLIC trainer_options PRIVATE fmt::fmt nlohmann_json::nlohmann_json PkgConfig::codecs ZLIB::ZLIB Threads::Threads)
pkg_check_modules(stb IMPORTED_TARGET stb)
if(stb_FOUND)
  target_sources(trainer_core PRIVATE data/bmp_gif.cpp)
  target_link_libraries(trainer_core PRIVATE PkgConfig::stb)
else()
  target_sources(trainer_core PRIVATE data/no_bmp_gif.cpp)
  message(NOTICE "stb was not found, so the trainer will read no BMP or GIF")
endif()

add_library(trainer_models OBJECT
  models/darts.cpp
  models/googlenet.cpp
  models/mlp.cpp
  models/mobilenetv2.cpp
  models/resnet.cpp
  models/resnet20.cpp
  models/sepcnn.cpp)
target_link_libraries(trainer_models PRIVATE fmt::fmt)

if(NOT YOKE_TRAINER)
  return()
endif()

add_library(trainer_engine STATIC
  engine/batch_norm.cpp engine/evaluation.cpp engine/fast_layers.cpp engine/feeder.cpp engine/learner.cpp
  engine/network.cpp engine/precision.cpp engine/replayer.cpp engine/weights.cpp
  inference.cpp observer.cpp saving.cpp session.cpp training.cpp)
target_precompile_headers(trainer_engine PRIVATE <ATen/core/Tensor.h> <ATen/TensorOperators.h> <fmt/format.h>)
# at::parallel_for is inline, and runs on the OpenMP runtime that LibTorch has loaded.
find_package(OpenMP REQUIRED)
set_source_files_properties(engine/fast_layers.cpp PROPERTIES COMPILE_OPTIONS ${OpenMP_CXX_FLAGS} SKIP_PRECOMPILE_HEADERS ON)
find_library(openmp NAMES libgomp.so.1 PATHS ${YOKE_TORCH}/lib NO_DEFAULT_PATH NO_CACHE)
target_link_libraries(trainer_engine PUBLIC trainer_core yoke_torch PRIVATE $<IF:$<BOOL:${openmp}>,${openmp},${OpenMP_CXX_LIBRARIES}>)

add_library(trainer_module MODULE entry.cpp)
set_target_properties(trainer_module PROPERTIES
  PREFIX "" OUTPUT_NAME trainer LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/yoke)
target_link_libraries(trainer_module PRIVATE trainer_engine trainer_models)
target_link_options(trainer_module PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)

add_executable(trainer main.cpp)
# The C++ runtime that it starts with must also do for the LibTorch that it loads later.
target_link_libraries(trainer PRIVATE trainer_options ${torch_cxx_runtime} ${CMAKE_DL_LIBS})
add_dependencies(trainer trainer_module)
