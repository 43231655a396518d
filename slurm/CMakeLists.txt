add_library(yoke_slurm STATIC
  advice.cpp assignment.cpp container.cpp gpu_variables.cpp gpus.cpp layout.cpp lists.cpp
  per_node.cpp plugin_config.cpp program.cpp rank_variables.cpp request.cpp site.cpp
  srun_command.cpp srun_options.cpp stage_settings.cpp stale.cpp step.cpp step_options.cpp
  watch.cpp wrapped.cpp)
target_link_libraries(yoke_slurm PUBLIC yoke_topology)
