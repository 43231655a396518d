add_library(yoke_slurm STATIC
  assignment.cpp gpus.cpp layout.cpp lists.cpp program.cpp rank_variables.cpp request.cpp site.cpp srun_command.cpp
  srun_options.cpp stage_settings.cpp stale.cpp step.cpp)
target_link_libraries(yoke_slurm PUBLIC yoke_topology)

# Apart, so that the plugin does not bring a second PMIx into slurmstepd.
add_library(yoke_pmix STATIC pmix_client.cpp)
target_link_libraries(yoke_pmix PUBLIC PkgConfig::pmix Threads::Threads yoke_slurm PRIVATE PkgConfig::hwloc)
