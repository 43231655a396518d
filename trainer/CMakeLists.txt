pkg_check_modules(codecs IMPORTED_TARGET libjpeg libpng libwebp libtiff-4 libexif libarchive)
pkg_check_modules(highway IMPORTED_TARGET libhwy>=1.0)
if(NOT (codecs_FOUND AND highway_FOUND) AND NOT YOKE_TRAINER)
  return()
elseif(NOT (codecs_FOUND AND highway_FOUND))
  message(FATAL_ERROR "The trainer needs libjpeg, libpng, libwebp, libtiff, libexif, libarchive "
                      "and Highway. Run scripts/setup, or set -DYOKE_TRAINER=OFF")
endif()

add_library(trainer_options STATIC cli/flags.cpp cli/options.cpp)
target_link_libraries(trainer_options PUBLIC yoke PRIVATE yoke_base Boost::program_options)

add_subdirectory(kernels)

# This holds all that uses no tensor. LibTorch is slow to compile, and cannot run under sanitizers.
add_library(trainer_core STATIC
  cli/class_scores.cpp cli/fine_tuning.cpp cli/parallelism.cpp cli/resume.cpp cli/run_state.cpp
  cli/settings.cpp
  data/archive_listing.cpp data/archive_reader.cpp data/array_search.cpp data/arrays.cpp
  data/augmenter.cpp data/bad_file_limit.cpp data/batch_decoder.cpp data/cifar.cpp
  data/dataset.cpp data/decode.cpp data/file_finder.cpp data/folder_listing.cpp
  data/foreign_formats.cpp data/history.cpp data/idx.cpp data/image_files.cpp data/image_tree.cpp
  data/jpeg.cpp data/jpeg_huffman.cpp data/label_table.cpp data/labels.cpp data/layout.cpp
  data/listing.cpp data/names.cpp data/pixel_notes.cpp data/png.cpp data/reading.cpp
  data/resample.cpp data/sample_files.cpp data/shards.cpp data/source.cpp data/split.cpp
  data/split_names.cpp data/stage.cpp data/table_listing.cpp data/thread_pool.cpp data/tiff.cpp
  data/unlabelled.cpp
  report/data_report.cpp tasks/data_history.cpp tasks/scoring_data.cpp
  exported/archive.cpp exported/fusion.cpp exported/program.cpp
  graph/layer_graph.cpp graph/plan.cpp
  drivers/bucket_tuner.cpp models/model.cpp pipeline/partition.cpp
  report/bad_files.cpp report/console.cpp report/csv.cpp report/metrics_logger.cpp
  report/summary.cpp report/tensorboard.cpp report/verdict_notes.cpp
  tasks/batch_size.cpp tasks/previous_run.cpp tasks/training_data.cpp
  tasks/weight_names.cpp)
set_source_files_properties(data/resample.cpp PROPERTIES COMPILE_OPTIONS -O3)
# libjpeg's internal header defines macros with common names.
set_source_files_properties(data/jpeg_huffman.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# GCC misreads <regex> under the sanitizers.
set_source_files_properties(report/csv.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_link_libraries(trainer_core
  PUBLIC trainer_options trainer_kernels
  PRIVATE yoke_base yoke_csv Boost::headers nlohmann_json::nlohmann_json PkgConfig::codecs
    ZLIB::ZLIB Threads::Threads)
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
target_link_libraries(trainer_models PRIVATE yoke fmt::fmt)
# Each model's file has the same private names, such as build().
set_target_properties(trainer_models PROPERTIES UNITY_BUILD OFF)

if(NOT YOKE_TRAINER)
  return()
endif()

add_library(trainer_torch STATIC
  data/batch_mixer.cpp data/batch_transform.cpp data/data_loader.cpp
  exported/arguments.cpp exported/exported_network.cpp exported/interpreter.cpp
  exported/operators.cpp exported/own_operators.cpp
  graph/executor.cpp graph/layer_network.cpp graph/parameters.cpp
  kernels/autograd.cpp kernels/batch_norm.cpp kernels/convolution.cpp kernels/device_backend.cpp
  kernels/fused.cpp kernels/layers.cpp kernels/pass_weights.cpp kernels/second_stream.cpp
  kernels/sites.cpp kernels/trial.cpp
  tasks/checkpoint.cpp tasks/classifier.cpp tasks/device.cpp tasks/evaluation.cpp
  tasks/freezing.cpp tasks/inference.cpp tasks/job.cpp tasks/kernel_chooser.cpp
  tasks/model_choice.cpp tasks/network_survey.cpp tasks/precision.cpp tasks/probe_batch.cpp
  tasks/same_run.cpp tasks/timings.cpp tasks/weight_average.cpp
  tasks/weights.cpp tasks/weights_source.cpp
  tasks/learning.cpp tasks/pipeline_planner.cpp tasks/pipeline_stage.cpp
  drivers/asynchronous_driver.cpp drivers/driver.cpp drivers/pipeline_driver.cpp
  drivers/synchronous_driver.cpp drivers/training.cpp
  pipeline/placement.cpp pipeline/profile.cpp pipeline/stage_link.cpp)
# Each batch of the unity build parses LibTorch's headers anew.
set_target_properties(trainer_torch PROPERTIES UNITY_BUILD_BATCH_SIZE 17)
# at::parallel_for is inline, and runs on the OpenMP runtime that LibTorch has loaded.
find_package(OpenMP REQUIRED)
set_source_files_properties(kernels/device_backend.cpp PROPERTIES
  COMPILE_OPTIONS ${OpenMP_CXX_FLAGS})
find_library(openmp NAMES libgomp.so.1 PATHS ${YOKE_TORCH}/lib NO_DEFAULT_PATH NO_CACHE)
target_link_libraries(trainer_torch
  PUBLIC trainer_core yoke_torch PRIVATE $<IF:$<BOOL:${openmp}>,${openmp},${OpenMP_CXX_LIBRARIES}>)

add_library(trainer_entry OBJECT entry.cpp)
target_link_libraries(trainer_entry PUBLIC trainer_torch)

add_library(trainer_module MODULE)
set_target_properties(trainer_module PROPERTIES
  PREFIX "" OUTPUT_NAME trainer LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/yoke)
target_link_libraries(trainer_module PRIVATE trainer_entry trainer_models)
target_link_options(trainer_module PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)

add_executable(trainer main.cpp)
# The C++ runtime that it starts with must also do for the LibTorch that it loads later.
target_link_libraries(trainer
  PRIVATE trainer_options yoke_base ${torch_cxx_runtime} ${CMAKE_DL_LIBS})
add_dependencies(trainer trainer_module)
