#include <fmt/format.h>

#include <thread>

#include "launcher/stage/followers.hpp"
#include "launcher/stage/pmix_server.hpp"
#include "launcher/stage/start.hpp"
#include "slurm/site.hpp"
#include "topology/text.hpp"

namespace yoke::launcher {
namespace {

/// Null if the step has one task, or was started with nothing to talk through.
std::unique_ptr<Exchange> open_exchange(const slurm::Task& task, const Environment& environment) {
  if (task.size == 1) return nullptr;
  if (environment.contains("PMIX_NAMESPACE")) return pmix_exchange(task);
  const auto fd = to_count(value_of(environment, "PMI_FD"));
  return fd ? pmi_exchange(task, *fd) : nullptr;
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

}  // namespace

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
  if (exchange && !stage.settings.managed && status != 0 && status != 2 && status != stopped_with_checkpoint) {
    exchange->abort(status);
  }
  // Leaving without the relay's farewell makes Slurm end the step, which is right if ranks elsewhere wait for ours.
  if (relay_is_busy()) _exit(status == 0 ? 1 : status);
  if (exchange) exchange->hand_over();  // a script may go on to another program
  return status;
}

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

}  // namespace yoke::launcher
