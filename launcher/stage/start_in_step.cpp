// Every task of a job step runs run_in_step():
//
//   1. It connects to the other tasks through PMIx, PMI or TCP.
//   2. It all-gathers each task's GPUs and computes the layout. Without a connection, it assumes
//      that the other nodes look like this one.
//   3. If each task is a rank, it disconnects and execs the program.
//   4. Otherwise the first task of each node starts and supervises that node's ranks. The other
//      tasks exit, or stay as followers if fences must cross nodes.
//
// plan_for_plugin() does the first two for the plugin, and prints the result.
//
// Slurm may kill the job step as soon as one task fails. So when all tasks meet the same error, no
// task may fail before the message has been printed.

#include <fmt/format.h>

#include "base/last_words.hpp"
#include "base/text.hpp"
#include "launcher/last_line.hpp"
#include "launcher/stage/followers.hpp"
#include "launcher/stage/start.hpp"
#include "rendezvous/pmix_server.hpp"
#include "slurm/program.hpp"
#include "slurm/site.hpp"

namespace yoke::launcher {
namespace {

/// Returns null if the tasks need not or cannot meet. One node's tasks can do without, and plain
/// srun gives no secret for TCP.
std::unique_ptr<rendezvous::Exchange> open_exchange(const slurm::Task& task, const Stage& stage) {
  const auto& environment = stage.environment;
  if (task.size == 1) return nullptr;
  if (environment.contains("PMIX_NAMESPACE")) {
    return rendezvous::pmix_exchange(task.node, task.size);
  }
  const bool leaves_pmi = leaves_pmi_to_program(stage);
  const auto fd = to_count(value_of(environment, "PMI_FD"));
  if (fd && !leaves_pmi) return rendezvous::pmi_exchange(task.id, task.size, *fd);
  const auto secret = value_of(environment, slurm::secret_variable);
  if (secret.empty() || (task.per_node.size() == 1 && !leaves_pmi)) return nullptr;
  const rendezvous::GateAddress gate{first_node_address(task, environment), secret,
                                     "tasks " + slurm::step_name(environment)};
  return rendezvous::tcp_exchange({gate, task.node == 0 && task.local_id == 0, task.id, task.size});
}

/// Reports an error that every task has met. Task 0 prints it, and a barrier keeps any task from
/// exiting before that.
int report_shared_error(const std::exception& error, const slurm::Task& task,
                        rendezvous::Exchange& exchange) {
  (void)std::signal(SIGTERM, SIG_IGN);
  const int status = task.id == 0 ? report_error(error) : 0;
  exchange.all_gather({});
  return status;
}

Speaker speaker_role(const slurm::Task& task) {
  if (task.id == 0) return Speaker::chosen;
  return task.local_id == 0 ? Speaker::first_of_node : Speaker::other;
}

/// Reports an error that other tasks may not have met yet. Slurm ends those, and srun then returns
/// their status. So the line tells yrun the right one.
template <class Error>
int report_early_error(const Error& error, Speaker speaker, const Stage& stage) {
  if (!stage.settings.managed) return report_once(error, speaker);
  return report_once(Error(last_line(error.what(), status_for(error))), speaker);
}

/// Lays out a job step whose tasks cannot communicate, assuming that every node is like this one.
slurm::Layout assume_layout(const slurm::Task& task, const StepInfo& step_info,
                            const Stage& stage) {
  auto layout = slurm::lay_out(step_info.tasks, stage.settings);
  if (layout.fan_out) return layout;
  auto here = layout.nodes.front();
  here.ranks[task.local_id].rank = task.id;
  layout.nodes.assign(task.per_node.size(), here);
  layout.size = task.size;
  layout.assumed = true;
  return layout;
}

/// If Slurm provides no PMIx on a single node, a fan-out provides it. But that would undo what the
/// user has asked of each task, and such ranks can meet over TCP.
bool may_serve_pmix(const Stage& stage) {
  const auto& settings = stage.settings;
  const bool per_task = settings.keep_cpus || settings.keep_gpus || settings.task_output;
  const bool can_meet =
      stage.environment.contains(slurm::secret_variable) || stage.environment.contains("PMI_FD");
  return !leaves_pmi_to_program(stage) && !(per_task && can_meet);
}

std::string explain_task_count(const Stage& stage) {
  const auto& settings = stage.settings;
  const auto& program = stage.program.front();
  // In pyxis's container, yrun has only the plugin to place the ranks.
  const char* cure = settings.pyxis ? "match it with --ntasks-per-node" : "start it with yrun";
  if (settings.owns_node()) {
    return fmt::format(
        "the job step does not have just one task for each node, and the plugin cannot drop the "
        "others of {}. Leave out the task count (-n), or {}",
        program, cure);
  }
  return fmt::format(
      "the job step does not have a task for each {}, and the plugin cannot add ranks to {}. Leave "
      "out the task count (-n), or {}",
      settings.gpus_per_rank == 1 ? "GPU" : "rank", program, cure);
}

/// The program is its rank's second PMIx client. In the shared-memory store of PMIx 4, such a
/// client does not find its local rank, which Open MPI needs and libyoke does not.
void prepare_second_client(Rank& rank, const Stage& stage) {
  if (stage.environment.contains("PMIX_NAMESPACE") && !stage.environment.contains("PMIX_MCA_gds") &&
      !slurm::built_on_yoke(stage.program.front(), stage.environment)) {
    rank.assignment.variables["PMIX_MCA_gds"] = "hash";
  }
}

StepInfo collect_step_info(const slurm::Task& task, rendezvous::Exchange* exchange,
                           const Stage& stage) {
  if (exchange == nullptr) return infer_step_info(task, stage.settings, stage.environment);
  return gather_step_info(task, *exchange, stage.settings, stage.environment);
}

}  // namespace

int run_in_step(const Stage& stage) {
  const auto task = slurm::read_task(stage.environment);
  const bool has_pmix = stage.environment.contains("PMIX_NAMESPACE");
  const bool one_node = task.per_node.size() == 1;
  auto exchange = open_exchange(task, stage);
  if (!exchange && !one_node && stage.from_libyoke) {
    if (task.id != 0) return 0;
    return report_error(std::invalid_argument(slurm::explain_no_rendezvous(stage.environment)));
  }
  StepInfo step_info;
  slurm::Layout layout;
  try {
    step_info = collect_step_info(task, exchange.get(), stage);
    if (exchange || one_node) {
      const bool force_fan_out = one_node && !has_pmix && task.size > 1 && may_serve_pmix(stage);
      layout = slurm::lay_out(step_info.tasks, stage.settings, force_fan_out);
    } else {
      layout = assume_layout(task, step_info, stage);
      if (layout.fan_out || stage.settings.tf_config) {
        throw std::invalid_argument(
            "the tasks on different nodes cannot agree on their ranks; add --mpi=pmix");
      }
    }
  } catch (const std::invalid_argument& error) {
    if (exchange) return report_shared_error(error, task, *exchange);
    // Tasks that cannot communicate may not all have met this error.
    if (task.local_id != 0) return 0;
    return report_early_error(error, speaker_role(task), stage);
  } catch (const rendezvous::Absent& absent) {
    const std::runtime_error error(fmt::format("{}: no word came from task {}", absent.what(),
                                               topology::format_indexes(absent.members)));
    return report_early_error(error, Speaker::chosen, stage);
  } catch (const std::runtime_error& error) {
    return report_early_error(error, speaker_role(task), stage);  // The exchange has failed.
  }

  if (!layout.fan_out) {
    auto ranks =
        assign(layout, task.node, task.local_id, step_info, stage.settings, stage.environment);
    inherit_environment(ranks, stage, true);
    if (exchange) prepare_second_client(ranks.front(), stage);
    if (exchange) exchange->hand_over();
    exchange.reset();
    exec_rank(ranks.front(), stage.program, stage.settings);
  }
  const auto& neighbours = layout.nodes[task.node].tasks;
  const Servers servers{one_node || has_pmix,
                        leaves_pmi_to_program(stage) && stage.environment.contains("PMI_FD")};
  if (leaves_pmi_to_program(stage) && !servers.pmi && !has_pmix && task.id == 0 &&
      !stage.settings.launcher) {
    say("warning: this --mpi type knows only tasks, so MPI would see worlds of one. If the program "
        "uses MPI, ask for a task for each GPU");
  }
  if (one_node || (!has_pmix && !servers.pmi)) {
    exchange.reset();
  } else {
    exchange = lead_or_follow(std::move(exchange), task.id, neighbours);
  }
  if (task.id != neighbours.front()) return 0;
  if (servers.pmix) step_info.rendezvous.gate.clear();
  const int status = fan_out(layout, task.node, step_info, stage, servers, exchange.get());
  if (exchange && !stage.settings.managed && is_crash(status)) exchange->abort(status);
  // Exiting before the relay has finalized PMIx makes Slurm end the job step. That is right if
  // ranks on other nodes are waiting for this node's ranks.
  if (rendezvous::relay_is_busy()) _exit(status == 0 ? 1 : status);
  if (servers.pmi && status != 0) _exit(status);  // Its thread may still be using the exchange.
  if (exchange) exchange->hand_over();            // A script may go on to run another program.
  return status;
}

int plan_for_plugin(const Stage& stage) {
  const auto task = slurm::read_task(stage.environment);
  // The tasks need to communicate only if the user chose a GPU binding, or to compare their nodes.
  std::unique_ptr<rendezvous::Exchange> exchange;
  if ((stage.settings.keep_gpus || stage.settings.equal_nodes) && stage.settings.managed) {
    exchange = open_exchange(task, stage);
  }
  try {
    const auto step_info = collect_step_info(task, exchange.get(), stage);
    const auto layout = exchange ? slurm::lay_out(step_info.tasks, stage.settings)
                                 : assume_layout(task, step_info, stage);
    if (stage.settings.optional && (layout.fan_out || step_info.grant.gpus.empty())) return 0;
    if (layout.fan_out) throw std::invalid_argument(explain_task_count(stage));
    auto ranks =
        assign(layout, task.node, task.local_id, step_info, stage.settings, stage.environment);
    if (exchange) prepare_second_client(ranks.front(), stage);
    if (exchange) exchange->hand_over();
    write_all(STDOUT_FILENO, slurm::to_text(ranks.front().assignment));
    return 0;
  } catch (const std::invalid_argument& error) {
    if (stage.settings.optional) return 0;
    return report_once(error, speaker_role(task));
  }
}

}  // namespace yoke::launcher
