#include "trainer/exported/own_operators.hpp"

#include <ATen/ScalarOps.h>
#include <ATen/ops/full.h>

namespace yoke::trainer::exported {
namespace {

at::Tensor tensor_or_none(const c10::IValue& value) {
  return value.isNone() ? at::Tensor() : value.toTensor();
}

/// An operator takes one number for both the height and the width, or two.
std::array<std::int64_t, 2> pair_of(const c10::IValue& value) {
  const auto numbers = value.toIntVector();
  TORCH_CHECK(numbers.size() == 1 || numbers.size() == 2, "it takes 1 or 2 sizes, not ", numbers);
  return {numbers.front(), numbers.back()};
}

BatchNormState batch_norm_state(const Stack& stack) {
  const auto x = stack[0].toTensor();
  const auto given_or = [&](std::size_t position, double value) {
    if (!stack[position].isNone()) return stack[position].toTensor();
    return at::full({x.size(1)}, value, x.options().dtype(at::kFloat));
  };
  return {.scale = given_or(1, 1),
          .shift = given_or(2, 0),
          .running_mean = given_or(3, 0),
          .running_variance = given_or(4, 1),
          .epsilon = stack[7].toDouble(),
          .momentum = stack[6].toDouble()};
}

bool updates_statistics(const Stack& stack, const Context& context) {
  return stack[5].toBool() && !context.parameters.is_frozen(tensor_or_none(stack[3]));
}

/// The trainer's batch norm can be synchronized, and accepts a batch of one sample.
bool run_batch_norm(Stack& stack, const Context& context) {
  stack = {batch_norm(stack[0].toTensor(), batch_norm_state(stack),
                      updates_statistics(stack, context), context.sync)};
  return true;
}

bool run_fusable_batch_norm(Stack& stack, const Context& context) {
  // The skip may also be a size, such as the batch's.
  const auto skip = context.skip.isInt()
                        ? at::native::wrapped_scalar_tensor(context.skip.toScalar())
                        : tensor_or_none(context.skip);
  stack = {context.layers.batch_norm(stack[0].toTensor(), batch_norm_state(stack),
                                     updates_statistics(stack, context), context.sync, skip,
                                     context.activation)};
  return true;
}

bool run_conv(Stack& stack, const Context& context) {
  const kernels::Convolution conv{pair_of(stack[3]), pair_of(stack[4]), pair_of(stack[5]),
                                  stack[6].toInt()};
  stack = {context.layers.conv(stack[0].toTensor(), stack[1].toTensor(), tensor_or_none(stack[2]),
                               conv, {}, context.activation)};
  return true;
}

bool run_linear(Stack& stack, const Context& context) {
  stack = {context.layers.linear(stack[0].toTensor(), stack[1].toTensor(), tensor_or_none(stack[2]),
                                 context.activation)};
  return true;
}

bool run_max_pool(Stack& stack, const Context& context) {
  const auto kernel = pair_of(stack[1]);
  const auto stride = stack[2].toIntVector().empty() ? kernel : pair_of(stack[2]);
  const auto padding = pair_of(stack[3]);
  const bool is_square =
      kernel[0] == kernel[1] && stride[0] == stride[1] && padding[0] == padding[1];
  if (!is_square || pair_of(stack[4]) != std::array<std::int64_t, 2>{1, 1}) return false;
  stack = {context.layers.max_pool(stack[0].toTensor(),
                                   {kernel[0], stride[0], padding[0], stack[5].toBool()})};
  return true;
}

}  // namespace

OwnOperator own_operator(const Call& call) {
  if (call.op == "aten::batch_norm") return call.fusable ? run_fusable_batch_norm : run_batch_norm;
  if (!call.fusable) return nullptr;
  if (call.op == "aten::conv2d") return run_conv;
  return call.op == "aten::linear" ? run_linear : run_max_pool;
}

}  // namespace yoke::trainer::exported
