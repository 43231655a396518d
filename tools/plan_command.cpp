#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <iostream>

#include "base/text.hpp"
#include "slurm/gpus.hpp"
#include "slurm/stage_settings.hpp"
#include "tools/command_line.hpp"
#include "tools/commands.hpp"
#include "topology/bind.hpp"
#include "topology/plan.hpp"

namespace yoke::tools {
namespace {

using topology::format_indexes;

Words chosen_gpus(const std::string& list, const topology::Node& node) {
  Words all;
  for (const auto& gpu : node.gpus) all.push_back(gpu.pci);
  Words chosen;
  const auto choose = [&](const std::string& typed, std::size_t index) {
    if (index >= all.size()) {
      throw std::invalid_argument(fmt::format("--gpus: there is no GPU {}; the node has {}{}{}",
                                              typed, counted(all.size(), "GPU"),
                                              all.empty() ? "" : ": ", join(all, " ")));
    }
    if (std::count(chosen.begin(), chosen.end(), all[index]) > 0) {
      throw std::invalid_argument(
          fmt::format("--gpus names GPU {} twice; to share one, use --ranks-per-gpu", typed));
    }
    chosen.push_back(all[index]);
  };
  for (const auto& item : split(list, ',')) {
    if (item.find(':') != std::string::npos) {
      choose(item, std::find(all.begin(), all.end(), topology::normal_pci_address(trim(item))) -
                       all.begin());
    } else {
      for (const int index : topology::parse_indexes(item)) choose(std::to_string(index), index);
    }
  }
  if (chosen.empty()) {
    throw std::invalid_argument("--gpus is empty; give indexes such as 0,2 or PCI addresses");
  }
  return chosen;
}

/// Returns all the GPUs of a topology file, or those that this process was given on this machine.
Words default_gpus(const topology::Node& node, bool from_file) {
  Words gpus;
  const auto environment = current_environment();
  if (!from_file && environment.contains("CUDA_VISIBLE_DEVICES")) {
    const auto inventory =
        slurm::inventory(node, environment.contains("YOKE_TOPOLOGY"), topology::driver_gpus(true));
    for (const auto& gpu : slurm::read_grant(environment, inventory).gpus) gpus.push_back(gpu.pci);
  } else {
    for (const auto& gpu : node.gpus) gpus.push_back(gpu.pci);
  }
  return gpus;
}

void print_json(const topology::Plan& plan) {
  auto ranks = nlohmann::ordered_json::array();
  for (const auto& rank : plan.ranks) {
    ranks.push_back(
        {{"local_rank", ranks.size()},
         {"gpu", rank.gpu.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(rank.gpu)},
         {"cpus", rank.cpus},
         {"spare_cpus", rank.spare_cpus},
         {"numa", rank.numa},
         {"nics", rank.nics}});
  }
  std::cout << nlohmann::ordered_json{{"ranks", ranks}, {"warnings", plan.warnings}} << '\n';
}

void print_plan(const topology::Plan& plan) {
  std::vector<Words> rows{{"RANK", "GPU", "CORES", "CPUS", "SPARE CPUS", "NUMA", "NICS"}};
  for (const auto& rank : plan.ranks) {
    rows.push_back({std::to_string(rows.size() - 1), rank.gpu, std::to_string(rank.cores),
                    format_indexes(rank.cpus), format_indexes(rank.spare_cpus),
                    format_indexes(rank.numa), join(rank.nics, ",")});
  }
  print_table(rows);
  for (const auto& warning : plan.warnings) std::cerr << "yoke: warning: " << warning << '\n';
}

}  // namespace

int plan_command(const Words& arguments) {
  std::string file;
  std::string gpu_list;
  std::string cpu_list;
  int ranks_per_gpu = 1;
  po::options_description options(
      "Usage: yoke plan [OPTION...]\n\nShows where ranks would be placed.\n\nOptions", 110);
  auto add = options.add_options();
  add("topology", po::value(&file)->value_name("FILE"),
      "an hwloc XML file, in place of this machine");
  add("gpus", po::value(&gpu_list)->value_name("LIST"),
      "indexes in PCI order, or PCI addresses (default: all)");
  add("cpus", po::value(&cpu_list)->value_name("LIST"),
      "the allowed CPUs, such as 0-15,64-79 (default: all)");
  add("ranks-per-gpu", po::value(&ranks_per_gpu)->value_name("K"), "ranks that share each GPU");
  add("json", "print JSON");
  const auto given = parse_options("plan", options, arguments);
  if (!given) return 0;
  if (ranks_per_gpu < 1 || ranks_per_gpu > slurm::most_ranks_per_gpu) {
    throw std::invalid_argument(fmt::format("--ranks-per-gpu takes 1 to {}, not {}",
                                            slurm::most_ranks_per_gpu, ranks_per_gpu));
  }

  const bool from_file = !file.empty();
  const auto node =
      topology::discover(from_file ? file : value_of(current_environment(), "YOKE_TOPOLOGY"));
  auto gpus =
      given->count("gpus") > 0 ? chosen_gpus(gpu_list, node) : default_gpus(node, from_file);
  const bool has_gpus = !gpus.empty();
  if (!has_gpus) gpus.emplace_back();
  Words ranks;
  for (const auto& gpu : gpus) ranks.insert(ranks.end(), ranks_per_gpu, gpu);
  const bool elsewhere = from_file || current_environment().contains("YOKE_TOPOLOGY");
  auto cpus = node.allowed_cpus;
  if (given->count("cpus") > 0) {
    cpus = topology::parse_indexes(cpu_list);
  } else if (!elsewhere) {
    cpus = topology::current_cpus();
  }
  auto plan = topology::plan(node, ranks, cpus);
  if (node.gpus.empty() && !has_gpus) {
    plan.warnings.emplace_back("there is no GPU");
  } else if (!has_gpus) {
    plan.warnings.push_back(fmt::format(
        "the node has {}, but this process was given none; see CUDA_VISIBLE_DEVICES, or use --gpus",
        counted(node.gpus.size(), "GPU")));
  }
  if (given->count("json") > 0) {
    print_json(plan);
  } else {
    print_plan(plan);
  }
  return 0;
}

}  // namespace yoke::tools
