#pragma once

#include "trainer/tasks/job.hpp"

namespace yoke::trainer {

/// Trains to the end of the run, or to a stop.
void train(TrainingJob& job);

}  // namespace yoke::trainer
