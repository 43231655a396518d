#include "base/process.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "base/text.hpp"

namespace yoke {
namespace {

std::vector<char*> pointers(const Words& strings) {
  std::vector<char*> result;
  for (const auto& string : strings) result.push_back(const_cast<char*>(string.c_str()));
  result.push_back(nullptr);
  return result;
}

Words entries_of(const Environment& environment) {
  Words entries;
  for (const auto& [name, value] : environment) entries.push_back(join({name, value}, "="));
  return entries;
}

/// Reads both pipes to their end. Returns false if the time ran out first.
bool drain(const Pipe& out, const Pipe& err, Captured& captured, std::chrono::seconds limit) {
  using namespace std::chrono;
  const auto end = steady_clock::now() + limit;
  std::array<pollfd, 2> fds{{{out.reader.get(), POLLIN, 0}, {err.reader.get(), POLLIN, 0}}};
  const std::array texts{&captured.out, &captured.err};
  while (fds[0].fd >= 0 || fds[1].fd >= 0) {
    const auto left = duration_cast<milliseconds>(end - steady_clock::now()).count();
    if (left <= 0) return false;
    if (poll(fds.data(), fds.size(), static_cast<int>(left)) <= 0) continue;
    for (std::size_t i = 0; i < fds.size(); ++i) {
      if (fds[i].revents == 0) continue;
      std::array<char, 16384> buffer{};
      const auto bytes = read(fds[i].fd, buffer.data(), buffer.size());
      if (bytes > 0) texts[i]->append(buffer.data(), bytes);
      if (bytes == 0) fds[i].fd = -1;
    }
  }
  return true;
}

}  // namespace

Environment parse_environment(const char* const* entries) {
  Environment environment;
  for (; entries != nullptr && *entries != nullptr; ++entries) {
    const std::string_view entry = *entries;
    const auto equals = entry.find('=');
    if (equals != std::string_view::npos) {
      environment.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
  }
  return environment;
}

std::string value_of(const Environment& environment, const std::string& name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

Pipe::Pipe() {
  std::array<int, 2> fds{};
  if (pipe2(fds.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  }
  reader = Descriptor(fds[0]);
  writer = Descriptor(fds[1]);
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto written = write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::vector<int> open_files() {
  std::vector<int> fds;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    fds.push_back(to_count(entry.path().filename().string()).value_or(-1));
  }
  return fds;
}

void reserve_standard_streams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

void flush_standard_output() {
  constexpr auto message = "cannot write to standard output";
  // NFS may report a failed write only when a descriptor is closed.
  if (std::fflush(stdout) != 0 || close(dup(STDOUT_FILENO)) != 0) {
    throw std::system_error(errno, std::generic_category(), message);
  }
  if (std::ferror(stdout) != 0) throw std::runtime_error(message);
}

void say(const std::string& line) {
  write_all(STDERR_FILENO, std::string(program_invocation_short_name) + ": " + line + '\n');
}

std::optional<std::string> find_program(const std::string& name, const Environment& environment) {
  Words candidates{name};
  if (name.find('/') == std::string::npos) {
    const auto search_path =
        environment.contains("PATH") ? environment.at("PATH") : "/usr/bin:/bin";
    candidates = split(search_path + ":.", ':');
    for (auto& folder : candidates) {
      if (folder.empty()) folder = ".";
      folder = (std::filesystem::path(folder) / name).string();
    }
  }
  for (const auto& path : candidates) {
    std::error_code error;
    if (std::filesystem::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return std::nullopt;
}

int execute(const Words& command, const Environment& environment) {
  const auto path = find_program(command.front(), environment);
  if (!path) return access(command.front().c_str(), F_OK) == 0 ? EACCES : ENOENT;
  execvpe(path->c_str(), pointers(command).data(), pointers(entries_of(environment)).data());
  return errno;
}

int exit_code(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int status_for(const std::exception& error) {
  return dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
}

std::optional<pid_t> parent_of(pid_t process) {
  const auto stat = read_file("/proc/" + std::to_string(process) + "/stat").value_or("");
  const auto after_name = words(stat.substr(stat.rfind(')') + 1, 32));
  if (after_name.size() < 2 || after_name[0] == "Z") return std::nullopt;
  return to_count(after_name[1]);
}

Words command_line_of(pid_t process) {
  auto line = split(read_file("/proc/" + std::to_string(process) + "/cmdline").value_or(""), '\0');
  if (!line.empty() && line.back().empty()) line.pop_back();
  return line;
}

std::optional<Captured> capture(const Words& command, const Environment& environment,
                                std::chrono::seconds limit) {
  const auto path = find_program(command.front(), environment);
  if (!path) return std::nullopt;
  Pipe out;
  Pipe err;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, out.writer.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, err.writer.get(), STDERR_FILENO);
  pid_t child = 0;
  const int failed = posix_spawn(&child, path->c_str(), &actions, nullptr, pointers(command).data(),
                                 pointers(entries_of(environment)).data());
  posix_spawn_file_actions_destroy(&actions);
  if (failed != 0) return std::nullopt;
  out.writer.reset();
  err.writer.reset();

  Captured captured;
  int status = 0;
  if (!drain(out, err, captured, limit)) {
    // A process that is stuck in a driver does not die, so it is not waited for.
    kill(child, SIGKILL);
    waitpid(child, &status, WNOHANG);
    return std::nullopt;
  }
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  captured.status = exit_code(status);
  return captured;
}

std::string shell_quoted(const Words& command) {
  constexpr auto plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@%";
  Words quoted;
  for (const auto& word : command) {
    const bool safe = !word.empty() && word.find_first_not_of(plain) == std::string::npos;
    quoted.push_back(safe ? word : "'" + join(split(word, '\''), "'\\''") + "'");
  }
  return join(quoted, " ");
}

std::filesystem::path installed_file(const std::string& relative) {
  static const char anchor = 0;
  Dl_info info{};
  link_map* module = nullptr;
  dladdr1(&anchor, &info, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  const bool in_library = module != nullptr && module->l_name[0] != '\0';
  auto folder = std::filesystem::canonical(in_library ? module->l_name : "/proc/self/exe");
  // The code is in bin/, lib/, or up to two levels below lib/ or libexec/.
  for (int level = 0; level < 4; ++level) {
    folder = folder.parent_path();
    std::error_code error;
    if (std::filesystem::exists(folder / relative, error)) return folder / relative;
  }
  throw std::runtime_error("this installation of yoke lacks " + relative);
}

}  // namespace yoke
