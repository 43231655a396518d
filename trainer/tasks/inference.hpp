#pragma once

#include "trainer/cli/options.hpp"

namespace yoke::trainer {

/// Collective: does --evaluate or --predict.
void infer(World& world, const Options& options);

}  // namespace yoke::trainer
