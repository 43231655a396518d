#include "trainer/kernels/cpu/layers.hpp"

#include <ATen/Parallel.h>
#include <ATen/ops/elu_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/selu.h>
#include <torch/csrc/autograd/custom_function.h>

#include "trainer/kernels/cpu/kernels.hpp"

namespace yoke::trainer {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
constexpr auto channels_last = c10::MemoryFormat::ChannelsLast;

bool suits_kernels(const at::Tensor& x) {
  return x.is_cpu() && (x.scalar_type() == at::kFloat || x.scalar_type() == at::kBFloat16) &&
         x.dim() == 4 && x.size(1) % cpu::lanes == 0 && x.is_contiguous(channels_last) &&
         cpu::has_kernels();
}

/// Divides the images among LibTorch's threads. `work` gets their shape, and a function that finds
/// them in a tensor.
template <class Work>
void for_images(const at::Tensor& x, const Work& work) {
  at::parallel_for(0, x.size(0), 1, [&](std::int64_t first, std::int64_t end) {
    const auto as = [&]<class T>(T) {
      work(
          cpu::Images{end - first, x.size(2), x.size(3), x.size(1)},
          [&](const at::Tensor& tensor) {
            return static_cast<T*>(tensor.data_ptr()) + first * (tensor.numel() / x.size(0));
          },
          [&](const at::Tensor& bytes) {
            return bytes.data_ptr<std::uint8_t>() + first * (bytes.numel() / x.size(0));
          });
    };
    if (x.scalar_type() == at::kFloat) {
      as(float{});
    } else {
      as(std::uint16_t{});
    }
  });
}

struct CpuSelu : torch::autograd::Function<CpuSelu> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x) {
    for_images(x, [&](cpu::Images shape, auto values, auto /*bytes*/) {
      cpu::selu(values(x), shape.count * shape.height * shape.width * shape.channels);
    });
    context->mark_dirty({x});
    context->save_for_backward({x});
    return x;
  }

  static variable_list backward(AutogradContext* context, variable_list outputs) {
    return {at::elu_backward(outputs[0], cpu::selu_alpha, cpu::selu_scale, 1, /*is_result=*/true,
                             context->get_saved_variables()[0])};
  }
};

struct CpuMaxPool : torch::autograd::Function<CpuMaxPool> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x) {
    auto largest =
        at::empty({x.size(0), x.size(1), x.size(2) / 2, x.size(3) / 2}, x.options(), channels_last);
    const auto which = at::empty({largest.numel()}, at::kByte);
    for_images(x, [&](cpu::Images shape, auto values, auto bytes) {
      cpu::max_pool(shape, values(x), values(largest), bytes(which));
    });
    context->save_for_backward({which});
    context->saved_data["sizes"] = x.sizes();
    return largest;
  }

  static variable_list backward(AutogradContext* context, variable_list outputs) {
    const auto for_largest = outputs[0].contiguous(channels_last);
    const auto which = context->get_saved_variables()[0];
    const auto for_x =
        at::empty(context->saved_data["sizes"].toIntVector(), for_largest.options(), channels_last);
    for_images(for_x, [&](cpu::Images shape, auto values, auto bytes) {
      cpu::max_pool_gradient(shape, values(for_largest), bytes(which), values(for_x));
    });
    return {for_x};
  }
};

}  // namespace

at::Tensor selu_in_place(at::Tensor x) {
  return suits_kernels(x) ? CpuSelu::apply(x) : at::selu_(x);
}

at::Tensor max_pool_2x2(const at::Tensor& x) {
  return suits_kernels(x) ? CpuMaxPool::apply(x) : at::max_pool2d(x, 2, 2);
}

}  // namespace yoke::trainer
