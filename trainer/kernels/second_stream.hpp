#pragma once

#include <c10/core/Event.h>

#include <deque>
#include <functional>

#include "trainer/kernels/kernel_set.hpp"

namespace yoke::trainer::kernels {

/// Runs work beside the current stream, in a way that a CUDA graph can capture.
///
/// The allocator hands freed memory straight back to the current stream, so the inputs of the work
/// are held until that stream has waited for it. record_stream() would hold them to the end of a
/// capture, which doubles a step's memory. Here at most two pieces of work are ever outstanding.
class SecondStream {
 public:
  /// With no stream, all work runs on the current one.
  explicit SecondStream(std::optional<c10::Stream> stream) : stream_(stream) {}
  ~SecondStream();
  SecondStream(const SecondStream&) = delete;
  SecondStream& operator=(const SecondStream&) = delete;

  /// Starts `work` behind all that the current stream has queued. Nothing may read or free its
  /// result before join().
  at::Tensor run(Tensors inputs, const std::function<at::Tensor()>& work);

  /// Makes the current stream wait for all the work.
  void join() { wait_until_left(0); }

 private:
  struct Work {
    c10::Event done;
    Tensors inputs;
  };

  void wait_until_left(std::size_t count);

  std::optional<c10::Stream> stream_;
  std::deque<Work> outstanding_;
};

}  // namespace yoke::trainer::kernels
