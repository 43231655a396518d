// In a fan-out, one Slurm task starts several ranks, so Slurm's PMIx server does not know them.
// yoke-stage therefore runs a server of its own on each node:
//
//   1. start_pmix_server() registers all the ranks as one job, and this node's ranks as clients.
//   2. Each rank connects through the variables from pmix_variables().
//   3. When the local ranks have entered a fence, PMIx calls on_fence(). That starts a thread,
//      which all-gathers the nodes' data through Slurm and then completes the fence.
//
// Only one fence can be open at a time. On several nodes, a fence must include every rank.

#include "rendezvous/pmix_server.hpp"

#include <fmt/format.h>
#include <pmix.h>
#include <pmix_server.h>

#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "base/text.hpp"

namespace yoke::rendezvous {
namespace {

// The state is global, because a process has one PMIx server and its callbacks carry no context.
struct ServerState {
  Exchange* relay = nullptr;
  std::size_t size = 0;
  std::atomic<bool> busy = false, used = false;
} server_state;

constexpr auto job_name = "yoke";

void check_server(pmix_status_t status, std::string_view doing) {
  if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED) {
    throw std::runtime_error(
        fmt::format("the PMIx server cannot {}: {}", doing, PMIx_Error_string(status)));
  }
}

class Infos {
 public:
  Infos() = default;
  Infos(const Infos&) = delete;
  Infos& operator=(const Infos&) = delete;
  ~Infos() {
    for (auto& info : items_) PMIX_INFO_DESTRUCT(&info);
  }
  void add(const char* key, const void* value, pmix_data_type_t type) {
    check_server(PMIx_Info_load(&items_.emplace_back(), key, value, type), key);
  }
  pmix_info_t* data() { return items_.data(); }
  [[nodiscard]] std::size_t size() const { return items_.size(); }

 private:
  std::vector<pmix_info_t> items_;
};

pmix_proc_t proc_of_rank(int rank) {
  pmix_proc_t proc{};
  std::string_view(job_name).copy(proc.nspace, PMIX_MAX_NSLEN);
  proc.rank = rank;
  return proc;
}

/// Makes up a node's name, because PMIx would silently merge two nodes with the same host name.
std::string name_of(std::size_t node) { return fmt::format("node{}", node); }

std::string gather_from_nodes(const std::string& mine) {
  if (server_state.relay == nullptr) return mine;
  return join(server_state.relay->all_gather(mine), "");
}

void relay_fence(const std::string& mine, pmix_modex_cbfunc_t done, void* context) noexcept {
  try {
    auto* all = new std::string(gather_from_nodes(mine));
    server_state.busy = false;
    done(
        PMIX_SUCCESS, all->data(), all->size(), context,
        [](void* data) { delete static_cast<std::string*>(data); }, all);
  } catch (const std::exception&) {
    server_state.busy = false;
    done(PMIX_ERR_UNREACH, nullptr, 0, context, nullptr, nullptr);
  }
}

// NOLINTNEXTLINE(readability-non-const-parameter): PMIx's signature
pmix_status_t on_fence(const pmix_proc_t* members, size_t count, const pmix_info_t* /*info*/,
                       size_t /*infos*/, char* data, size_t bytes, pmix_modex_cbfunc_t done,
                       void* context) noexcept {
  const bool everyone = members[0].rank == PMIX_RANK_WILDCARD || count == server_state.size;
  if ((!everyone && server_state.relay != nullptr) || server_state.busy.exchange(true)) {
    return PMIX_ERR_NOT_SUPPORTED;
  }
  try {
    std::string mine;
    if (data != nullptr) mine.assign(data, bytes);
    std::thread(relay_fence, std::move(mine), done, context).detach();
    return PMIX_SUCCESS;
  } catch (const std::exception&) {
    return PMIX_ERR_OUT_OF_RESOURCE;
  }
}

void register_job(const RanksByNode& nodes, int node) {
  Words names;
  Words ranks;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    names.push_back(name_of(i));
    Words numbers;
    for (const int rank : nodes[i]) numbers.push_back(std::to_string(rank));
    ranks.push_back(join(numbers, ","));
  }
  char* node_map = nullptr;
  char* rank_map = nullptr;
  check_server(PMIx_generate_regex(join(names, ",").c_str(), &node_map), "list the nodes");
  check_server(PMIx_generate_ppn(join(ranks, ";").c_str(), &rank_map), "list the ranks");
  const std::unique_ptr<char, decltype(&std::free)> owned_nodes(node_map, std::free);
  const std::unique_ptr<char, decltype(&std::free)> owned_ranks(rank_map, std::free);
  const std::uint32_t size = server_state.size;
  Infos job;
  for (const char* key : {PMIX_JOB_SIZE, PMIX_UNIV_SIZE, PMIX_MAX_PROCS}) {
    job.add(key, &size, PMIX_UINT32);
  }
  job.add(PMIX_NODE_MAP, node_map, PMIX_REGEX);
  job.add(PMIX_PROC_MAP, rank_map, PMIX_REGEX);
  const auto& local = nodes[node];
  check_server(PMIx_server_register_nspace(proc_of_rank(0).nspace, static_cast<int>(local.size()),
                                           job.data(), job.size(), nullptr, nullptr),
               "register the job");
  for (const int rank : local) {
    const auto proc = proc_of_rank(rank);
    check_server(PMIx_server_register_client(&proc, getuid(), getgid(), nullptr, nullptr, nullptr),
                 "register a rank");
  }
}

}  // namespace

void start_pmix_server(const RanksByNode& nodes, int node, Exchange* relay) {
  server_state.relay = relay;
  for (const auto& ranks : nodes) server_state.size += ranks.size();
  // The variables that were meant for Slurm's server must not configure this one.
  for (const auto& [name, value] : current_environment()) {
    if (name.starts_with("PMIX_") ||
        (name.starts_with("HWLOC_") && !name.starts_with("HWLOC_PLUGINS"))) {
      unsetenv(name.c_str());
    }
  }
  // PMIx would discover the machine again, with no time limit, and yoke does not use the result.
  setenv("HWLOC_SYNTHETIC", "pu:1", 1);
  // The hash store needs no files, and native security needs no munge.
  setenv("PMIX_MCA_gds", "hash", 1);
  setenv("PMIX_MCA_psec", "native", 1);
  static pmix_server_module_t callbacks{};
  callbacks.fence_nb = on_fence;
  callbacks.client_connected = [](const pmix_proc_t*, void*, pmix_op_cbfunc_t,
                                  void*) noexcept -> pmix_status_t {
    server_state.used = true;
    return PMIX_OPERATION_SUCCEEDED;
  };
  Infos options;
  options.add(PMIX_HOSTNAME, name_of(node).c_str(), PMIX_STRING);
  check_server(PMIx_server_init(&callbacks, options.data(), options.size()), "start");
  register_job(nodes, node);
}

Environment pmix_variables(int rank) {
  const auto proc = proc_of_rank(rank);
  char** entries = nullptr;
  check_server(PMIx_server_setup_fork(&proc, &entries), "prepare a rank");
  auto variables = parse_environment(entries);
  PMIX_ARGV_FREE(entries);
  variables["PMIX_MCA_gds"] = "hash";
  variables["PMIX_MCA_psec"] = "native";
  return variables;
}

bool pmix_is_used() { return server_state.used; }
bool relay_is_busy() { return server_state.busy; }

}  // namespace yoke::rendezvous
