#pragma once

// What a joined World offers besides its released interface.

#include <memory>
#include <vector>

#include "runtime/comm/group.hpp"
#include "runtime/comm/parameter_server.hpp"
#include "yoke/world.hpp"

namespace yoke::bootstrap {

comm::Group& host_group(World& world);
comm::Group& device_group(World& world);

/// Collective: divides the world, and returns this rank's group for device memory. Each rank gives
/// the `ranks` of its own group, in the same order as the others in it. The world owns the result.
comm::Group& split_world(World& world, const std::vector<int>& ranks);

/// Collective.
std::unique_ptr<comm::ParameterServer> open_parameter_server(World& world,
                                                             comm::ParameterServer::Setup setup);

}  // namespace yoke::bootstrap
