#pragma once

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace yoke {

using Words = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;

Environment parse_environment(const char* const* entries);
inline Environment current_environment() { return parse_environment(environ); }

/// A variable's value, or "" if it is not set.
std::string value_of(const Environment& environment, const std::string& name);

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() { reset(); }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  void reset() {
    if (fd_ >= 0) close(std::exchange(fd_, -1));
  }

 private:
  int fd_;
};

/// Both ends close on exec.
struct Pipe {
  Pipe();
  Descriptor reader, writer;
};

/// Returns false, with errno set, if not all of it was written.
bool write_all(int fd, std::string_view bytes);

/// Writes a line on standard error, after the program's name.
void say(const std::string& line);

/// The executable that srun would run for this name: from PATH, or else the working directory.
std::optional<std::string> find_program(const std::string& name, const Environment& environment);

/// Replaces this process. Returns only on failure, with errno.
int execute(const Words& command, const Environment& environment);

/// A wait status as a shell reports it: the exit code, or 128 plus the signal.
int exit_code(int wait_status);

/// The exit status for an error: 2 for std::invalid_argument, else 1.
int status_for(const std::exception& error);

/// The exit status of a run that has saved and left, as it was asked to.
inline constexpr int stopped_with_checkpoint = 75;

/// The parent of a process, unless that has ended.
std::optional<pid_t> parent_of(pid_t process);

/// Empty if it cannot be seen.
Words command_line_of(pid_t process);

struct Captured {
  int status = 0;
  std::string out, err;
};

/// Runs a command with no input. Returns nothing if it could not be started, or had to be killed at the time limit.
std::optional<Captured> capture(const Words& command, const Environment& environment, std::chrono::seconds limit);

/// A command as one line that a shell reads back into the same words.
std::string shell_quoted(const Words& command);

/// A file of this installation, such as "libexec/yoke/yoke-stage", found from where the calling code was loaded.
std::filesystem::path installed_file(const std::string& relative);

}  // namespace yoke
