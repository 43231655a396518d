add_library(spank_yoke MODULE config.cpp dispatch.cpp format.cpp local.cpp remote.cpp)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(spank_yoke PROPERTIES PREFIX "" LINK_DEPENDS ${exports})
target_include_directories(spank_yoke SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_link_libraries(spank_yoke PRIVATE yoke_slurm)
# Every step on the cluster loads it twice, and would spend milliseconds on loading the C++ runtime too. It binds lazily
# so that yoke doctor can open it without Slurm.
target_link_options(spank_yoke PRIVATE LINKER:--version-script=${exports} LINKER:--gc-sections LINKER:--as-needed LINKER:-z,lazy
  -static-libstdc++ -static-libgcc)
