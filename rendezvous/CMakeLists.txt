# The watch links only this part, which needs no PMIx.
add_library(yoke_tcp STATIC gate.cpp link.cpp tcp_exchange.cpp)
target_link_libraries(yoke_tcp PUBLIC yoke_base nlohmann_json::nlohmann_json PRIVATE Boost::headers)

# The plugin does not link this, because it must not bring a second PMIx into slurmstepd.
add_library(yoke_rendezvous STATIC
  pmi_exchange.cpp pmi_server.cpp pmix_client.cpp pmix_exchange.cpp pmix_rank_exchange.cpp
  pmix_server.cpp)
target_link_libraries(yoke_rendezvous
  PUBLIC PkgConfig::pmix Threads::Threads yoke_tcp yoke_topology PRIVATE PkgConfig::hwloc)
