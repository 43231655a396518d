#include <iostream>
#include <stdexcept>

#include "tools/plan_command.hpp"

namespace {

constexpr auto usage = R"(Usage: yoke COMMAND [OPTION...]

  plan    show which GPU, cores, memory and NIC each rank would get

Each command has --help.
)";

int run(const yoke::Words& arguments) {
  const auto command = arguments.empty() ? "" : arguments.front();
  if (command == "plan") return yoke::tools::plan_command({arguments.begin() + 1, arguments.end()});
  if (command != "--help" && command != "-h" && command != "--version") {
    throw std::invalid_argument((command.empty() ? "no command given" : "unknown command '" + command + "'") +
                                "; see yoke --help");
  }
  std::cout << (command == "--version" ? "yoke " YOKE_VERSION "\n" : usage);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "yoke: " << error.what() << '\n';
    return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
}
