// yoke-stage [SETTING...] -- PROGRAM [ARGUMENT...]: turns the tasks of a step, or a plain process, into ranks.
//
//   survey    each task finds its GPUs, and the tasks tell each other
//   lay out   every task works out the same ranks from that
//   assign    and plans those of its node
//   start     if each task is a rank, it binds itself and becomes the program. If not, the first task of each node
//             starts that node's ranks under a PMIx server of its own, and the other tasks stand by.

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "launcher/stage/assign.hpp"
#include "launcher/stage/followers.hpp"
#include "launcher/stage/pmix_server.hpp"
#include "slurm/request.hpp"
#include "slurm/site.hpp"
#include "topology/text.hpp"

namespace yoke::launcher {
namespace {

struct Stage {
  slurm::StageSettings settings;
  Words program;
  Environment environment;
  bool handed_over = false;  ///< by a program on libyoke
};

/// Gives each rank its whole environment, without the wire-up that was meant for the task.
void complete(std::vector<Rank>& ranks, const Stage& stage, bool keep_pmix) {
  for (auto& rank : ranks) {
    for (const auto& [name, value] : stage.environment) {
      const bool pmix = name.starts_with("PMIX_") && !name.starts_with("PMIX_MCA_");
      if ((pmix && !keep_pmix) || name.starts_with("PMI_") || name == slurm::settings_variable) continue;
      rank.assignment.variables.emplace(name, value);
    }
  }
}

int fan_out(const slurm::Layout& layout, int node, const Survey& survey, const Stage& stage, bool serve,
            Exchange* relay) {
  auto ranks = assign(layout, node, -1, survey, stage.settings, stage.environment);
  complete(ranks, stage, false);
  const Signals signals;
  if (serve) {
    start_pmix_server(layout, node, relay);
    for (auto& rank : ranks) {
      for (const auto& [name, value] : pmix_variables(rank.number)) rank.assignment.variables[name] = value;
    }
  }
  return supervise(ranks, stage.program, signals, stage.settings.label);
}

void require_program(const Stage& stage) {
  if (!find_program(stage.program.front(), stage.environment)) {
    throw std::invalid_argument(
        fmt::format("cannot run {}: no such program, or not executable", stage.program.front()));
  }
}

int run_locally(Stage stage) {
  stage.settings.local = true;
  require_program(stage);
  Survey survey;
  survey.machine = inspect_machine(stage.environment);
  survey.grant = slurm::read_grant(stage.environment, survey.machine.inventory);
  // A shell's task may see only part of its step, and that part is what it has.
  survey.grant.narrowed = false;
  const auto layout = slurm::lay_out_locally(survey.grant.gpus, stage.settings);
  survey.rendezvous = rendezvous_here(stage.settings.tf_config ? layout.size : 0, stage.settings, stage.environment);
  if (layout.size == 1 && !stage.settings.managed) {
    auto ranks = assign(layout, 0, 0, survey, stage.settings, stage.environment);
    complete(ranks, stage, false);
    become(ranks.front(), stage.program);
  }
  guard_descendants();
  const int status = fan_out(layout, 0, survey, stage, true, nullptr);
  kill_descendants();
  return status;
}

/// Null if the step has one task, or was started with nothing to talk through.
std::unique_ptr<Exchange> open_exchange(const slurm::Task& task, const Environment& environment) {
  if (task.size == 1) return nullptr;
  if (environment.contains("PMIX_NAMESPACE")) return pmix_exchange(task);
  const auto fd = to_count(value_of(environment, "PMI_FD"));
  return fd ? pmi_exchange(task, *fd) : nullptr;
}

int report(const std::exception& error) {
  write_all(STDERR_FILENO, fmt::format("yoke: {}\n", error.what()));
  return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
}

/// Every task has come to the same error. The first prints it, and only then may Slurm see a task fail.
int refuse_together(const std::exception& error, const slurm::Task& task, Exchange* exchange) {
  (void)std::signal(SIGTERM, SIG_IGN);
  const int status = task.id == 0 ? report(error) : 0;
  if (exchange != nullptr) exchange->all_gather({});
  return status;
}

/// The layout of a step whose tasks cannot talk, where every node is taken to be like this one.
slurm::Layout assume_layout(const slurm::Task& task, const Survey& survey, const Stage& stage) {
  auto layout = slurm::lay_out(survey.tasks, stage.settings);
  if (layout.fan_out) return layout;
  auto here = layout.nodes.front();
  here.seats[task.local_id].rank = task.id;
  layout.nodes.assign(task.per_node.size(), here);
  layout.size = task.size;
  layout.assumed = true;
  return layout;
}

int run_in_step(const Stage& stage) {
  const auto task = slurm::read_task(stage.environment);
  const bool has_pmix = stage.environment.contains("PMIX_NAMESPACE");
  const bool one_node = task.per_node.size() == 1;
  auto exchange = open_exchange(task, stage.environment);
  if (!exchange && !one_node && stage.handed_over) {
    return task.id == 0 ? report(std::invalid_argument(slurm::explain_no_pmix(stage.environment))) : 0;
  }
  Survey survey;
  slurm::Layout layout;
  try {
    survey = exchange ? survey_step(task, *exchange, stage.settings, stage.environment)
                      : survey_alone(task, stage.settings, stage.environment);
    if (exchange || one_node) {
      // Where Slurm gives no PMIx, a fan-out does.
      layout = slurm::lay_out(survey.tasks, stage.settings, one_node && !has_pmix && task.size > 1);
    } else if (layout = assume_layout(task, survey, stage); layout.fan_out || stage.settings.tf_config) {
      throw std::invalid_argument("the tasks on different nodes cannot agree on their ranks; add --mpi=pmix");
    }
  } catch (const std::invalid_argument& error) {
    // Tasks that cannot talk may not have come to the same end.
    if (!exchange && task.local_id == 0 && task.id != 0) std::this_thread::sleep_for(std::chrono::seconds(5));
    return !exchange && task.local_id == 0 ? report(error) : refuse_together(error, task, exchange.get());
  }

  if (!layout.fan_out) {
    auto ranks = assign(layout, task.node, task.local_id, survey, stage.settings, stage.environment);
    complete(ranks, stage, true);
    if (exchange) exchange->hand_over();
    exchange.reset();
    become(ranks.front(), stage.program);
  }
  const auto& neighbours = layout.nodes[task.node].tasks;
  exchange = one_node || !has_pmix ? nullptr : lead_or_follow(std::move(exchange), task.id, neighbours);
  if (task.id != neighbours.front()) return 0;
  const int status = fan_out(layout, task.node, survey, stage, one_node || has_pmix, exchange.get());
  constexpr int stopped_with_checkpoint = 75;
  if (exchange && !stage.settings.managed && status != 0 && status != 2 && status != stopped_with_checkpoint) {
    exchange->abort(status);
  }
  // Leaving without the relay's farewell makes Slurm end the step, which is right if ranks elsewhere wait for ours.
  if (relay_is_busy()) _exit(status == 0 ? 1 : status);
  return status;
}

/// Prints the assignment of the task that the plugin is about to start.
int answer_plugin(const Stage& stage) {
  const auto task = slurm::read_task(stage.environment);
  // Only a binding of the user's own makes what one task sees depend on the others.
  const auto exchange =
      stage.settings.keep_gpus && stage.settings.managed ? open_exchange(task, stage.environment) : nullptr;
  try {
    const auto survey = exchange ? survey_step(task, *exchange, stage.settings, stage.environment)
                                 : survey_alone(task, stage.settings, stage.environment);
    const auto layout = exchange ? slurm::lay_out(survey.tasks, stage.settings) : assume_layout(task, survey, stage);
    if (stage.settings.optional && (layout.fan_out || survey.grant.gpus.empty())) return 0;
    if (layout.fan_out) {
      throw std::invalid_argument(fmt::format(
          "the step does not have a task for each GPU, and the plugin cannot add ranks to {}. Leave out the task count "
          "(-n), or start it with yrun",
          stage.program.front()));
    }
    const auto ranks = assign(layout, task.node, task.local_id, survey, stage.settings, stage.environment);
    if (exchange) exchange->hand_over();
    write_all(STDOUT_FILENO, slurm::to_text(ranks.front().assignment));
    return 0;
  } catch (const std::invalid_argument& error) {
    if (stage.settings.optional) return 0;
    if (task.local_id == 0) return report(error);
    std::this_thread::sleep_for(std::chrono::seconds(1));  // lest the step be ended before its first task has spoken
    return 2;
  }
}

/// For a program that started unplaced, and has handed itself over.
int run_handed_over(Stage stage) {
  const auto& environment = stage.environment;
  const auto where = slurm::whereabouts(environment);
  const auto command = shell_quoted(stage.program);
  stage.handed_over = true;
  if (where == slurm::Where::task) {
    stage.settings = slurm::parse_settings(words(value_of(environment, slurm::settings_variable)));
    stage.settings.plan = stage.settings.optional = stage.settings.bind_only = false;
    if (!stage.settings.managed) {
      // Slurm's own bindings look like a user's, except for these.
      const auto gpu_binding = value_of(environment, "SLURMD_TRES_BIND");
      stage.settings.keep_gpus |=
          gpu_binding.find("closest") != std::string::npos || gpu_binding.find("_gpu") != std::string::npos;
      stage.settings.keep_cpus |= value_of(environment, "SLURM_CPU_BIND_TYPE").starts_with("map_");
      stage.settings.ranks_per_gpu =
          std::clamp(to_count(value_of(environment, "SLURM_NTASKS_PER_GPU")).value_or(1), 1, slurm::most_ranks_per_gpu);
    }
    return run_in_step(stage);
  }
  const auto nodes = to_count(value_of(environment, "SLURM_JOB_NUM_NODES")).value_or(1);
  if (where == slurm::Where::salloc || (where == slurm::Where::batch && nodes > 1)) {
    throw std::invalid_argument(fmt::format(
        "{}. Start it on the job's nodes with: yrun {}",
        where == slurm::Where::salloc ? "this would run on the login node"
                                      : fmt::format("this would run on only one of the job's {} nodes", nodes),
        command));
  }
  if (where == slurm::Where::batch)
    stage.environment = slurm::without(environment, slurm::stale_variables(environment));
  stage.settings.terminal = isatty(STDOUT_FILENO) != 0;
  return run_locally(stage);
}

int run(const Words& arguments) {
  const auto separator = std::find(arguments.begin(), arguments.end(), "--");
  if (arguments.end() - separator < 2) {
    const bool version = arguments == Words{"--version"};
    if (!version && arguments != Words{"--help"})
      throw std::invalid_argument("yoke-stage is started by yrun; use that");
    fmt::print("{}\n",
               version ? "yoke " YOKE_VERSION : "yoke-stage starts the ranks for yrun and the plugin; see yrun --help");
    return std::fflush(stdout);
  }
  const Stage stage{
      slurm::parse_settings({arguments.begin(), separator}), {separator + 1, arguments.end()}, current_environment()};
  // For this process alone. These plugins open GPUs and displays, in PMIx's use of hwloc too.
  setenv("HWLOC_PLUGINS_BLACKLIST", "hwloc_gl,hwloc_opencl,hwloc_cuda,hwloc_nvml,hwloc_rsmi,hwloc_levelzero", 0);
  if (separator == arguments.begin()) return run_handed_over(stage);
  if (stage.settings.plan) return answer_plugin(stage);
  return stage.settings.local ? run_locally(stage) : run_in_step(stage);
}

}  // namespace
}  // namespace yoke::launcher

int main(int argc, char** argv) {
  // _exit, because the PMIx server's threads are still running.
  try {
    _exit(yoke::launcher::run({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    _exit(yoke::launcher::report(error));
  }
}
