#include <dlfcn.h>
#include <fmt/format.h>
#include <glob.h>

#include <algorithm>
#include <system_error>

#include "base/text.hpp"
#include "slurm/plugin_config.hpp"
#include "slurm/site.hpp"
#include "slurm/step.hpp"
#include "tools/doctor/checks.hpp"

namespace yoke::tools {
namespace {

namespace fs = std::filesystem;
using enum Status;

const Finding no_slurm{not_checked, "scontrol does not answer"};

fs::path beside_slurm_conf(const NodeState& state, const std::string& name) {
  fs::path file =
      fs::path(slurm::config_value(state.slurm_config, "SLURM_CONF")).parent_path() / name;
  for (const auto& path : {fs::path(value_of(state.environment, "SLURM_CONF")).parent_path() / name,
                           "/run/slurm/conf" / fs::path(name)}) {
    if (path.has_parent_path() && access(path.c_str(), F_OK) == 0) return path;
  }
  return file;
}

/// Returns the words of each line, with comments removed and included files expanded. A missing
/// file has no lines. One that cannot be read is an error, since what it says is unknown.
std::vector<Words> config_lines(const fs::path& file, int depth = 0) {
  std::vector<Words> lines;
  const auto content = read_file(file);
  if (!content && errno != ENOENT) {
    throw std::system_error(errno, std::generic_category(), "cannot read " + file.string());
  }
  for (const auto& text : split(content.value_or(""), '\n')) {
    const auto line = words(text.substr(0, text.find('#')));
    if (line.size() == 2 && lower_case(line[0]) == "include" && depth < 5) {
      glob_t found{};
      glob((file.parent_path() / line[1]).c_str(), 0, nullptr, &found);
      const Words paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
      globfree(&found);
      for (const auto& path : paths) {
        std::ranges::move(config_lines(path, depth + 1), std::back_inserter(lines));
      }
    } else if (!line.empty()) {
      lines.push_back(line);
    }
  }
  return lines;
}

std::string value_in(const Words& line, const std::string& key) {
  const auto found = std::ranges::find_if(
      line, [&](auto& word) { return lower_case(word).starts_with(key + '='); });
  return found == line.end() ? "" : found->substr(key.size() + 1);
}

/// Returns whether a PMIX_MCA_ list, such as "native" or "^munge", allows an offered component.
bool allows_one(const std::string& choice, const std::string& offered) {
  const bool excludes = choice.starts_with('^');
  const auto named = split(choice.substr(excludes ? 1 : 0), ',');
  return choice.empty() || std::ranges::any_of(split(offered, ','), [&](const std::string& name) {
           return (std::ranges::count(named, name) > 0) != excludes;
         });
}

/// Returns the cores that are local to a GPU. Slurm numbers cores in hwloc's order.
topology::Indexes cores_near(const topology::Node& node, const topology::Device& gpu) {
  topology::Indexes cores;
  for (int core = 0; core < std::ssize(node.cores); ++core) {
    if (std::ranges::mismatch(gpu.locality, node.cores[core].path).in1 == gpu.locality.end()) {
      cores.push_back(core);
    }
  }
  return cores;
}

/// Checks the line of gres.conf that describes the GPU at `index`.
Finding check_gpu_line(const NodeState& state, const Words& line, const std::string& file,
                       std::size_t index) {
  if (access(file.c_str(), F_OK) != 0) {
    return {failed, fmt::format("it names {}, which does not exist", file),
            "load the driver, or correct File="};
  }
  // Device files need not be numbered in PCI order.
  const auto listed = std::ranges::find(state.gpus, file, &topology::DriverGpu::file);
  const auto& gpus = state.node.gpus;
  auto gpu = gpus.begin() + static_cast<std::ptrdiff_t>(index);
  if (listed != state.gpus.end()) {
    gpu = std::ranges::find(gpus, listed->pci, &topology::Device::pci);
  }
  topology::Indexes near;
  if (gpu != gpus.end()) near = cores_near(state.node, *gpu);
  const auto given = topology::parse_indexes(value_in(line, "cores"));
  // Slurm binds by whole sockets, so a list with more than the local cores is also right.
  if (near.empty() || near.size() == state.node.cores.size() ||
      !topology::common(given, near).empty()) {
    return {};
  }
  const auto cores = topology::format_indexes(near);
  const auto setting = given.empty() ? "no Cores=" : "Cores=" + topology::format_indexes(given);
  return {given.empty() ? warning : failed,
          fmt::format("{} (GPU {}) is next to cores {}, and has {}, so jobs get cores far from it",
                      file, gpu->pci, cores, setting),
          fmt::format("give it Cores={}, or use AutoDetect=nvml", cores)};
}

}  // namespace

Finding check_plugin(const NodeState& state) {
  if (state.slurm_config.empty()) return no_slurm;
  fs::path stack = slurm::config_value(state.slurm_config, "PlugStackConfig");
  if (!stack.is_absolute() || !fs::exists(stack)) {
    stack = beside_slurm_conf(state, "plugstack.conf");
  }
  const auto lines = config_lines(stack);
  const auto line = std::ranges::find_if(lines, [](const Words& each) {
    return each.size() > 1 && each[1].ends_with("spank_yoke.so");
  });
  if (line == lines.end()) {
    return {not_checked,
            fmt::format("it is not enabled in {}; yrun works without it", stack.string())};
  }
  fs::path path = (*line)[1];
  for (const auto& folder : split(slurm::config_value(state.slurm_config, "PluginDir"), ':')) {
    if (path.is_relative() && fs::exists(folder / path)) path = folder / path;
  }
  void* plugin = dlopen(path.c_str(), RTLD_LAZY);
  const unsigned* version = nullptr;
  if (plugin != nullptr) version = static_cast<const unsigned*>(dlsym(plugin, "plugin_version"));
  if (version == nullptr) {
    return {failed, dlerror(), "install it on this node, or correct " + stack.string()};
  }
  const auto built_for = fmt::format("{}.{:02}", *version >> 16, *version >> 8 & 255);
  // The plugin must match this node's Slurm, which may be older than the controller's.
  const auto answer =
      capture({"scontrol", "--version"}, state.environment, std::chrono::seconds(10));
  if (!answer) return no_slurm;
  const auto here = words(answer->out);
  if (here.size() < 2) return no_slurm;
  if (!here[1].starts_with(built_for)) {
    return {failed,
            fmt::format("{} was built for Slurm {}, and Slurm {} will not load it", path.string(),
                        built_for, here[1]),
            "rebuild it against this Slurm"};
  }
  if (line->front() == "required") {
    return {warning, "it is required, so an upgrade of Slurm would stop every job",
            "make it optional in " + stack.string()};
  }
  const auto config = slurm::parse_plugin_config({line->begin() + 2, line->end()});
  if (!config.warnings.empty()) {
    return {warning, "it is " + config.warnings.front(), "correct its line in " + stack.string()};
  }
  const auto is_pyxis = [](const Words& each) {
    return each.size() > 1 && each[1].ends_with("spank_pyxis.so");
  };
  if (std::any_of(lines.begin(), line, is_pyxis)) {
    return {warning, "pyxis is loaded first, so the plugin would look for yoke inside a container",
            "list it before pyxis, such as by naming its file 10-yoke.conf"};
  }
  return {ok, fmt::format("{}, for Slurm {}", path.string(), built_for)};
}

Finding check_pmix(const NodeState& state) {
  if (state.slurm_config.empty()) return no_slurm;
  const auto types = slurm::ask_mpi_types("srun", state.environment);
  if (types.empty()) return {not_checked, "srun --mpi=list does not answer"};
  if (std::ranges::none_of(types,
                           [](const std::string& type) { return type.starts_with("pmix"); })) {
    return {warning, "srun --mpi=list shows no PMIx, so ranks meet over TCP, through one of them",
            "build Slurm --with-pmix; on Debian, install slurm-wlm-plugins"};
  }
  const auto variable = [&](const char* name) { return value_of(state.environment, name); };
  const auto security = variable("PMIX_SECURITY_MODE");
  const auto stores = variable("PMIX_GDS_MODULE");
  if (security.empty()) {
    return {ok, "Slurm has it; its munge and store settings show only under srun --mpi=pmix"};
  }
  if (!allows_one(variable("PMIX_MCA_psec"), security)) {
    return {failed,
            fmt::format("PMIX_MCA_psec is {}, and the server takes only {}",
                        variable("PMIX_MCA_psec"), security),
            "export PMIX_MCA_psec=native"};
  }
  if (!allows_one(variable("PMIX_MCA_gds"), stores)) {
    return {failed,
            fmt::format("PMIX_MCA_gds is {}, and the server has only {}", variable("PMIX_MCA_gds"),
                        stores),
            "export PMIX_MCA_gds=hash"};
  }
  return {ok, fmt::format("the server takes the security modes {}, and has the data stores {}",
                          security, stores)};
}

Finding check_gres(const NodeState& state) {
  if (state.slurm_config.empty()) return no_slurm;
  const auto path = beside_slurm_conf(state, "gres.conf");
  const auto count = state.node.gpus.size();
  const auto host = slurm::node_name(state.environment);
  std::vector<std::pair<Words, std::string>> files;
  std::string detection;
  for (const auto& line : config_lines(path)) {
    const auto nodes = slurm::expand_hosts(value_in(line, "nodename"));
    if (!nodes.empty() && std::ranges::count(nodes, host) == 0) continue;
    if (const auto detect = lower_case(value_in(line, "autodetect")); !detect.empty()) {
      detection = detect;
    }
    if (lower_case(value_in(line, "name")) != "gpu") continue;
    for (const auto& file : slurm::expand_hosts(value_in(line, "file"))) {
      files.emplace_back(line, file);
    }
  }
  if (files.empty() && !detection.empty() && detection != "off") {
    return {ok, fmt::format("AutoDetect={}, so it lists no GPU to compare", detection)};
  }
  if (files.empty() && count == 0) return {not_checked, "there is no GPU"};
  if (files.size() != count) {
    const auto detail = fmt::format("{} lists {} for {}, which has {}", path.string(),
                                    counted(files.size(), "GPU"), host, count);
    if (files.size() < count) {
      return {warning, detail, "list each with File=, or use AutoDetect=nvml"};
    }
    return {failed, detail,
            "see in dmesg whether one has fallen off the bus; else correct the file"};
  }
  Finding worst{ok, fmt::format("{}, as in the topology", counted(count, "GPU"))};
  for (std::size_t i = 0; i < count; ++i) {
    const auto found = check_gpu_line(state, files[i].first, files[i].second, i);
    if (found.status > worst.status) worst = found;
  }
  return worst;
}

Finding check_isolation(const NodeState& state) {
  const auto granted = to_count(value_of(state.environment, "SLURM_GPUS_ON_NODE"));
  if (state.gpus.empty()) return {not_checked, "no NVIDIA driver lists a GPU"};
  if (!granted || !slurm::names_a_step(state.environment)) {
    return {not_checked, "it shows only in a job step with GPUs"};
  }
  const auto open = std::ranges::count(state.gpus, true, &topology::DriverGpu::accessible);
  if (open >= std::min<std::ptrdiff_t>(*granted, std::ssize(state.gpus))) {
    return {ok, "this task can open all the job step's GPUs"};
  }
  return {warning,
          fmt::format("this task can open {} of the job step's {} GPUs, as under a device cgroup, "
                      "so NCCL has no peer-to-peer",
                      open, *granted),
          "start with yrun or the plugin, and without --gpu-bind; or add "
          "--gres-flags=allow-task-sharing"};
}

}  // namespace yoke::tools
