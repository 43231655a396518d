#pragma once

#include "trainer/graph/network.hpp"

namespace yoke::trainer {

/// Freezes what --freeze names: `backbone` for all but the heads, or some modules or tensors by the
/// beginnings of their names. Throws std::invalid_argument if one names nothing, or if nothing
/// would be left to train.
void freeze(Network& network, const std::string& flag);

}  // namespace yoke::trainer
