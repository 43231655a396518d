#include "runtime/bootstrap/introduction.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <thread>

#include "slurm/pmix_client.hpp"
#include "slurm/rank_variables.hpp"
#include "slurm/site.hpp"
#include "slurm/step.hpp"
#include "topology/bind.hpp"
#include "topology/text.hpp"

namespace yoke {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Member, node, host, gpu, cpus, spare_cpus)

namespace bootstrap {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Introduction, member, machine, nccl_gpu, nccl_id, data_address, heartbeat_address,
                                   ucx_error, error, status)
namespace {

/// Names the ranks that did not come, once.
[[noreturn]] void name_absent(const slurm::PmixClient& client, const std::string& key, const std::string& why) {
  const auto [absent, present] = client.roll_call(key);
  if (absent.empty() || present.front() != client.rank()) {
    // The first to leave ends the step, and the roll call of the one that is to speak may take longer.
    std::this_thread::sleep_for(std::chrono::milliseconds(2500));
    if (absent.empty() && value_of(current_environment(), "LOCAL_RANK") == "0") say(why);
    throw Stopped{1};
  }
  const auto roster = split(value_of(current_environment(), slurm::roster_variable), ',');
  const auto place = std::ssize(roster) == client.size() ? split(roster[absent.front()], ' ') : Words{};
  const auto first =
      place.size() == 2 ? name_of(absent.front(), {0, place[0], place[1]}) : fmt::format("rank {}", absent.front());
  throw std::runtime_error(fmt::format(
      "{}, in start-up, did not join{}: {}", first,
      absent.size() > 1 ? ", nor did " + topology::format_indexes({absent.begin() + 1, absent.end()}) : "", why));
}

}  // namespace

Introduction describe_self(const Environment& environment) {
  Introduction self;
  self.member.node = to_count(value_of(environment, "GROUP_RANK")).value_or(0);
  self.member.host = slurm::node_name(environment);
  for (const char* name : {"YOKE_DEVICE", "YOKE_GPU_UUID", "YOKE_GPU"}) {
    if (environment.contains(name)) self.member.gpu = environment.at(name);
  }
  self.member.cpus = topology::current_cpus();
  self.member.spare_cpus = topology::parse_indexes(value_of(environment, "YOKE_SPARE_CPUS"));
  self.machine = slurm::kernel_name();
  return self;
}

Meeting meet(const Introduction& mine, const Environment& environment, std::chrono::seconds timeout) {
  const int rank = to_count(value_of(environment, "RANK")).value_or(0);
  const int size = to_count(value_of(environment, "WORLD_SIZE")).value_or(1);
  if (size == 1) return {0, {mine}};
  if (!environment.contains("PMIX_NAMESPACE")) {
    // The ranks cannot talk, so rank 0 alone speaks and fails; Slurm reports the worst status.
    if (rank != 0) throw Stopped{0};
    throw std::invalid_argument(slurm::explain_no_pmix(environment));
  }
  slurm::PmixClient client;
  if (client.rank() != rank || client.size() != size) {
    throw std::invalid_argument(fmt::format("RANK and WORLD_SIZE say {} of {}, and PMIx says {} of {}; do not set them",
                                            rank, size, client.rank(), client.size()));
  }
  // A script may run several programs in turn as the same rank, and no key may be used twice.
  const auto key = client.unused_key("yoke.rank");
  const auto packed = nlohmann::json::to_msgpack(mine);
  Words answers;
  try {
    answers = client.exchange(key, {packed.begin(), packed.end()}, timeout);
  } catch (const std::runtime_error& error) {
    name_absent(client, key, error.what());
  }
  Meeting meeting{rank, {}};
  for (const auto& answer : answers) meeting.ranks.push_back(nlohmann::json::from_msgpack(answer));
  return meeting;
}

std::string name_of(int rank, const Member& member) {
  return fmt::format("rank {} on {} ({})", rank, member.host, member.gpu.empty() ? "no GPU" : "GPU " + member.gpu);
}

}  // namespace bootstrap
}  // namespace yoke
