// LibTorch takes a second to load, and a process that is not yet a rank starts twice. So this
// program reads the flags and joins the world without it, and then loads the rest as a module.

#include <dlfcn.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "base/process.hpp"
#include "trainer/entry.hpp"

namespace {

using namespace yoke::trainer;

/// A result that was not written is a failure. A reader that has left, as `head` does, needs no
/// message.
int status_of_output(const yoke::World& world) {
  try {
    yoke::flush_standard_output();
  } catch (const std::runtime_error&) {
    if (world.stop_signal() == SIGPIPE) return 128 + SIGPIPE;
    throw;
  }
  return 0;
}

/// Prints `text` unless this is a later task of a job step, and returns the exit status.
int print_once(const std::string& text) {
  const char* task = std::getenv("SLURM_PROCID");
  if (task == nullptr || task == std::string("0")) std::cout << text;
  try {
    yoke::flush_standard_output();
  } catch (const std::runtime_error& error) {
    yoke::say(error.what());
    return 1;
  }
  return 0;
}

int load_and_run(const Options& options, yoke::World& world) {
  decltype(&yoke_trainer_main) entry = nullptr;
  world.together([&] {
    void* module = dlopen(yoke::module_path("trainer").c_str(), RTLD_LAZY | RTLD_GLOBAL);
    if (module == nullptr) {
      throw std::runtime_error(std::string("cannot load LibTorch; run scripts/setup again: ") +
                               dlerror());
    }
    entry = reinterpret_cast<decltype(entry)>(dlsym(module, "yoke_trainer_main"));
  });
  entry(options, world);
  int status = 0;
  world.together([&] { status = status_of_output(world); });
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  yoke::reserve_standard_streams();
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto has = [&](const char* word) {
    return std::count(arguments.begin(), arguments.end(), word) > 0;
  };
  if (has("--help") || has("-h") || has("--version")) {
    return print_once(has("--version") ? "yoke " YOKE_VERSION "\n" : usage());
  }
  try {
    const auto options = interpret(read_flags(arguments));
    return yoke::run(options.world,
                     [&](yoke::World& world) { return load_and_run(options, world); });
  } catch (const std::invalid_argument& error) {
    // The ranks meet all the same, so that only one of them says it.
    return yoke::run({yoke::Device::cpu}, [&](yoke::World& world) {
      world.together([&] { throw std::invalid_argument(error); });
      return 2;
    });
  }
}
