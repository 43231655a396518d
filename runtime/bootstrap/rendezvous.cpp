#include "runtime/bootstrap/rendezvous.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/last_words.hpp"
#include "base/text.hpp"
#include "rendezvous/exchange.hpp"
#include "slurm/rank_variables.hpp"
#include "slurm/site.hpp"
#include "slurm/step.hpp"
#include "topology/bind.hpp"

namespace yoke {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Member, node, host, gpu, cpus, spare_cpus)

namespace bootstrap {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankInfo, member, machine, nccl_gpu, nccl_id, data_address,
                                   heartbeat_address, ucx_error, error, status)
namespace {

std::string describe_absent(const std::vector<int>& absent, int size,
                            const Environment& environment) {
  auto text = fmt::format("rank {}", absent.front());
  const auto roster = split(value_of(environment, slurm::roster_variable), ',');
  if (std::ssize(roster) == size) {
    const auto place = split(roster[absent.front()], ' ');
    if (place.size() == 2) text = name_of(absent.front(), {0, place[0], place[1]});
  }
  text += ", in start-up, did not join";
  if (absent.size() == 1) return text;
  return text + ", nor did " + topology::format_indexes({absent.begin() + 1, absent.end()});
}

/// Follows an all-gather that has failed. One rank that did come names those that did not.
[[noreturn]] void report_absent(const std::runtime_error& error, int size,
                                const Environment& environment) {
  const bool first_of_node = value_of(environment, "LOCAL_RANK") == "0";
  auto speaker = first_of_node ? Speaker::first_of_node : Speaker::other;
  std::string why = error.what();
  if (const auto* absent = dynamic_cast<const rendezvous::Absent*>(&error)) {
    why = describe_absent(absent->members, size, environment) + ": " + why;
    if (absent->speaks) speaker = Speaker::chosen;
  }
  throw Stopped{report_once(std::runtime_error(why), speaker)};
}

std::unique_ptr<rendezvous::Exchange> connect_ranks(int rank, int size,
                                                    const Environment& environment,
                                                    std::chrono::seconds timeout) {
  if (environment.contains("PMIX_NAMESPACE")) {
    return rendezvous::pmix_rank_exchange(rank, size, timeout);
  }
  const auto gate = words(value_of(environment, slurm::gate_variable));
  if (gate.size() != 2) {
    // The ranks cannot talk, so rank 0 alone speaks and fails. Slurm reports the worst status.
    if (rank != 0) throw Stopped{0};
    throw std::invalid_argument(slurm::explain_no_rendezvous(environment));
  }
  const bool is_hub =
      value_of(environment, "GROUP_RANK") == "0" && value_of(environment, "LOCAL_RANK") == "0";
  const int master_port = to_count(value_of(environment, "MASTER_PORT")).value_or(0);
  const auto name = "ranks " + slurm::step_name(environment);
  return rendezvous::tcp_exchange(
      {{gate[0], gate[1], name, master_port}, is_hub, rank, size, timeout});
}

}  // namespace

RankInfo describe_self(const Environment& environment) {
  RankInfo self;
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

std::string name_of(int rank, const Member& member) {
  const auto gpu = member.gpu.empty() ? "no GPU" : "GPU " + member.gpu;
  return fmt::format("rank {} on {} ({})", rank, member.host, gpu);
}

Rendezvous::Rendezvous(const RankInfo& mine, const Environment& environment,
                       std::chrono::seconds timeout) {
  const int size = to_count(value_of(environment, "WORLD_SIZE")).value_or(1);
  if (size == 1) {
    ranks_ = {mine};
    return;
  }
  rank_ = to_count(value_of(environment, "RANK")).value_or(0);
  exchange_ = connect_ranks(rank_, size, environment, timeout);
  const auto packed = nlohmann::json::to_msgpack(mine);
  Words answers;
  try {
    answers = exchange_->all_gather({packed.begin(), packed.end()});
  } catch (const std::runtime_error& error) {
    report_absent(error, size, environment);
  }
  for (const auto& answer : answers) ranks_.push_back(nlohmann::json::from_msgpack(answer));
}

Rendezvous::~Rendezvous() = default;

void Rendezvous::barrier() {
  if (exchange_) exchange_->all_gather("");
}

}  // namespace bootstrap
}  // namespace yoke
