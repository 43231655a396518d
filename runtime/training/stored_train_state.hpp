#pragma once

#include "base/json.hpp"
#include "runtime/training/train_state.hpp"

namespace yoke::training {

// These keys are at the top of every front's state.json. Format 1 names the loss differently in
// each front, so each adds that itself.
YOKE_STORED_MEMBERS(TrainState, step, epoch, position, samples_seen)

}  // namespace yoke::training
