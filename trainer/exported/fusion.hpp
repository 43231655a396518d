#pragma once

#include "trainer/exported/program.hpp"

namespace yoke::trainer::exported {

/// Marks the calls that have fused kernels, and merges into each the add and the activation that
/// directly follow it. That is right only for a program whose results do not depend on strides.
Graph fuse(Graph graph);

}  // namespace yoke::trainer::exported
