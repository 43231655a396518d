#pragma once

#include <future>
#include <thread>
#include <type_traits>
#include <utility>

namespace yoke::slurm {

/// Runs a query on a thread of its own, because slurmctld may take many seconds to answer. Unlike
/// with std::async, nothing waits for it when the future is dropped, so it must own what it uses.
template <class Query>
std::future<std::invoke_result_t<Query>> in_background(Query query) {
  std::packaged_task<std::invoke_result_t<Query>()> task(std::move(query));
  auto answer = task.get_future();
  std::thread(std::move(task)).detach();
  return answer;
}

}  // namespace yoke::slurm
