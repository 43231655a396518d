#include "slurm/watch.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <cstddef>
#include <stdexcept>
#include <system_error>

#include "base/random.hpp"
#include "base/text.hpp"
#include "slurm/program.hpp"
#include "slurm/wrapped.hpp"

namespace yoke::slurm {
namespace {

constexpr auto watch_program = "libexec/yoke/yoke-watch";
constexpr auto hook_folder = "libexec/yoke/python";

struct AbstractAddress {
  explicit AbstractAddress(const std::string& name)
      : size(offsetof(sockaddr_un, sun_path) + 1 +
             name.copy(address.sun_path + 1, sizeof address.sun_path - 1)) {}

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size;
};

/// Returns why a job step cannot be watched, or "" if it can.
std::string obstacle_to_watching(const StageSettings& settings, const SrunCommand& command,
                                 const Environment& environment) {
  if (!settings.watch) return "--yoke-watch=off turns it off";
  if (settings.launcher) return "the workers of another launcher are not watched; leave it out";
  // A keeper would take a terminal's place as the task, and may outlast its rank.
  for (const std::string name : {"pty", "wait", "multi-prog", "bcast"}) {
    const auto value = asked(command, environment, name);
    if (value && *value != "0") return "a job step with --" + name + " is not watched";
  }
  const auto& program = command.program.front();
  if (settings.pyxis || !built_on_yoke(program, environment)) return "";
  return program + " is built on yoke and watches itself, so use its own options";
}

/// A key is a public name, a colon and the secret.
Environment program_variables(const Environment& environment) {
  const auto key = split(value_of(environment, watch_key_variable), ':');
  if (key.size() != 2) throw std::runtime_error("the tasks have no key to know each other by");
  auto path = installed_file(hook_folder).string();
  if (const auto own = value_of(environment, "PYTHONPATH"); !own.empty()) path += ':' + own;
  const auto socket = fmt::format("yoke-{}-{}", key[0], value_of(environment, "GROUP_RANK"));
  Environment variables{{watch_socket_variable, socket}, {"PYTHONPATH", path}};
  if (value_of(environment, "GROUP_RANK") == "0" && value_of(environment, "LOCAL_RANK") == "1") {
    variables[second_rank_variable] = "1";
  }
  return variables;
}

[[noreturn]] void become_keeper(const Words& command, const Environment& environment, pid_t rank) {
  execute(command, environment);
  int status = 0;
  while (waitpid(rank, &status, 0) < 0 && errno == EINTR) continue;
  _exit(exit_code(status));
}

}  // namespace

void settle_watch(StageSettings& settings, const SrunCommand& command,
                  const Environment& environment) {
  const auto obstacle = obstacle_to_watching(settings, command, environment);
  settings.watch = obstacle.empty();
  if (!settings.watch && (settings.timeout > 0 || !settings.out.empty())) {
    throw std::invalid_argument(fmt::format("{} needs the watch, but {}",
                                            settings.timeout > 0 ? "--yoke-timeout" : "--yoke-out",
                                            obstacle));
  }
  if (settings.out.empty()) return;
  const auto script = python_script_in(command.program);
  settings.title = base_name(script.empty() ? command.program.front() : script.front());
}

std::string new_watch_key() { return random_hex(8) + ':' + random_hex(16); }

Environment fork_keeper(const StageSettings& settings, const Environment& environment) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  Environment variables;
  try {
    auto command = to_words(settings);
    command.insert(command.begin(), installed_file(watch_program));
    auto added = program_variables(environment);
    const pid_t keeper = getpid();
    const pid_t rank = fork();
    if (rank < 0) throw std::system_error(errno, std::generic_category(), "cannot fork");
    if (rank > 0) {
      command.push_back(std::to_string(rank));
      auto own = environment;
      own[watch_socket_variable] = added[watch_socket_variable];
      become_keeper(command, own, rank);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != keeper) _exit(1);
    variables = std::move(added);
    if (to_count(value_of(environment, "SLURM_TASK_PID")) == keeper) {
      variables["SLURM_TASK_PID"] = std::to_string(getpid());
    }
  } catch (const std::exception& error) {
    if (value_of(environment, "RANK") == "0") {
      write_all(STDERR_FILENO,
                fmt::format("yoke: warning: the job step is not watched: {}\n", error.what()));
    }
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return variables;
}

Descriptor connect_to_watcher(const std::string& name) {
  Descriptor link(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const AbstractAddress address(name);
  if (connect(link.get(), address.get(), address.size) != 0 || own_peer(link) == 0) link.reset();
  return link;
}

Descriptor listen_as_watcher(const std::string& name) {
  Descriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const AbstractAddress address(name);
  if (bind(listener.get(), address.get(), address.size) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot listen on a local socket");
  }
  return listener;
}

pid_t own_peer(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return 0;
  return peer.uid == geteuid() ? peer.pid : 0;
}

void dismiss_watch(const Environment& environment) {
  const auto name = value_of(environment, watch_socket_variable);
  if (name.empty()) return;
  const auto link = connect_to_watcher(name);
  if (!link) return;
  constexpr std::string_view message = "{\"dismiss\":true}\n";
  send(link.get(), message.data(), message.size(), MSG_NOSIGNAL);
  // The watcher closes the socket once it has made sure that this process belongs to a rank.
  pollfd closed{link.get(), POLLIN, 0};
  poll(&closed, 1, 1000);
}

}  // namespace yoke::slurm
