#pragma once

#include "trainer/cli/settings.hpp"

namespace yoke::trainer {

/// Throws std::invalid_argument, naming both flags, for a combination that is not supported.
void check_parallelism(const Options& options, int ranks);

/// Says how the ranks share what they learn. It is empty if they sum their gradients.
std::string describe(const Parallelism& parallel);

}  // namespace yoke::trainer
