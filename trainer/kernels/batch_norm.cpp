#include "trainer/kernels/batch_norm.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/addcmul.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <torch/csrc/autograd/custom_function.h>

#include "yoke/torch/tensors.hpp"

namespace yoke::trainer {
namespace {

constexpr std::array<std::int64_t, 3> all_but_channels{0, 2, 3};

at::Tensor per_channel(const at::Tensor& values) {
  return values.to(at::kFloat).view({1, -1, 1, 1});
}

/// Sums are doubles, so that the way in which samples are spread over the ranks does not show in
/// the statistics. Even a last bit would: it can flip a ReLU, and change the gradient by a
/// thousandth.
struct SyncBatchNorm : torch::autograd::Function<SyncBatchNorm> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& scale, const at::Tensor& shift,
                            const BatchNormState& layer, const BatchNormSync& sync) {
    const auto wide = x.to(at::kFloat);
    const auto counted = wide.narrow(0, 0, sync.stand_in ? 0 : x.size(0));
    const auto own = counted.sum(all_but_channels, false, at::kDouble);
    const auto sums = at::stack({own.new_full(own.sizes(), counted.numel() / x.size(1)), own,
                                 counted.square().sum(all_but_channels, false, at::kDouble)});
    all_reduce(*sync.peers, sums);
    const auto count = sums[0];
    const auto usable = count > 1;
    const auto mean = at::where(usable, sums[1] / count, layer.running_mean);
    const auto variance =
        at::where(usable, (sums[2] / count - mean * mean).clamp_min(0), layer.running_variance);
    layer.running_mean.lerp_(mean.to(at::kFloat), layer.momentum);
    layer.running_variance.lerp_(
        at::where(usable, variance * count / (count - 1), variance).to(at::kFloat), layer.momentum);

    const auto inverse_deviation = (variance + layer.epsilon).rsqrt();
    context->save_for_backward(
        {x, scale, mean, inverse_deviation, count.reciprocal().masked_fill(~usable, 0)});
    context->saved_data["peers"] = reinterpret_cast<std::int64_t>(sync.peers);
    context->saved_data["stand_in"] = sync.stand_in;
    return at::addcmul(per_channel(shift), wide - per_channel(mean),
                       per_channel(scale * inverse_deviation))
        .to(x.scalar_type());
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 torch::autograd::variable_list outputs) {
    const auto saved = context->get_saved_variables();
    const auto &x = saved[0], &scale = saved[1], &mean = saved[2], &inverse_deviation = saved[3],
               &inverse_count = saved[4];
    const auto gradient = outputs[0].to(at::kFloat);
    const auto normal = (x - per_channel(mean)) * per_channel(inverse_deviation);
    // The parameters' gradients stay this rank's own, as they are summed with all the others later.
    const auto for_shift = gradient.sum(all_but_channels);
    const auto for_scale = (gradient * normal).sum(all_but_channels);
    const auto sums = at::stack({for_shift, for_scale}).to(at::kDouble);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): autograd stores numbers, not pointers
    all_reduce(*reinterpret_cast<Communicator*>(context->saved_data["peers"].toInt()), sums);
    const auto means = sums * inverse_count;
    auto for_x = (gradient - per_channel(means[0]) - normal * per_channel(means[1])) *
                 per_channel(scale * inverse_deviation);
    if (context->saved_data["stand_in"].toBool()) for_x.zero_();
    return {for_x.to(x.scalar_type()), for_scale, for_shift, {}, {}};
  }
};

}  // namespace

at::Tensor batch_norm(const at::Tensor& x, const BatchNormState& layer, bool training,
                      const BatchNormSync& sync) {
  if (training && sync.peers != nullptr) {
    if (x.dim() == 4) return SyncBatchNorm::apply(x, layer.scale, layer.shift, layer, sync);
    const auto as_images = x.reshape({x.size(0), x.size(1), -1, 1});
    return batch_norm(as_images, layer, training, sync).reshape(x.sizes());
  }
  return at::batch_norm(x, layer.scale, layer.shift, layer.running_mean, layer.running_variance,
                        training && x.numel() > x.size(1), layer.momentum, layer.epsilon,
                        /*cudnn_enabled=*/true);
}

}  // namespace yoke::trainer
