#include "launcher/yrun/command.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "base/text.hpp"
#include "slurm/container.hpp"
#include "slurm/per_node.hpp"
#include "slurm/program.hpp"
#include "slurm/step_options.hpp"

namespace yoke::launcher {
namespace {

const Words own_options{"yoke-dry-run",      "yoke-local",     "yoke-ranks-per-gpu",
                        "yoke-max-restarts", "yoke-tf-config", "yoke-verbose",
                        "yoke-stop-timeout", "yoke-watch",     "yoke-stall",
                        "yoke-timeout",      "yoke-out",       "yoke-gpus-per-rank",
                        "yoke-min-nodes"};

std::string full_name(const std::string& typed) {
  Words matches;
  std::copy_if(own_options.begin(), own_options.end(), std::back_inserter(matches),
               [&](const auto& name) { return name.starts_with(typed); });
  // A prefix keeps its meaning when a later option comes to share it.
  if (matches.size() > 1) std::erase_if(matches, slurm::is_step_option);
  if (matches.size() > 1) std::erase(matches, "yoke-min-nodes");
  if (matches.size() != 1) {
    throw std::invalid_argument(
        fmt::format("unknown option --{}; yrun's own are --{}", typed, join(own_options, ", --")));
  }
  return matches.front();
}

int number(const slurm::Option& option, int least, int most) {
  const auto value = to_count(option.value);
  if (!value || *value < least || *value > most) {
    throw std::invalid_argument(fmt::format("--{} takes a number from {} to {}, not '{}'",
                                            option.name, least, most, option.value));
  }
  return *value;
}

void apply(slurm::Option option, Invocation& invocation) {
  // The plugin's option asks for what yrun does anyway.
  if (option.name == "yoke") {
    invocation.settings.verbose |= option.value == "verbose";
    return;
  }
  option.name = full_name(option.name);
  if (slurm::is_step_option(option.name)) {
    invocation.step_options.push_back("--" + option.name + '=' + option.value);
    return slurm::apply_step_option(option, invocation.settings);
  }
  if (!slurm::yrun_option_takes_value(option.name) && !option.value.empty()) {
    throw std::invalid_argument(
        fmt::format("--{} takes no value, and was given '{}'", option.name, option.value));
  }
  if (option.name == "yoke-ranks-per-gpu") {
    invocation.settings.ranks_per_gpu = number(option, 1, slurm::most_ranks_per_gpu);
  }
  if (option.name == "yoke-max-restarts") invocation.max_restarts = number(option, 0, 1000000);
  if (option.name == "yoke-min-nodes") invocation.min_nodes = number(option, 1, 1000000);
  if (option.name == "yoke-stop-timeout") {
    invocation.settings.stop_timeout = number(option, 1, 1000000);
  }
  invocation.dry_run |= option.name == "yoke-dry-run";
  invocation.settings.local |= option.name == "yoke-local";
  invocation.settings.tf_config |= option.name == "yoke-tf-config";
  invocation.settings.verbose |= option.name == "yoke-verbose";
}

/// Returns the option with which srun must start the program itself, or "" if none is given.
std::string option_that_bars_stage(const slurm::SrunCommand& command,
                                   const Environment& environment) {
  for (const char* name : {"multi-prog", "bcast"}) {
    if (slurm::asked(command, environment, name)) return name;
  }
  return "";
}

/// Leaves the job step to the plugin, which places each task before pyxis moves it.
void delegate_to_plugin(Launch& launch, const Invocation& invocation) {
  if (invocation.settings.ranks_per_gpu > 1 || invocation.settings.tf_config) {
    throw std::invalid_argument(
        "in a container of pyxis the plugin places the ranks, and it has no --yoke-ranks-per-gpu "
        "or --yoke-tf-config. Use --ntasks-per-gpu, or yrun apptainer exec");
  }
  launch.staged = false;
  launch.before_stage.emplace_back(invocation.settings.verbose ? "--yoke=verbose" : "--yoke");
  launch.before_stage.insert(launch.before_stage.end(), invocation.step_options.begin(),
                             invocation.step_options.end());
}

}  // namespace

Invocation parse_invocation(const Words& arguments, const Environment& environment,
                            const slurm::TakesValue& srun_takes_value) {
  Invocation invocation;
  invocation.settings.watch = true;
  invocation.srun = slurm::parse_srun(arguments, [&](const std::string& word) {
    if (word.starts_with("--yoke-"))
      return slurm::yrun_option_takes_value(full_name(word.substr(2)));
    return word != "--yoke" && srun_takes_value(word);
  });
  const auto is_own = [](const slurm::Option& option) {
    return option.name == "yoke" || option.name.starts_with("yoke-");
  };
  for (const auto& option : invocation.srun.options) {
    if (is_own(option)) apply(option, invocation);
  }
  std::erase_if(invocation.srun.options, is_own);
  auto& program = invocation.srun.program;
  if (!program.empty()) invocation.name = base_name(program.front());
  // The options take their values from variables that only a placed rank has.
  if (option_that_bars_stage(invocation.srun, environment).empty()) {
    program = slurm::with_launcher_options(program);
  }
  return invocation;
}

Launch launch_with_slurm(const Invocation& invocation, const Environment& environment,
                         const slurm::Site& site) {
  const auto& command = invocation.srun;
  const auto group = command.find("het-group").value_or("");
  if (command.heterogeneous || group.find_first_of(",-") != std::string::npos) {
    throw std::invalid_argument(
        "heterogeneous job steps (':', or several --het-group) are not supported; run a job step "
        "in one component");
  }
  Launch launch{{"srun"}, invocation.settings, command.program, true, {}};
  for (const auto& option : command.options) {
    launch.before_stage.insert(launch.before_stage.end(), option.words.begin(), option.words.end());
  }
  if (launch.settings.pyxis) {
    delegate_to_plugin(launch, invocation);
    return launch;
  }
  launch.guarded =
      slurm::uses_pyxis(command, environment) || slurm::asked(command, environment, "container");
  if (const auto name = option_that_bars_stage(command, environment); !name.empty()) {
    launch.staged = false;
    launch.notes.push_back(fmt::format(
        "with --{}, srun must start the program itself, so only one built on yoke is placed",
        name));
  }
  const auto& program = command.program.front();
  const slurm::RequestPolicy policy{.built_on_yoke = slurm::built_on_yoke(program, environment)};
  auto request = slurm::request(command, environment, site, policy, invocation.settings);
  // With --multi-prog, the user's file numbers the tasks.
  if (command.find("multi-prog")) request.options.clear();
  // Without a job name, squeue and sacct would show yoke-stage. Inside a job, SLURM_JOB_NAME is
  // already set.
  if (!slurm::asked(command, environment, "job-name")) {
    request.options["job-name"] = invocation.name;
  }
  for (const auto& [name, value] : request.options) {
    launch.before_stage.push_back("--" + name + (value.empty() ? "" : '=' + value));
  }
  launch.settings = request.settings;
  // With --export, the tasks may not get this PATH.
  if (slurm::asked(command, environment, "export") && !launch.guarded) {
    launch.program.front() = find_program(program, environment).value_or(program);
  }
  return launch;
}

Launch launch_locally(const Invocation& invocation) {
  Launch launch{{}, invocation.settings, invocation.srun.program, true, {}};
  auto& settings = launch.settings;
  settings.local = settings.managed = true;
  settings.kill_on_failure = settings.watch;
  Words ignored;
  for (const auto& option : invocation.srun.options) {
    if (option.name == "ntasks" || option.name == "ntasks-per-node") {
      settings.ranks = number(option, 1, 4096);
    } else if (option.name == "gres") {
      settings.gpus = slurm::total(slurm::gpus_in_gres(option.value));
    } else if (option.name == "gpus" || option.name == "gpus-per-node") {
      settings.gpus = slurm::total(slurm::gpus_in_option(option.value));
    } else if (option.name == "label") {
      settings.label = true;
      settings.terminal = false;
    } else if (option.name == "cpu-bind" && (option.value == "none" || option.value == "no")) {
      settings.keep_cpus = true;
    } else if (option.name != "nodes") {
      ignored.push_back("--" + option.name);
    } else if (split(option.value + '-', '-').front() != "1") {
      throw std::invalid_argument(fmt::format(
          "--nodes={} needs Slurm; without it there is only this machine", option.value));
    }
  }
  if (!ignored.empty()) {
    launch.notes.push_back("without Slurm, these have no effect: " + join(ignored, " "));
  }
  return launch;
}

Words command_of(const Launch& launch, const std::string& stage, int restart) {
  Words command = launch.before_stage;
  if (launch.staged) {
    auto settings = launch.settings;
    settings.restart = restart;
    if (launch.guarded) std::ranges::copy(slurm::stage_guard(), std::back_inserter(command));
    command.push_back(stage);
    for (const auto& word : slurm::to_words(settings)) command.push_back(word);
    command.emplace_back("--");
  }
  command.insert(command.end(), launch.program.begin(), launch.program.end());
  return command;
}

}  // namespace yoke::launcher
