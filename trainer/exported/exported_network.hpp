#pragma once

#include <memory>

#include "trainer/exported/program.hpp"
#include "trainer/graph/network.hpp"

namespace yoke::trainer::exported {

/// Makes a trial pass through both graphs, so that a fault shows before any training, unless
/// the weights stay on the host. `tensors` are
/// the file's. Throws std::invalid_argument if the program cannot run.
std::unique_ptr<Network> make_network(Program program, const NamedTensors& tensors,
                                      Residence residence);

}  // namespace yoke::trainer::exported
