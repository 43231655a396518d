#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace yoke::trainer {

/// A thread for each of the given CPUs, free to run on any of them.
class ThreadPool {
 public:
  explicit ThreadPool(const std::vector<int>& cpus);

  /// Calls `work`, which must not throw, for each number below `count`. Earlier loops are served first.
  std::future<void> for_each(std::size_t count, std::function<void(std::size_t)> work);

 private:
  struct Loop {
    std::function<void(std::size_t)> work;
    std::size_t count = 0, started = 0, finished = 0;
    std::promise<void> done{};
  };

  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any queued_;
  std::deque<std::shared_ptr<Loop>> loops_;
  std::vector<std::jthread> threads_;
};

}  // namespace yoke::trainer
