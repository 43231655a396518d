#include "runtime/comm/cuda/staged_communicator.hpp"

#include <utility>
#include <vector>

#include "runtime/comm/cuda/handles.hpp"
#include "runtime/comm/reduce.hpp"

namespace yoke::comm::cuda {
namespace {

class StagedCommunicator : public Group {
 public:
  StagedCommunicator(Group& inner, bool on_device, ProgressCounters& counters)
      : inner_(inner), on_device_(on_device), counters_(counters) {}

  void all_reduce(Buffer buffer, Reduction reduction, Stream stream) override {
    finish_deferred();
    reduce(buffer, reduction, stream);
  }

  void broadcast(void* data, std::size_t bytes, int root, Stream stream) override {
    finish_deferred();
    copy(reserve(bytes), data, bytes, stream);
    inner_.broadcast(staging_.get(), bytes, root, stream);
    copy(data, staging_.get(), bytes, stream);
  }

  void all_gather(const void* mine, void* all, std::size_t bytes, Stream stream) override {
    finish_deferred();
    auto* gathered = static_cast<char*>(reserve(bytes * (size() + 1)));
    copy(gathered + bytes * size(), mine, bytes, stream);
    inner_.all_gather(gathered + bytes * size(), gathered, bytes, stream);
    copy(all, gathered, bytes * size(), stream);
  }

  void barrier() override {
    finish_deferred();
    inner_.barrier();
  }

  void exchange(Message out, Message in, Stream stream) override {
    finish_deferred();
    auto* sent = static_cast<char*>(reserve(out.bytes + in.bytes));
    auto* received = sent + out.bytes;
    copy(sent, out.data, out.bytes, stream);
    inner_.exchange({out.peer, sent, out.bytes}, {in.peer, received, in.bytes}, stream);
    copy(in.data, received, in.bytes, stream);
  }

  [[nodiscard]] int rank() const override { return inner_.rank(); }
  [[nodiscard]] int size() const override { return inner_.size(); }

  // The all-reduce is deferred to the next blocking call. Running it now would stall the backward
  // pass until every rank has reached this point.
  void start_sum(Buffer buffer, Stream stream) override { deferred_.emplace_back(buffer, stream); }
  [[nodiscard]] std::string_view backend() const override { return inner_.backend(); }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return inner_.bytes_sent(); }

 private:
  void finish_deferred() {
    for (const auto& [buffer, stream] : std::exchange(deferred_, {})) {
      reduce(buffer, Reduction::sum, stream);
    }
  }

  void reduce(Buffer buffer, Reduction reduction, Stream stream) {
    const auto bytes = buffer.count * size_of(buffer.type);
    copy(reserve(bytes), buffer.data, bytes, stream);
    inner_.all_reduce({staging_.get(), buffer.count, buffer.type}, reduction, stream);
    copy(buffer.data, staging_.get(), bytes, stream);
  }

  void* reserve(std::size_t bytes) {
    if (bytes > capacity_) {
      staging_.reset();
      staging_ = allocate(bytes, on_device_);
      capacity_ = bytes;
    }
    return staging_.get();
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) {
    if (bytes == 0) return;
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)),
          "copy a buffer");
    check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "copy a buffer");
    ++counters_.own;
  }

  Group& inner_;
  bool on_device_;
  ProgressCounters& counters_;
  Owned<void> staging_{nullptr, cudaFree};
  std::size_t capacity_ = 0;
  std::vector<std::pair<Buffer, Stream>> deferred_;
};

}  // namespace

std::unique_ptr<Group> staged(Group& inner, bool inner_is_on_device, ProgressCounters& counters) {
  return std::make_unique<StagedCommunicator>(inner, inner_is_on_device, counters);
}

}  // namespace yoke::comm::cuda
