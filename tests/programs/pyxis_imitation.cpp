// This plugin imitates the one thing about pyxis that matters to yoke: in task_init, it moves the
// task into a mount namespace in which the host's files are gone. It hides the folder that its line
// in plugstack.conf names, behind the folder that --container-image names.

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <array>
#include <string>

extern "C" {
#include <slurm/spank.h>

extern const char plugin_name[];
extern const char plugin_type[];
extern const unsigned int plugin_version;
extern const unsigned int spank_plugin_version;
SPANK_PLUGIN(pyxis, 1)
}

namespace {

std::array<std::string, 2> values;
const std::string& image = values[0];
const std::string& mounts = values[1];

int remember(int id, const char* value, int /*remote*/) {
  values.at(id) = value;
  return 0;
}

}  // namespace

int slurm_spank_init(spank_t spank, int /*count*/, char** /*arguments*/) {
  const auto text = [](const char* constant) { return const_cast<char*>(constant); };
  static std::array<spank_option, 2> options{
      {{text("container-image"), text("DIR"), text("the image"), 1, 0, remember},
       {text("container-mounts"), text("DIR"), text("a folder to keep"), 1, 1, remember}}};
  for (auto& option : options) spank_option_register(spank, &option);
  return 0;
}

int slurm_spank_task_init(spank_t /*spank*/, int /*count*/, char** arguments) {
  if (image.empty() || mounts.starts_with(arguments[0])) return 0;
  const bool hidden = unshare(getuid() == 0 ? CLONE_NEWNS : CLONE_NEWNS | CLONE_NEWUSER) == 0 &&
                      mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) == 0 &&
                      mount(image.c_str(), arguments[0], "", MS_BIND, nullptr) == 0;
  if (!hidden) _exit(99);
  return 0;
}
