#pragma once

#include <memory>

#include "trainer/graph/layer_graph.hpp"
#include "trainer/graph/network.hpp"

namespace yoke::trainer {

/// Draws the weights from the CPU's generator, in the order of the layers.
std::unique_ptr<Network> make_network(LayerGraph graph, Residence residence);

}  // namespace yoke::trainer
