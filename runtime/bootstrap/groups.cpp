#include "runtime/bootstrap/groups.hpp"

#include "runtime/bootstrap/joined_world.hpp"

namespace yoke::bootstrap {

comm::Group& host_group(World& world) { return dynamic_cast<JoinedWorld&>(world).host(); }
comm::Group& device_group(World& world) { return dynamic_cast<JoinedWorld&>(world).device(); }

comm::Group& split_world(World& world, const std::vector<int>& ranks) {
  return dynamic_cast<JoinedWorld&>(world).split(ranks);
}

std::unique_ptr<comm::ParameterServer> open_parameter_server(World& world,
                                                             comm::ParameterServer::Setup setup) {
  auto& counters = dynamic_cast<JoinedWorld&>(world).counters();
  return comm::open_parameter_server(world, counters, setup);
}

}  // namespace yoke::bootstrap
