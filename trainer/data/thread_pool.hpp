#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace yoke::trainer {

/// A pool with one thread for each of the given CPUs. Each thread may run on any of those CPUs.
class ThreadPool {
 public:
  explicit ThreadPool(const std::vector<int>& cpus);

  /// Queues a job that calls `work` for each index below `count`. `work` must not throw. Jobs start
  /// in the order in which they were queued.
  std::future<void> for_each(std::size_t count, std::function<void(std::size_t)> work);

 private:
  struct Job {
    std::function<void(std::size_t)> work;
    std::size_t count = 0, started = 0, finished = 0;
    std::promise<void> done{};
  };

  void run_worker(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any queued_;
  std::deque<std::shared_ptr<Job>> jobs_;
  std::vector<std::jthread> threads_;
};

}  // namespace yoke::trainer
