#include "trainer/exported/operators.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/generic_math.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "trainer/exported/own_operators.hpp"

namespace yoke::trainer::exported {
namespace {

Operator size_arithmetic(const std::string& name) {
  using Size = std::int64_t;
  static const c10::FunctionSchema schema(
      "size", "", {{"a", c10::IntType::get()}, {"b", c10::IntType::get()}}, {});
  static const std::map<std::string, Size (*)(Size, Size)> functions{
      {"size::add", [](Size a, Size b) { return a + b; }},
      {"size::sub", [](Size a, Size b) { return a - b; }},
      {"size::mul", [](Size a, Size b) { return a * b; }},
      {"size::floordiv", [](Size a, Size b) {
         TORCH_CHECK(b > 0, "a size is divided by ", b);
         return c10::div_floor_integer(a, b);
       }}};
  if (!functions.contains(name)) return {};
  return {&schema, [function = functions.at(name)](Stack& stack, const Context& /*context*/) {
            stack = {function(stack[0].toInt(), stack[1].toInt())};
          }};
}

/// LibTorch 2.11's CUDA gradient for channels last forgets the padding.
void prepare_average_pool(Stack& stack) {
  const auto x = stack[0].toTensor();
  const auto is_padded = [](std::int64_t padding) { return padding > 0; };
  if (x.is_cuda() && std::ranges::any_of(stack[3].toIntVector(), is_padded)) {
    stack[0] = x.contiguous();
  }
}

/// The operators that read files or print take a text and no tensor to work on.
bool reaches_outside(const c10::FunctionSchema& schema) {
  const auto takes = [&](c10::TypeKind kind) {
    return std::ranges::any_of(schema.arguments(), [&](const c10::Argument& argument) {
      auto type = argument.type();
      while (type->containedTypeSize() == 1) type = type->containedType(0);
      return type->kind() == kind && !argument.is_out();
    });
  };
  return takes(c10::TypeKind::StringType) && !takes(c10::TypeKind::TensorType);
}

}  // namespace

Operator find_operator(const Call& call) {
  const auto& name = call.op;
  if (name.starts_with("size::")) return size_arithmetic(name);
  const auto dot = std::min(name.find('.'), name.size());
  const auto overload = name.substr(std::min(dot + 1, name.size()));
  const auto handle = c10::Dispatcher::singleton().findSchema({name.substr(0, dot), overload});
  if (!name.starts_with("aten::") || (handle && reaches_outside(handle->schema()))) {
    throw std::invalid_argument(
        fmt::format("it calls {}, and the trainer runs only LibTorch's tensor operators", name));
  }
  if (!handle) return {};
  const auto own = own_operator(call);
  const bool pools = name == "aten::avg_pool2d";
  return {&handle->schema(), [op = *handle, own, pools](Stack& stack, const Context& context) {
            if (own != nullptr && own(stack, context)) return;
            if (pools) prepare_average_pool(stack);
            op.callBoxed(stack);
          }};
}

}  // namespace yoke::trainer::exported
