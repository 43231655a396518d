#include "runtime/torch/step/exchange.hpp"

#include "runtime/torch/device/cuda_support.hpp"

namespace yoke::step {

void exchange(comm::Group& group, int peer, const at::Tensor& out, const at::Tensor& in) {
  Stream stream = nullptr;
  const auto message = [&](const at::Tensor& tensor) -> comm::Message {
    if (!tensor.defined()) return {};
    TORCH_CHECK(tensor.is_contiguous(), "cannot send a tensor with strides ", tensor.strides());
    if (tensor.is_cuda()) stream = cuda_support().current_stream(tensor.get_device());
    return {peer, tensor.data_ptr(), tensor.nbytes()};
  };
  const auto sent = message(out);
  const auto received = message(in);
  group.exchange(sent, received, stream);
}

}  // namespace yoke::step
