#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string_view>

namespace yoke {

enum class DataType { uint8, int64, bfloat16, float32, float64 };
enum class Reduction { sum, min, max };

struct Buffer {
  void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::float32;
};

/// Holds a cudaStream_t. Communicators for host memory ignore it.
using Stream = void*;

/// Thrown when a collective fails or passes its deadline. The communicator cannot be used again.
class CommunicationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Runs in-place collectives over all ranks, like a process group in PyTorch. Every rank must make
/// the same calls in the same order, from one thread at a time. Every rank gets bitwise the same
/// result.
///
/// On host memory, a call returns when it is done. On GPU memory, it is ordered with the work on
/// `stream` and may return earlier.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual void all_reduce(Buffer buffer, Reduction reduction, Stream stream) = 0;
  virtual void broadcast(void* data, std::size_t bytes, int root, Stream stream) = 0;

  /// `all` must have room for `bytes` from each rank, and must not overlap `mine`.
  virtual void all_gather(const void* mine, void* all, std::size_t bytes, Stream stream) = 0;

  /// Returns when every rank has called it.
  virtual void barrier() = 0;

  /// Starts an asynchronous all-reduce (a sum), which overlaps with the caller's work. It is
  /// complete after the next all_reduce(), broadcast(), all_gather() or barrier().
  virtual void start_sum(Buffer buffer, Stream stream) = 0;

  /// Returns "nccl" or "ucx".
  [[nodiscard]] virtual std::string_view backend() const = 0;

  /// Returns the bytes that this rank has sent so far, or 0 if the backend cannot tell.
  [[nodiscard]] virtual std::uint64_t bytes_sent() const { return 0; }

  /// Calls `launch`, which replays on `stream` a CUDA graph that contains collectives of this
  /// communicator. The usual deadline applies to those collectives.
  virtual void replay(const std::function<void()>& launch, Stream /*stream*/) { launch(); }
};

}  // namespace yoke
