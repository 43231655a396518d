#include "runtime/comm/cuda/staged_communicator.hpp"

#include <utility>
#include <vector>

#include "runtime/comm/cuda/handles.hpp"
#include "runtime/comm/reduce.hpp"

namespace yoke::comm::cuda {
namespace {

class Staged : public Communicator {
 public:
  Staged(Communicator& inner, bool on_device, int size, health::Pulse& pulse)
      : inner_(inner), on_device_(on_device), size_(size), pulse_(pulse) {}

  void all_reduce(Buffer buffer, Reduction reduction, Stream stream) override {
    catch_up();
    reduce(buffer, reduction, stream);
  }

  void broadcast(void* data, std::size_t bytes, int root, Stream stream) override {
    catch_up();
    copy(room(bytes), data, bytes, stream);
    inner_.broadcast(stage_.get(), bytes, root, stream);
    copy(data, stage_.get(), bytes, stream);
  }

  void all_gather(const void* mine, void* all, std::size_t bytes, Stream stream) override {
    catch_up();
    auto* gathered = static_cast<char*>(room(bytes * (size_ + 1)));
    copy(gathered + bytes * size_, mine, bytes, stream);
    inner_.all_gather(gathered + bytes * size_, gathered, bytes, stream);
    copy(all, gathered, bytes * size_, stream);
  }

  void barrier() override {
    catch_up();
    inner_.barrier();
  }

  // To sum at once would stop the backward pass until every rank has got as far.
  void start_sum(Buffer buffer, Stream stream) override { started_.emplace_back(buffer, stream); }
  [[nodiscard]] std::string_view backend() const override { return inner_.backend(); }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return inner_.bytes_sent(); }

 private:
  void catch_up() {
    for (const auto& [buffer, stream] : std::exchange(started_, {})) reduce(buffer, Reduction::sum, stream);
  }

  void reduce(Buffer buffer, Reduction reduction, Stream stream) {
    const auto bytes = buffer.count * size_of(buffer.type);
    copy(room(bytes), buffer.data, bytes, stream);
    inner_.all_reduce({stage_.get(), buffer.count, buffer.type}, reduction, stream);
    copy(buffer.data, stage_.get(), bytes, stream);
  }

  void* room(std::size_t bytes) {
    if (bytes > capacity_) {
      stage_.reset();
      stage_ = allocate(bytes, on_device_);
      capacity_ = bytes;
    }
    return stage_.get();
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)), "copy a buffer");
    check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "copy a buffer");
    ++pulse_.own;
  }

  Communicator& inner_;
  bool on_device_;
  int size_;
  health::Pulse& pulse_;
  Owned<void> stage_{nullptr, cudaFree};
  std::size_t capacity_ = 0;
  std::vector<std::pair<Buffer, Stream>> started_;
};

}  // namespace

std::unique_ptr<Communicator> staged(Communicator& inner, bool inner_is_on_device, int size, health::Pulse& pulse) {
  return std::make_unique<Staged>(inner, inner_is_on_device, size, pulse);
}

}  // namespace yoke::comm::cuda
