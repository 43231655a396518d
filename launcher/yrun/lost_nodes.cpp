#include "launcher/yrun/lost_nodes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "base/lost_contact.hpp"
#include "base/text.hpp"

namespace yoke::launcher {
namespace {

std::string word_after(const std::string& line, std::string_view mark) {
  const auto at = line.find(mark);
  if (at == std::string::npos) return {};
  const auto first = at + mark.size();
  return line.substr(first, line.find(' ', first) - first);
}

[[noreturn]] void refuse_min_nodes(const std::string& why) {
  throw std::invalid_argument("--yoke-min-nodes " + why);
}

int for_each_node(int count, int nodes, const char* what) {
  if (count % nodes == 0) return count / nodes;
  refuse_min_nodes(fmt::format("needs the same number of {} on each node, not {} on {} nodes", what,
                               count, nodes));
}

void set_option(slurm::SrunCommand& command, const std::string& name, const std::string& value) {
  command.options.push_back({name, value, {"--" + name + '=' + value}});
}

}  // namespace

// The runtime's monitor names a rank and its node, and the watch names a node.
std::optional<std::string> lost_node_in(const std::string& lines) {
  for (const auto& line : split(lines, '\n')) {
    if (line.find(has_died) == std::string::npos && line.find(is_cut_off) == std::string::npos) {
      continue;
    }
    if (auto node = word_after(line, ": node "); !node.empty()) return node;
    const auto rank = word_after(line, ": rank ");
    if (auto node = word_after(line, ": rank " + rank + " on "); !node.empty()) return node;
  }
  return std::nullopt;
}

NodePool::NodePool(const Invocation& invocation, const Environment& environment)
    : first_(invocation) {
  const auto& command = invocation.srun;
  if (invocation.settings.local || !environment.contains("SLURM_JOB_ID") || command.find("jobid")) {
    refuse_min_nodes(
        "starts a job step again inside its allocation; use it in a job of sbatch --no-kill or "
        "salloc --no-kill");
  }
  for (const char* name : {"output", "error"}) {
    if (!slurm::asked(command, environment, name)) continue;
    refuse_min_nodes(fmt::format(
        "reads the ranks' standard error, which --{0} takes away; give --{0} to sbatch", name));
  }
  usable_ = slurm::expand_hosts(value_of(environment, "SLURM_JOB_NODELIST"));
  if (const auto list = command.find("exclude")) excluded_ = slurm::expand_hosts(*list);
  std::erase_if(usable_, [&](auto& node) { return std::ranges::count(excluded_, node) > 0; });
  wanted_ = static_cast<int>(usable_.size());
  if (const auto list = command.find("nodelist")) {
    wanted_ = static_cast<int>(slurm::expand_hosts(*list).size());
  }
  if (const auto range = command.find("nodes")) {
    const auto most = to_count(range->substr(range->find('-') + 1)).value_or(wanted_);
    wanted_ = std::min(most, static_cast<int>(usable_.size()));
  }
  if (wanted_ < invocation.min_nodes) {
    refuse_min_nodes(fmt::format("is {}, and the job step has only {}", invocation.min_nodes,
                                 counted(wanted_, "node")));
  }
  const auto tasks = slurm::asked(command, environment, "ntasks");
  tasks_ = for_each_node(to_count(tasks.value_or("")).value_or(0), wanted_, "tasks");
  gpus_ = slurm::gpus_in_option(slurm::asked(command, environment, "gpus").value_or(""));
  for (auto& each : gpus_) each.count = for_each_node(each.count, wanted_, "GPUs");
}

bool NodePool::lose(const std::string& node) {
  if (std::erase(usable_, node) == 0) return false;
  excluded_.push_back(node);
  return true;
}

int NodePool::nodes_for_step() const { return std::min(wanted_, static_cast<int>(usable_.size())); }

Invocation NodePool::next_invocation() const {
  auto next = first_;
  auto& command = next.srun;
  std::erase_if(command.options, [](const slurm::Option& option) {
    return option.name == "nodelist" || option.name == "exclude";
  });
  const int nodes = nodes_for_step();
  set_option(command, "exclude", join(excluded_, ","));
  set_option(command, "nodes", std::to_string(nodes));
  if (tasks_ > 0) set_option(command, "ntasks", std::to_string(tasks_ * nodes));
  Words gpus;
  for (const auto& [type, count] : gpus_) {
    gpus.push_back((type.empty() ? "" : type + ':') + std::to_string(count * nodes));
  }
  if (!gpus.empty()) set_option(command, "gpus", join(gpus, ","));
  return next;
}

}  // namespace yoke::launcher
