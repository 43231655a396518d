add_library(yoke SHARED
  bootstrap/communicators.cpp bootstrap/groups.cpp bootstrap/joined_world.cpp bootstrap/member.cpp
  bootstrap/rank_gpu.cpp bootstrap/rendezvous.cpp bootstrap/run.cpp bootstrap/start_up.cpp
  bootstrap/world.cpp
  comm/collectives.cpp comm/group.cpp comm/parameter_server.cpp comm/reduce.cpp
  comm/shard_server.cpp comm/ucx_communicator.cpp comm/ucx_transport.cpp
  health/memory.cpp health/monitor.cpp health/stall.cpp health/stop_signals.cpp
  telemetry/interference.cpp telemetry/kept_from_running.cpp
  telemetry/summary.cpp telemetry/telemetry.cpp telemetry/trace.cpp telemetry/verdict.cpp
  training/checkpointer.cpp training/checkpoints.cpp training/folder_survey.cpp
  training/folder_writer.cpp training/lock.cpp training/metrics.cpp
  training/pacer.cpp training/run_controller.cpp training/run_folder.cpp training/scaling.cpp
  training/sharding.cpp training/step_log.cpp)
set_target_properties(yoke PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
set_source_files_properties(comm/reduce.cpp comm/shard_server.cpp PROPERTIES COMPILE_OPTIONS -O3)
target_include_directories(yoke PUBLIC include)
target_link_libraries(yoke
  PRIVATE yoke_slurm yoke_rendezvous PkgConfig::ucx nlohmann_json::nlohmann_json)
target_link_options(yoke PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)

if(TARGET nccl)
  add_library(yoke_cuda MODULE
    comm/cuda/backend.cpp comm/cuda/nccl_communicator.cpp comm/cuda/staged_communicator.cpp)
  set_target_properties(yoke_cuda PROPERTIES
    PREFIX "" OUTPUT_NAME cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/yoke)
  target_include_directories(yoke_cuda PRIVATE include)
  target_link_libraries(yoke_cuda PRIVATE nccl fmt::fmt Threads::Threads)
  target_link_options(yoke_cuda PRIVATE LINKER:--no-undefined)
endif()

add_subdirectory(torch)
