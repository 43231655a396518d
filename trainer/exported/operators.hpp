#pragma once

#include <ATen/core/function_schema.h>

#include <functional>
#include <string>
#include <vector>

#include "trainer/kernels/batch_norm.hpp"

namespace yoke::trainer::exported {

using Stack = std::vector<c10::IValue>;

struct Operator {
  const c10::FunctionSchema* schema = nullptr;
  /// This replaces the arguments on the stack with the results.
  std::function<void(Stack& stack, const BatchNormSync& sync)> run;
};

/// Returns an operator of LibTorch's dispatcher, or the trainer's own version of it. The schema is
/// null if this LibTorch lacks it. Throws std::invalid_argument if it is not a tensor operator.
Operator find_operator(const std::string& name);

}  // namespace yoke::trainer::exported
