#pragma once

#include "trainer/options.hpp"

/// The part of the trainer that needs LibTorch. Returns the exit status.
extern "C" int yoke_trainer_main(const yoke::trainer::Options& options, yoke::World& world);
