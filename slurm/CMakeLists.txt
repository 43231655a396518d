add_library(yoke_slurm STATIC
  advice.cpp assignment.cpp gpus.cpp layout.cpp lists.cpp plugin_config.cpp program.cpp
  rank_variables.cpp request.cpp site.cpp srun_command.cpp srun_options.cpp stage_settings.cpp
  stale.cpp step.cpp watch.cpp)
target_link_libraries(yoke_slurm PUBLIC yoke_topology)
