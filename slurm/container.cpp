#include "slurm/container.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "slurm/rank_variables.hpp"

namespace yoke::slurm {
namespace {

/// A job step inherits the options of a plugin that were given to sbatch or salloc.
std::optional<std::string> pyxis_option(const std::string& name, const SrunCommand& command,
                                        const Environment& environment) {
  for (const auto& option : command.options) {
    if (option.name.starts_with("container-") && ("container-" + name).starts_with(option.name)) {
      return option.value;
    }
  }
  auto variable = "container_" + name;
  std::ranges::replace(variable, '-', '_');
  auto upper = variable;
  std::ranges::transform(upper, upper.begin(), toupper);
  for (const auto& key : {"PYXIS_" + upper, "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_" + variable}) {
    if (environment.contains(key)) return environment.at(key);
  }
  return std::nullopt;
}

}  // namespace

bool uses_pyxis(const SrunCommand& command, const Environment& environment) {
  return pyxis_option("image", command, environment) || pyxis_option("name", command, environment);
}

bool is_mounted(const std::string& file, const SrunCommand& command,
                const Environment& environment) {
  auto mounts = split(pyxis_option("mounts", command, environment).value_or(""), ',');
  if (pyxis_option("mount-home", command, environment)) {
    mounts.push_back(value_of(environment, "HOME"));
  }
  return std::ranges::any_of(mounts, [&](const std::string& mount) {
    const auto paths = split(mount, ':');
    if (paths.empty() || (paths.size() > 1 && paths[1] != paths[0])) return false;
    return file.starts_with((std::filesystem::path(paths[0]) / "").string());
  });
}

Words stage_guard() {
  // The other tasks wait, so that task 0 is not killed before it has spoken.
  return {"sh", "-c",
          R"(test -x "$0" && exec "$0" "$@"; test "$SLURM_PROCID" = 0 || sleep 5 || exit 2; )"
          R"(echo "yrun: the container lacks $0. With pyxis, have yoke's plugin enabled. Or else )"
          R"(start the container as the program, as in: yrun apptainer exec IMAGE PROGRAM" >&2; )"
          R"(exit 2)"};
}

Environment for_clean_apptainer(const Environment& variables) {
  const auto names = rank_variable_names();
  const auto prefixes = words("SLURM PMIX_ PMI_ ROLE_ CUDA_ ROCR_ HIP_ NCCL_");
  Environment copies;
  for (const auto& [name, value] : variables) {
    const auto begins = [&key = name](const auto& prefix) { return key.starts_with(prefix); };
    if (std::ranges::count(names, name) == 0 && std::ranges::none_of(prefixes, begins)) continue;
    if (name.starts_with("SLURM_YOKE_")) continue;
    // The user's own copy is kept.
    if (variables.contains("APPTAINERENV_" + name) ||
        variables.contains("SINGULARITYENV_" + name)) {
      continue;
    }
    copies["APPTAINERENV_" + name] = copies["SINGULARITYENV_" + name] = value;
  }
  return copies;
}

}  // namespace yoke::slurm
