#include "trainer/exported/interpreter.hpp"

#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <fmt/format.h>
#include <torch/version.h>

#include <span>

#include "trainer/exported/arguments.hpp"

namespace yoke::trainer::exported {
namespace {

template <class Work>
void naming_the_operator(const Call& call, const Work& work) {
  try {
    work();
  } catch (c10::Error& error) {
    error.add_context("in " + call.op);
    throw;
  }
}

void store_results(const Call& call, Stack& stack, Stack& slots) {
  if (stack.size() == 1 && stack.front().isList()) stack = stack.front().toListRef().vec();
  TORCH_CHECK(stack.size() == call.results.size(), "there are ", stack.size(), " results, not ",
              call.results.size());
  for (std::size_t i = 0; i < stack.size(); ++i) slots[call.results[i].index] = std::move(stack[i]);
}

}  // namespace

Interpreter::Interpreter(const Graph& graph, const std::string& torch_version, c10::Device device)
    : device_(device) {
  for (const auto& call : graph.calls) {
    Instruction instruction{&call, find_operator(call)};
    if (instruction.op.schema == nullptr) {
      throw std::invalid_argument(
          fmt::format("it calls {}, which LibTorch {} lacks. It was exported with PyTorch {}",
                      call.op, TORCH_VERSION, torch_version));
    }
    naming_the_operator(call, [&] { bind_arguments(instruction); });
    instructions_.push_back(std::move(instruction));
  }
}

void Interpreter::bind_arguments(Instruction& instruction) const {
  const auto& given = instruction.call->arguments;
  const auto& schema = *instruction.op.schema;
  for (const auto& [name, argument] : given) {
    TORCH_CHECK(schema.argumentIndexWithName(name), "this LibTorch knows no argument ", name);
  }
  for (const auto& wanted : schema.arguments()) {
    const auto position = instruction.constants.size();
    auto& constant = instruction.constants.emplace_back();
    const auto found = given.find(wanted.name());
    if (found == given.end()) {
      const auto& fallback = wanted.default_value();
      TORCH_CHECK(fallback.has_value(), "the argument ", wanted.name(), " is missing");
      constant = fallback.value_or(c10::IValue());
    } else if (found->second.reads_slots()) {
      instruction.variables.emplace_back(position, &found->second);
    } else {
      constant = boxed(found->second, wanted.real_type(), {}, device_);
    }
  }
}

void Interpreter::execute(const Instruction& instruction, Stack& slots, Context context) const {
  const auto& call = *instruction.call;
  auto stack = instruction.constants;
  for (const auto& [position, argument] : instruction.variables) {
    const auto& type = instruction.op.schema->arguments()[position].real_type();
    stack[position] = boxed(*argument, type, slots, device_);
  }
  const c10::AutoGradMode grad_mode(c10::GradMode::is_enabled() && !call.no_grad);
  const c10::impl::ExcludeDispatchKeyGuard autocast(call.no_autocast ? c10::autocast_dispatch_keyset
                                                                     : c10::DispatchKeySet());
  if (call.skip) context.skip = slots[call.skip->index];
  context.activation = call.activation;
  instruction.op.run(stack, context);
  store_results(call, stack, slots);
  for (const auto slot : call.releases) slots[slot.index] = c10::IValue();
}

void Interpreter::run(Range calls, Stack& slots, const Parameters& parameters,
                      const PassInputs& pass) const {
  kernels::Layers layers(pass.kernels);
  for (const auto& instruction : std::span(instructions_).subspan(calls.first, calls.count)) {
    naming_the_operator(*instruction.call,
                        [&] { execute(instruction, slots, {layers, pass.sync, parameters}); });
  }
}

}  // namespace yoke::trainer::exported
