#pragma once

#include "trainer/exported/operators.hpp"

namespace yoke::trainer::exported {

/// Runs as an Operator does, or returns false and leaves the stack to the dispatcher.
using OwnOperator = bool (*)(Stack& stack, const Context& context);

/// Returns the trainer's own version of a call's operator, or null.
OwnOperator own_operator(const Call& call);

}  // namespace yoke::trainer::exported
