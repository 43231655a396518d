#pragma once

#include <ATen/core/function_schema.h>

#include <functional>
#include <string>
#include <vector>

#include "trainer/exported/program.hpp"
#include "trainer/kernels/layers.hpp"

namespace yoke::trainer::exported {

using Stack = std::vector<c10::IValue>;

/// What an operator is given besides its arguments.
struct Context {
  kernels::Layers& layers;
  const BatchNormSync& sync;
  const Parameters& parameters;
  // These are of a call that fuse() has merged with the next ones.
  c10::IValue skip{};
  kernels::Activation activation = kernels::Activation::none;
};

struct Operator {
  const c10::FunctionSchema* schema = nullptr;
  /// This replaces the arguments on the stack with the results.
  std::function<void(Stack& stack, const Context& context)> run;
};

/// Returns an operator of LibTorch's dispatcher, or the trainer's own version of it. The schema is
/// null if this LibTorch lacks it. Throws std::invalid_argument if it is not a tensor operator.
Operator find_operator(const Call& call);

}  // namespace yoke::trainer::exported
