#pragma once

// A World whose ranks are threads, so that collective code can be tested in one process.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <cstring>
#include <thread>

#include "base/process.hpp"
#include "base/text.hpp"
#include "runtime/stopped.hpp"
#include "tests/unit/scratch.hpp"
#include "yoke/world.hpp"

namespace yoke {

class ThreadWorld : public World, private Communicator {
 public:
  /// What the ranks of one world have in common.
  struct Hub {
    explicit Hub(int size) : members(size), buffers(size), meeting(size) {}

    std::vector<Member> members;
    std::vector<const void*> buffers;
    std::barrier<> meeting;
  };

  ThreadWorld(Hub& hub, int rank) : hub_(hub), rank_(rank) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] const std::vector<Member>& members() const override { return hub_.members; }
  [[nodiscard]] std::optional<int> cuda_device() const override { return std::nullopt; }
  Communicator& host() override { return *this; }
  Communicator& device() override { return *this; }
  ncclComm* open_nccl() override { throw std::logic_error("threads have no NCCL"); }
  bool supervise(bool /*on*/) override { return true; }
  void progress() override {}
  void progress(const char* /*activity*/, std::int64_t /*step*/) override {}
  [[nodiscard]] int stop_signal() const override { return signal; }

  void together(const std::function<void()>& work) override {
    std::int64_t status = 0;
    try {
      work();
    } catch (const std::exception& error) {
      say(error.what());
      status = status_for(error);
    }
    all_reduce({&status, 1, DataType::int64}, Reduction::max, nullptr);
    if (status != 0) stop(static_cast<int>(status));
  }

  int signal = 0;  ///< A test sets this as if the rank had been sent the signal.

 private:
  void all_gather(const void* mine, void* all, std::size_t bytes, Stream /*stream*/) override {
    hub_.buffers[rank_] = mine;
    barrier();
    for (int rank = 0; rank < size(); ++rank) {
      std::copy_n(static_cast<const char*>(hub_.buffers[rank]), bytes,
                  static_cast<char*>(all) + rank * bytes);
    }
    barrier();
  }

  void broadcast(void* data, std::size_t bytes, int root, Stream stream) override {
    std::vector<char> all(bytes * size());
    all_gather(data, all.data(), bytes, stream);
    std::copy_n(all.data() + root * bytes, bytes, static_cast<char*>(data));
  }

  template <class T>
  void all_reduce_as(Buffer buffer, Reduction reduction) {
    std::vector<T> all(buffer.count * size());
    all_gather(buffer.data, all.data(), buffer.count * sizeof(T), nullptr);
    for (std::size_t i = buffer.count; i < all.size(); ++i) {
      auto& result = all[i % buffer.count];
      if (reduction == Reduction::sum) result += all[i];
      if (reduction == Reduction::min) result = std::min(result, all[i]);
      if (reduction == Reduction::max) result = std::max(result, all[i]);
    }
    std::copy_n(all.data(), buffer.count, static_cast<T*>(buffer.data));
  }

  void all_reduce(Buffer buffer, Reduction reduction, Stream /*stream*/) override {
    if (buffer.type == DataType::uint8) return all_reduce_as<std::uint8_t>(buffer, reduction);
    if (buffer.type == DataType::int64) return all_reduce_as<std::int64_t>(buffer, reduction);
    if (buffer.type == DataType::float64) return all_reduce_as<double>(buffer, reduction);
    throw std::logic_error("threads cannot all-reduce this type");
  }

  void start_sum(Buffer buffer, Stream stream) override {
    all_reduce(buffer, Reduction::sum, stream);
  }
  void barrier() override { hub_.meeting.arrive_and_wait(); }
  [[nodiscard]] std::string_view backend() const override { return "threads"; }

  Hub& hub_;
  int rank_;
};

struct WorldOutcome {
  std::vector<int> statuses;  ///< Each rank has 0, or what it stopped with.
  std::string errors;         ///< This is all that was written on standard error.
};

/// Runs `body` on so many ranks. Catch2's assertions cannot be used in it.
inline WorldOutcome run_on_threads(int ranks, const std::function<void(ThreadWorld&)>& body) {
  const Scratch scratch;
  const auto log = scratch.path() / "errors";
  const Descriptor standard_error(dup(STDERR_FILENO));
  dup2(Descriptor(creat(log.c_str(), 0600)).get(), STDERR_FILENO);

  ThreadWorld::Hub hub(ranks);
  std::vector<int> statuses(ranks);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      ThreadWorld world(hub, rank);
      try {
        body(world);
      } catch (const Stopped& stopped) {
        statuses[rank] = stopped.status;
      }
    });
  }
  threads.clear();
  dup2(standard_error.get(), STDERR_FILENO);
  return {statuses, read_file(log).value_or("")};
}

}  // namespace yoke
