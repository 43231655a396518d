add_library(spank_yoke MODULE dispatch.cpp format.cpp local.cpp remote.cpp)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(spank_yoke PROPERTIES PREFIX "" LINK_DEPENDS ${exports})
target_include_directories(spank_yoke SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_link_libraries(spank_yoke PRIVATE yoke_slurm)
# format.cpp includes fmt in header-only mode, which must not reach the other files.
set_source_files_properties(format.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Every job step on the cluster loads the plugin twice. The C++ runtime is linked statically,
# because loading it would add milliseconds. Symbols bind lazily, so that yoke doctor can open the
# plugin without Slurm.
target_link_options(spank_yoke PRIVATE
  LINKER:--version-script=${exports} LINKER:--gc-sections LINKER:--as-needed LINKER:-z,lazy
  -static-libstdc++ -static-libgcc)
