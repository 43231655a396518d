#pragma once

#include "trainer/cli/options.hpp"

/// Runs the part of the trainer that needs LibTorch. A failure or a stop is an exception.
extern "C" void yoke_trainer_main(const yoke::trainer::Options& options, yoke::World& world);
