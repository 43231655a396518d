add_library(yoke_topology STATIC bind.cpp driver.cpp durable.cpp indexes.cpp plan.cpp process.cpp text.cpp)
target_link_libraries(yoke_topology PUBLIC fmt::fmt ${CMAKE_DL_LIBS})

# Apart, so that the plugin does not bring hwloc into slurmstepd.
add_library(yoke_discovery STATIC discover.cpp)
target_link_libraries(yoke_discovery PUBLIC yoke_topology PRIVATE PkgConfig::hwloc Threads::Threads)
