#include "trainer/kernels/autograd.hpp"

#include <torch/csrc/autograd/custom_function.h>

namespace yoke::trainer::kernels {
namespace {

struct BackwardHolder : torch::CustomClassHolder {
  explicit BackwardHolder(Backward given) : backward(std::move(given)) {}
  Backward backward;
};

struct Computed {
  Tensors outputs, saved;
  Backward backward;
};

struct FusedKernel : torch::autograd::Function<FusedKernel> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList inputs,
                         Computed* computed) {
    if (computed->outputs.front().is_same(inputs.front())) context->mark_dirty({inputs.front()});
    context->set_materialize_grads(false);
    context->save_for_backward(std::move(computed->saved));
    context->saved_data["backward"] = c10::IValue::make_capsule(
        c10::make_intrusive<BackwardHolder>(std::move(computed->backward)));
    return std::move(computed->outputs);
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradients) {
    const auto holder = context->saved_data["backward"].toCapsule();
    auto for_inputs =
        static_cast<BackwardHolder&>(*holder).backward(context->get_saved_variables(), gradients);
    for_inputs.emplace_back();  // This is for `computed`.
    return for_inputs;
  }
};

}  // namespace

Tensors attach_backward(const Tensors& inputs, Tensors outputs, Tensors saved, Backward backward) {
  if (!at::GradMode::is_enabled()) return outputs;
  Computed computed{std::move(outputs), std::move(saved), std::move(backward)};
  return FusedKernel::apply(at::TensorList(inputs), &computed);
}

}  // namespace yoke::trainer::kernels
