#include "trainer/data/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>

namespace yoke::trainer {

ThreadPool::ThreadPool(const std::vector<int>& cpus) {
  std::vector<cpu_set_t> mask(*std::max_element(cpus.begin(), cpus.end()) / CPU_SETSIZE + 1);
  const auto bytes = mask.size() * sizeof(cpu_set_t);
  for (const int cpu : cpus) CPU_SET_S(cpu, bytes, mask.data());
  while (threads_.size() < cpus.size()) {
    auto& thread = threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
    pthread_setaffinity_np(thread.native_handle(), bytes, mask.data());
  }
}

std::future<void> ThreadPool::for_each(std::size_t count, std::function<void(std::size_t)> work) {
  auto loop = std::make_shared<Loop>(Loop{std::move(work), count});
  auto done = loop->done.get_future();
  const std::lock_guard lock(mutex_);
  count == 0 ? loop->done.set_value() : loops_.push_back(loop);
  queued_.notify_all();
  return done;
}

void ThreadPool::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (queued_.wait(lock, stop, [&] { return !loops_.empty(); }) && !stop.stop_requested()) {
    const auto loop = loops_.front();
    const auto index = loop->started++;
    if (loop->started == loop->count) loops_.pop_front();
    lock.unlock();
    loop->work(index);
    lock.lock();
    if (++loop->finished == loop->count) loop->done.set_value();
  }
}

}  // namespace yoke::trainer
