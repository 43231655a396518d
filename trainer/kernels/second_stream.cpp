#include "trainer/kernels/second_stream.hpp"

#include <c10/core/StreamGuard.h>

namespace yoke::trainer::kernels {
namespace {

c10::Stream current_stream_beside(c10::Stream other) {
  return c10::impl::VirtualGuardImpl(other.device_type()).getStream(other.device());
}

}  // namespace

/// Work is left over only if the backward pass has thrown.
SecondStream::~SecondStream() {
  try {
    join();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a failed capture ran nothing
  }
}

at::Tensor SecondStream::run(Tensors inputs, const std::function<at::Tensor()>& work) {
  if (!stream_) return work();
  wait_until_left(1);
  c10::Event ready(stream_->device_type());
  const auto main = current_stream_beside(*stream_);
  ready.record(main);
  ready.block(*stream_);
  const c10::StreamGuard guard(*stream_);
  auto& started = outstanding_.emplace_back(Work{std::move(ready), std::move(inputs)});
  // If the work throws in a capture, the stream has joined it all the same, and must be waited for.
  started.done.record(*stream_);
  auto result = work();
  started.done.record(*stream_);
  // The allocator would otherwise feel free to unmap it while the main stream still reads it.
  result.record_stream(main);
  return result;
}

void SecondStream::wait_until_left(std::size_t count) {
  for (; stream_ && outstanding_.size() > count; outstanding_.pop_front()) {
    outstanding_.front().done.block(current_stream_beside(*stream_));
  }
}

}  // namespace yoke::trainer::kernels
