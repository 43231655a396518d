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

/// A cudaStream_t. Communicators for host memory ignore it.
using Stream = void*;

/// A collective failed or passed its deadline. The communicator cannot be used again.
class CommunicationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Collectives over all ranks, in place. Every rank makes the same calls in the same order, from one thread at a time,
/// and every rank gets the same bits.
///
/// On host memory a call returns when it is done. On GPU memory it is ordered with the work on `stream`, and may
/// return earlier.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual void all_reduce(Buffer buffer, Reduction reduction, Stream stream) = 0;
  virtual void broadcast(void* data, std::size_t bytes, int root, Stream stream) = 0;

  /// `all` has room for `bytes` from each rank, and does not overlap `mine`.
  virtual void all_gather(const void* mine, void* all, std::size_t bytes, Stream stream) = 0;

  /// Returns when every rank has called it.
  virtual void barrier() = 0;

  /// Starts a sum that runs beside the caller's work. It is complete after the next of the calls above.
  virtual void start_sum(Buffer buffer, Stream stream) = 0;

  /// "nccl" or "ucx".
  [[nodiscard]] virtual std::string_view backend() const = 0;

  /// By this rank so far, where the backend can tell.
  [[nodiscard]] virtual std::uint64_t bytes_sent() const { return 0; }

  /// Calls `launch`, which starts on `stream` a CUDA graph with collectives of this communicator in it, and holds them
  /// to the deadline.
  virtual void replay(const std::function<void()>& launch, Stream /*stream*/) { launch(); }
};

}  // namespace yoke
