// LibTorch takes a second to load, and a process that is not yet a rank starts twice. So this program reads the flags
// and joins the world without it, and then loads the rest as a module.

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "trainer/entry.hpp"

namespace {

using namespace yoke::trainer;

int load_and_run(const Options& options, yoke::World& world) {
  decltype(&yoke_trainer_main) entry = nullptr;
  world.together([&] {
    void* module = dlopen(yoke::module_path("trainer").c_str(), RTLD_LAZY | RTLD_GLOBAL);
    if (module == nullptr) {
      throw std::runtime_error(std::string("cannot load LibTorch; run scripts/setup again: ") + dlerror());
    }
    entry = reinterpret_cast<decltype(entry)>(dlsym(module, "yoke_trainer_main"));
  });
  return entry(options, world);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto has = [&](const char* word) { return std::count(arguments.begin(), arguments.end(), word) > 0; };
  if (has("--help") || has("-h") || has("--version")) {
    const char* task = std::getenv("SLURM_PROCID");
    if (task == nullptr || task == std::string("0")) {
      std::cout << (has("--version") ? "yoke " YOKE_VERSION "\n" : usage());
    }
    return 0;
  }
  try {
    const auto options = interpret(read_flags(arguments));
    return yoke::run(options.world, [&](yoke::World& world) { return load_and_run(options, world); });
  } catch (const std::invalid_argument& error) {
    // The ranks meet all the same, so that only one of them says it.
    return yoke::run({yoke::Device::cpu}, [&](yoke::World& world) {
      world.together([&] { throw std::invalid_argument(error); });
      return 2;
    });
  }
}
