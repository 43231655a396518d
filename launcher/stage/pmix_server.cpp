#include "launcher/stage/pmix_server.hpp"

#include <fmt/format.h>
#include <pmix.h>
#include <pmix_server.h>

#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "topology/text.hpp"

namespace yoke::launcher {
namespace {

// PMIx has one server in a process, and its callbacks carry no context.
struct Server {
  Exchange* relay = nullptr;

  std::size_t size = 0;
  std::atomic<bool> busy = false, used = false;
} server;

constexpr auto job_name = "yoke";

void check(pmix_status_t status, std::string_view doing) {
  if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED) {
    throw std::runtime_error(fmt::format("the PMIx server cannot {}: {}", doing, PMIx_Error_string(status)));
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
    check(PMIx_Info_load(&items_.emplace_back(), key, value, type), key);
  }
  pmix_info_t* data() { return items_.data(); }
  [[nodiscard]] std::size_t size() const { return items_.size(); }

 private:
  std::vector<pmix_info_t> items_;
};

pmix_proc_t process(int rank) {
  pmix_proc_t proc{};
  std::string_view(job_name).copy(proc.nspace, PMIX_MAX_NSLEN);
  proc.rank = rank;
  return proc;
}

/// Names of our own, because two nodes with one host name would silently be merged.
std::string name_of(std::size_t node) { return fmt::format("node{}", node); }

void relay_fence(const std::string& mine, pmix_modex_cbfunc_t done, void* context) noexcept {
  try {
    auto* all = new std::string(server.relay == nullptr ? mine : join(server.relay->all_gather(mine), ""));
    server.busy = false;
    done(
        PMIX_SUCCESS, all->data(), all->size(), context, [](void* data) { delete static_cast<std::string*>(data); },
        all);
  } catch (const std::exception&) {
    server.busy = false;
    done(PMIX_ERR_UNREACH, nullptr, 0, context, nullptr, nullptr);
  }
}

// NOLINTNEXTLINE(readability-non-const-parameter): PMIx's signature
pmix_status_t fence(const pmix_proc_t* members, size_t count, const pmix_info_t* /*info*/, size_t /*infos*/, char* data,
                    size_t bytes, pmix_modex_cbfunc_t done, void* context) noexcept {
  const bool everyone = members[0].rank == PMIX_RANK_WILDCARD || count == server.size;
  if ((!everyone && server.relay != nullptr) || server.busy.exchange(true)) return PMIX_ERR_NOT_SUPPORTED;
  try {
    std::thread(relay_fence, data == nullptr ? std::string() : std::string(data, bytes), done, context).detach();
    return PMIX_SUCCESS;
  } catch (const std::exception&) {
    return PMIX_ERR_OUT_OF_RESOURCE;
  }
}

void register_job(const slurm::Layout& layout, int node) {
  Words names;
  Words ranks;
  for (std::size_t i = 0; i < layout.nodes.size(); ++i) {
    const auto& seats = layout.nodes[i].seats;

    names.push_back(name_of(i));
    Words numbers;
    for (const auto& seat : seats) numbers.push_back(std::to_string(seat.rank));
    ranks.push_back(join(numbers, ","));
  }
  char* node_map = nullptr;
  char* rank_map = nullptr;
  check(PMIx_generate_regex(join(names, ",").c_str(), &node_map), "list the nodes");
  check(PMIx_generate_ppn(join(ranks, ";").c_str(), &rank_map), "list the ranks");
  const std::unique_ptr<char, decltype(&std::free)> owned_nodes(node_map, std::free);
  const std::unique_ptr<char, decltype(&std::free)> owned_ranks(rank_map, std::free);
  const std::uint32_t size = layout.size;
  Infos job;
  for (const char* key : {PMIX_JOB_SIZE, PMIX_UNIV_SIZE, PMIX_MAX_PROCS}) job.add(key, &size, PMIX_UINT32);
  job.add(PMIX_NODE_MAP, node_map, PMIX_REGEX);
  job.add(PMIX_PROC_MAP, rank_map, PMIX_REGEX);
  const auto& seats = layout.nodes[node].seats;
  check(PMIx_server_register_nspace(process(0).nspace, static_cast<int>(seats.size()), job.data(), job.size(), nullptr,
                                    nullptr),
        "register the job");
  for (const auto& seat : seats) {
    const auto proc = process(seat.rank);
    check(PMIx_server_register_client(&proc, getuid(), getgid(), nullptr, nullptr, nullptr), "register a rank");
  }
}

}  // namespace

void start_pmix_server(const slurm::Layout& layout, int node, Exchange* relay) {
  server.relay = relay;
  server.size = layout.size;
  // Slurm's server is no concern of this one. The hash store needs no files, and native security no munge.
  for (const auto& [name, value] : current_environment()) {
    if (name.starts_with("PMIX_") || (name.starts_with("HWLOC_") && !name.starts_with("HWLOC_PLUGINS"))) {
      unsetenv(name.c_str());
    }
  }
  // It would discover the machine again, for nothing and with no time limit.
  setenv("HWLOC_SYNTHETIC", "pu:1", 1);
  setenv("PMIX_MCA_gds", "hash", 1);
  setenv("PMIX_MCA_psec", "native", 1);
  static pmix_server_module_t callbacks{};
  callbacks.fence_nb = fence;
  callbacks.client_connected = [](const pmix_proc_t*, void*, pmix_op_cbfunc_t, void*) noexcept -> pmix_status_t {
    server.used = true;
    return PMIX_OPERATION_SUCCEEDED;
  };
  Infos options;
  options.add(PMIX_HOSTNAME, name_of(node).c_str(), PMIX_STRING);
  check(PMIx_server_init(&callbacks, options.data(), options.size()), "start");
  register_job(layout, node);
}

Environment pmix_variables(int rank) {
  const auto proc = process(rank);
  char** entries = nullptr;
  check(PMIx_server_setup_fork(&proc, &entries), "prepare a rank");
  auto variables = parse_environment(entries);
  PMIX_ARGV_FREE(entries);
  variables["PMIX_MCA_gds"] = "hash";
  variables["PMIX_MCA_psec"] = "native";
  return variables;
}

bool pmix_is_used() { return server.used; }
bool relay_is_busy() { return server.busy; }

}  // namespace yoke::launcher
