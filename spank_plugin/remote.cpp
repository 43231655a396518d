// This is the part of the plugin that runs in slurmstepd. As root it only copies a few strings, and
// checks that the site's topology file exists. Everything that reads the user's input or the
// hardware runs in yoke-stage, as the user and with a time limit.

#include <fmt/format.h>

#include <cstdint>

#include "base/text.hpp"
#include "slurm/assignment.hpp"
#include "slurm/container.hpp"
#include "slurm/gpus.hpp"
#include "slurm/program.hpp"
#include "slurm/stage_settings.hpp"
#include "slurm/step.hpp"
#include "slurm/watch.hpp"
#include "spank_plugin/plugin.hpp"

namespace yoke::spank {
namespace {

constexpr std::chrono::seconds planning_limit(30);

/// A global is enough, because slurmstepd serves one job step and forks its tasks.
Environment step_gpu_variables;

Environment environment_of(spank_t spank) {
  char** entries = nullptr;
  if (spank_get_item(spank, S_JOB_ENV, &entries) != ESPANK_SUCCESS) return {};
  return parse_environment(entries);
}

Words program_of(spank_t spank) {
  int count = 0;
  char** arguments = nullptr;
  if (spank_get_item(spank, S_JOB_ARGV, &count, &arguments) != ESPANK_SUCCESS) return {};
  return Words(arguments, arguments + count);
}

/// Returns false for the batch script, the extern step and salloc's shell.
bool is_ordinary_step(spank_t spank) {
  std::uint32_t step = 0;
  return spank_get_item(spank, S_JOB_STEPID, &step) == ESPANK_SUCCESS && step <= 0xfffffff0;
}

/// The line holds only Slurm's own numbers, so that no user can write into slurmd's log.
void log_step(spank_t spank) {
  std::uint32_t job = 0;
  std::uint32_t step = 0;
  uid_t user = 0;
  spank_get_item(spank, S_JOB_ID, &job);
  spank_get_item(spank, S_JOB_STEPID, &step);
  spank_get_item(spank, S_JOB_UID, &user);
  slurm_info("yoke: acting on job step %u.%u of uid %u", job, step, user);
}

void export_all(spank_t spank, const Environment& variables) {
  for (const auto& [name, value] : variables) spank_setenv(spank, name.c_str(), value.c_str(), 1);
}

/// Returns whether pyxis has already moved this task into a container that hides yoke's files.
bool is_cut_off() {
  try {
    installed_file(slurm::stage_program);
    return false;
  } catch (const std::runtime_error&) {
    return true;
  }
}

/// Ends a task that asked to be a rank and cannot be placed, since it would train alone.
[[noreturn]] void refuse_in_container(const Environment& environment) {
  // All tasks are in the same state, and Slurm reports the worst status.
  if (value_of(environment, "SLURM_PROCID") != "0") _exit(0);
  write_all(STDERR_FILENO,
            "yoke: the task is already in its container, where it cannot be placed. An "
            "administrator must list spank_yoke.so before pyxis in plugstack.conf. Until then, use "
            "yrun apptainer exec\n");
  _exit(2);
}

}  // namespace

void remember_step(spank_t spank, const Config& config) {
  const auto environment = environment_of(spank);
  if (!environment.contains(slurm::settings_variable)) return;
  if (is_ordinary_step(spank)) log_step(spank);
  if (!config.topology.empty() && access(config.topology.c_str(), F_OK) != 0) {
    slurm_error("yoke: %s", slurm::ignored_option_warning("topology=" + config.topology,
                                                          ", as there is no such file")
                                .c_str());
  }
  for (const char* name :
       {"CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES", "SLURM_STEP_GPUS"}) {
    if (environment.contains(name)) step_gpu_variables[name] = environment.at(name);
  }
}

void place_task(spank_t spank, const Config& config) {
  if (!is_ordinary_step(spank)) return;
  auto environment = environment_of(spank);
  const auto program = program_of(spank);
  if (!environment.contains(slurm::settings_variable) || program.empty()) return;
  auto settings = slurm::parse_settings(words(environment.at(slurm::settings_variable)));
  settings.plan = true;

  Environment added;
  if (!environment.contains("SLURM_STEP_GPUS") && !settings.bind_only) added = step_gpu_variables;
  if (!config.topology.empty() && !environment.contains("YOKE_TOPOLOGY")) {
    added["YOKE_TOPOLOGY"] = added[slurm::site_topology_variable] = config.topology;
  }
  for (const auto& [name, value] : added) environment[name] = value;
  // A program that links libyoke runs yoke-stage itself, which can then also fan out. Before pyxis
  // has acted, the program cannot be examined.
  const bool cut_off = settings.pyxis && is_cut_off();
  if ((!settings.pyxis || cut_off) && slurm::built_on_yoke(program.front(), environment)) {
    export_all(spank, added);
    return;
  }
  if (cut_off && !settings.optional) refuse_in_container(environment);
  if (settings.optional) {
    std::erase_if(added, [](const auto& variable) { return variable.first.starts_with("YOKE_"); });
  }
  export_all(spank, added);
  spank_unsetenv(spank, slurm::settings_variable);
  spank_unsetenv(spank, slurm::secret_variable);
  spank_unsetenv(spank, slurm::watch_key_variable);

  environment[slurm::step_gpus_variable] = value_of(step_gpu_variables, "SLURM_STEP_GPUS");
  auto command = slurm::to_words(settings);
  command.insert(command.begin(), installed_file(slurm::stage_program));
  command.insert(command.end(), {"--", program.front()});
  const auto answer = capture(command, environment, planning_limit);
  if (answer) write_all(STDERR_FILENO, answer->err);
  // The task is ended here, because Slurm ignores what an optional plugin returns.
  if (answer && answer->status == 2) _exit(2);
  if (!answer || answer->status != 0) {
    write_all(STDERR_FILENO,
              fmt::format("yoke: warning: on {}, planning {}; the task runs unbound\n",
                          slurm::node_name(environment), answer ? "failed" : "took too long"));
    return;
  }
  auto assignment = slurm::parse_assignment(answer->out);
  slurm::bind(assignment);
  if (settings.watch && !assignment.variables.empty()) {
    for (const auto& [name, value] : assignment.variables) environment[name] = value;
    export_all(spank, slurm::fork_keeper(settings, environment));
    assignment.variables.erase(slurm::watch_key_variable);
  }
  export_all(spank, assignment.variables);
  if (settings.clean_apptainer) {
    export_all(spank, slurm::for_clean_apptainer(environment_of(spank)));
  }
}

}  // namespace yoke::spank
