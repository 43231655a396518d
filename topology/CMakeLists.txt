add_library(yoke_topology STATIC bind.cpp driver.cpp indexes.cpp plan.cpp)
target_link_libraries(yoke_topology PUBLIC yoke_base)

# Discovery is a separate library, so that the plugin does not bring hwloc into slurmstepd.
add_library(yoke_discovery STATIC discover.cpp)
target_link_libraries(yoke_discovery PUBLIC yoke_topology PRIVATE PkgConfig::hwloc Threads::Threads)
