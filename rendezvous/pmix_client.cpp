#include "rendezvous/pmix_client.hpp"

#include <fmt/format.h>
#include <hwloc.h>
#include <pmix.h>

#include <future>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "base/process.hpp"
#include "topology/indexes.hpp"

namespace yoke::rendezvous {
namespace {

void check_client(pmix_status_t status, std::string_view doing) {
  if (status != PMIX_SUCCESS) {
    throw std::runtime_error(fmt::format("PMIx cannot {}: {}", doing, PMIx_Error_string(status)));
  }
}

pmix_proc_t proc_in_namespace(const std::string& name_space, pmix_rank_t rank) {
  pmix_proc_t proc{};
  name_space.copy(proc.nspace, PMIX_MAX_NSLEN);
  proc.rank = rank;
  return proc;
}

struct ReleaseValue {
  void operator()(pmix_value_t* value) const { PMIX_VALUE_RELEASE(value); }
};

std::unique_ptr<pmix_value_t, ReleaseValue> get(const pmix_proc_t& proc, const std::string& key) {
  pmix_value_t* value = nullptr;
  check_client(PMIx_Get(&proc, key.c_str(), nullptr, 0, &value),
               fmt::format("read {} of rank {}", key, proc.rank));
  return std::unique_ptr<pmix_value_t, ReleaseValue>(value);
}

pmix_status_t init_client(pmix_proc_t& self) {
#if PMIX_VERSION_MAJOR >= 5
  // Without a topology, PMIx discovers the machine in every client. That has no time limit, and
  // yoke does not use the result.
  static pmix_topology_t synthetic = [] {
    hwloc_topology_t tree = nullptr;
    hwloc_topology_init(&tree);
    hwloc_topology_set_synthetic(tree, "pu:1");
    hwloc_topology_load(tree);
    return pmix_topology_t{const_cast<char*>("hwloc"), tree};
  }();
  pmix_info_t topology{PMIX_TOPOLOGY2};
  topology.value.type = PMIX_TOPO;
  topology.value.data.topo = &synthetic;
  return PMIx_Init(&self, &topology, 1);
#else
  return PMIx_Init(&self, nullptr, 0);
#endif
}

/// PMIx_Init waits for ever if it cannot use the server's data store, so it runs on a thread that
/// can be left behind. The wait is counted in turns, so that a suspended job does not use it up.
pmix_proc_t connect_to_server() {
  constexpr int seconds_to_connect = 20;
  std::packaged_task<std::pair<pmix_status_t, pmix_proc_t>()> connecting([] {
    pmix_proc_t self{};
    const auto status = init_client(self);
    return std::pair(status, self);
  });
  auto answer = connecting.get_future();
  std::thread(std::move(connecting)).detach();
  auto cause = fmt::format("no answer in {} s", seconds_to_connect);
  for (int turn = 0; turn < seconds_to_connect; ++turn) {
    if (answer.wait_for(std::chrono::seconds(1)) != std::future_status::ready) continue;
    // Without a server, PMIx_Init fails but leaves a world of one rank whose fences succeed.
    const auto [status, self] = answer.get();
    if (status == PMIX_SUCCESS) return self;
    cause = PMIx_Error_string(status);
    break;
  }
  for (const auto& [name, value] : current_environment()) {
    if (name.starts_with("PMIX_MCA_")) cause += fmt::format(", with {}={}", name, value);
  }
  throw std::runtime_error(
      fmt::format("cannot reach the PMIx server ({}). If it was built differently from this PMIx, "
                  "set PMIX_MCA_psec=native and PMIX_MCA_gds=hash",
                  cause));
}

/// Holds a fence's state until PMIx calls back, which may be after the caller has timed out.
struct Fence {
  pmix_info_t collect{};
  std::promise<pmix_status_t> outcome;
};

}  // namespace

PmixClient::PmixClient() {
  const auto self = connect_to_server();
  name_space_ = self.nspace;
  rank_ = static_cast<int>(self.rank);
  size_ = static_cast<int>(
      get(proc_in_namespace(name_space_, PMIX_RANK_WILDCARD), PMIX_JOB_SIZE)->data.uint32);
}

PmixClient::~PmixClient() {
  if (!fence_pending_) PMIx_Finalize(nullptr, 0);
}

std::vector<std::string> PmixClient::exchange(const std::string& key, const std::string& mine,
                                              std::chrono::seconds limit) {
  pmix_value_t value{};
  value.type = PMIX_BYTE_OBJECT;
  const std::string padded = mine + '.';  // PMIx does not deliver an empty value.
  value.data.bo = {const_cast<char*>(padded.data()), padded.size()};
  check_client(PMIx_Put(PMIX_GLOBAL, key.c_str(), &value), "store " + key);
  check_client(PMIx_Commit(), "commit " + key);

  auto* fence = new Fence;

  // Slurm's fence does not wait for other nodes unless it collects data.
  const bool yes = true;
  PMIx_Info_load(&fence->collect, PMIX_COLLECT_DATA, &yes, PMIX_BOOL);
  auto outcome = fence->outcome.get_future();
  const auto finish = [](pmix_status_t status, void* pending) {
    const std::unique_ptr<Fence> owned(static_cast<Fence*>(pending));
    owned->outcome.set_value(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status);
  };
  // The wait has its own deadline, because PMIx's timeout does not cover other nodes.
  const auto started = PMIx_Fence_nb(nullptr, 0, &fence->collect, 1, finish, fence);
  if (started != PMIX_SUCCESS) finish(started, fence);
  fence_pending_ = outcome.wait_for(limit) != std::future_status::ready;
  if (fence_pending_) {
    throw std::runtime_error(fmt::format("not every rank had started in {} s", limit.count()));
  }
  check_client(outcome.get(), "gather the ranks, as one has ended");

  std::vector<std::string> all;
  for (int rank = 0; rank < size_; ++rank) {
    const auto theirs = get(proc_in_namespace(name_space_, rank), key);
    all.emplace_back(theirs->data.bo.bytes, theirs->data.bo.size - 1);
  }
  return all;
}

std::string PmixClient::unused_key(const std::string& stem) const {
  const auto self = proc_in_namespace(name_space_, rank_);
  const bool yes = true;
  pmix_info_t at_once{};
  PMIx_Info_load(&at_once, PMIX_IMMEDIATE, &yes, PMIX_BOOL);
  for (int use = 0;; ++use) {
    auto key = fmt::format("{}.{}", stem, use);
    pmix_value_t* value = nullptr;
    if (PMIx_Get(&self, key.c_str(), &at_once, 1, &value) != PMIX_SUCCESS) return key;
    ReleaseValue()(value);
  }
}

std::pair<std::vector<int>, std::vector<int>> PmixClient::roll_call(const std::string& key) const {
  using Answer = std::promise<pmix_status_t>;
  const auto finish = [](pmix_status_t status, pmix_value_t* /*value*/, void* pending) {
    std::unique_ptr<Answer>(static_cast<Answer*>(pending))->set_value(status);
  };
  static const std::string kept_key = key;  // PMIx keeps the pointer.
  std::vector<int> asked(size_);
  std::iota(asked.begin(), asked.end(), 0);
  if (!name_space_.starts_with("slurm")) {
    asked = topology::parse_indexes(
        get(proc_in_namespace(name_space_, PMIX_RANK_WILDCARD), PMIX_LOCAL_PEERS)->data.string);
  }
  std::vector<std::future<pmix_status_t>> answers;
  for (const int rank : asked) {
    auto* answer = new Answer;
    answers.push_back(answer->get_future());
    const auto proc = proc_in_namespace(name_space_, rank);
    const auto started = PMIx_Get_nb(&proc, kept_key.c_str(), nullptr, 0, finish, answer);
    if (started != PMIX_SUCCESS) finish(started, nullptr, answer);
  }
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(1500);
  std::vector<int> missing;
  std::vector<int> present;
  for (std::size_t i = 0; i < asked.size(); ++i) {
    const bool joined =
        asked[i] == rank_ || (answers[i].wait_until(end) == std::future_status::ready &&
                              answers[i].get() == PMIX_SUCCESS);
    if (joined) {
      present.push_back(asked[i]);
    } else {
      missing.push_back(asked[i]);
    }
  }
  return {missing, present};
}

void PmixClient::abort(int status) { PMIx_Abort(status, "a rank failed", nullptr, 0); }

}  // namespace yoke::rendezvous
