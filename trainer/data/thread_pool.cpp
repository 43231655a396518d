#include "trainer/data/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>

namespace yoke::trainer {

ThreadPool::ThreadPool(const std::vector<int>& cpus) {
  std::vector<cpu_set_t> mask(*std::max_element(cpus.begin(), cpus.end()) / CPU_SETSIZE + 1);
  const auto bytes = mask.size() * sizeof(cpu_set_t);
  for (const int cpu : cpus) CPU_SET_S(cpu, bytes, mask.data());
  while (threads_.size() < cpus.size()) {
    auto& thread = threads_.emplace_back([this](const std::stop_token& stop) { run_worker(stop); });
    pthread_setaffinity_np(thread.native_handle(), bytes, mask.data());
  }
}

std::future<void> ThreadPool::for_each(std::size_t count, std::function<void(std::size_t)> work) {
  auto job = std::make_shared<Job>(Job{std::move(work), count});
  auto done = job->done.get_future();
  const std::lock_guard lock(mutex_);
  if (count == 0) {
    job->done.set_value();
  } else {
    jobs_.push_back(job);
  }
  queued_.notify_all();
  return done;
}

void ThreadPool::run_worker(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (queued_.wait(lock, stop, [&] { return !jobs_.empty(); }) && !stop.stop_requested()) {
    const auto job = jobs_.front();
    const auto index = job->started++;
    if (job->started == job->count) jobs_.pop_front();
    lock.unlock();
    job->work(index);
    lock.lock();
    if (++job->finished == job->count) job->done.set_value();
  }
}

}  // namespace yoke::trainer
