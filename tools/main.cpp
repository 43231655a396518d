#include <iostream>
#include <map>
#include <stdexcept>

#include "tools/commands.hpp"

namespace {

constexpr auto usage = R"(Usage: yoke COMMAND [OPTION...]

  plan    show which GPU, cores, memory and NIC each rank would get
  doctor  check this node, or a job step's nodes, for faults that make GPU jobs fail or run slowly
  status  show how far each run has come, and whether it is alive
  report  print the verdict on runs, and write them up as one HTML page
  scale   measure how a run scales, and say how many GPUs to ask for

Each command has --help.
)";

int run(const yoke::Words& arguments) {
  const auto command = arguments.empty() ? "" : arguments.front();
  using namespace yoke::tools;
  const std::map<std::string, decltype(&plan_command)> commands{{"plan", plan_command},
                                                                {"doctor", doctor_command},
                                                                {"status", status_command},
                                                                {"report", report_command},
                                                                {"scale", scale_command}};
  if (commands.contains(command)) {
    return commands.at(command)({arguments.begin() + 1, arguments.end()});
  }
  if (command.empty()) throw std::invalid_argument("no command given; see yoke --help");
  if (command != "--help" && command != "-h" && command != "--version") {
    throw std::invalid_argument("unknown command '" + command + "'; see yoke --help");
  }
  std::cout << (command == "--version" ? "yoke " YOKE_VERSION "\n" : usage);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  yoke::reserve_standard_streams();
  try {
    const int status = run({argv + 1, argv + argc});
    yoke::flush_standard_output();
    return status;
  } catch (const std::exception& error) {
    yoke::say(error.what());
    return yoke::status_for(error);
  }
}
