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

/// Returns a variable's value, or "" if it is not set.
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

/// Owns both ends of a pipe. They close on exec.
struct Pipe {
  Pipe();
  Descriptor reader, writer;
};

/// Writes all the bytes. Returns false, with errno set, if that fails.
bool write_all(int fd, std::string_view bytes);

/// Returns this process's open file descriptors.
std::vector<int> open_files();

/// Keeps a file that is opened later from taking the place of a closed standard stream. Writing to
/// such a stream still fails.
void reserve_standard_streams();

/// Throws std::runtime_error if anything that was written to stdout or std::cout has been lost.
void flush_standard_output();

/// Writes a line on standard error, after the program's name.
void say(const std::string& line);

/// Returns the part of a path after its last slash.
inline std::string base_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// Finds the executable that srun would run: first in PATH, then in the working directory.
std::optional<std::string> find_program(const std::string& name, const Environment& environment);

/// Replaces this process with the command. Returns errno if that fails.
int execute(const Words& command, const Environment& environment);

/// Converts a wait status as a shell does: to the exit code, or to 128 plus the signal.
int exit_code(int wait_status);

/// Returns the exit status for an error: 2 for std::invalid_argument, and 1 for any other.
int status_for(const std::exception& error);

/// A run exits with this status if it was asked to stop and has saved a checkpoint.
inline constexpr int stopped_with_checkpoint = 75;

/// Returns whether an exit status means neither success, nor bad input, nor a clean stop.
constexpr bool is_crash(int status) {
  return status != 0 && status != 2 && status != stopped_with_checkpoint;
}

/// Returns the parent of a process, or nothing if the process has ended.
std::optional<pid_t> parent_of(pid_t process);

/// Returns the arguments of a process, or an empty list if they cannot be read.
Words command_line_of(pid_t process);

struct Captured {
  int status = 0;
  std::string out, err;
};

/// Runs a command with no input. Returns nothing if it could not be started, or had to be killed at
/// the time limit.
std::optional<Captured> capture(const Words& command, const Environment& environment,
                                std::chrono::seconds limit);

/// Quotes a command so that a shell splits it back into the same words.
std::string shell_quoted(const Words& command);

/// Finds a file of this installation, such as "libexec/yoke/yoke-stage". The search starts at the
/// program or library that holds the calling code. Throws std::runtime_error if there is no such
/// file.
std::filesystem::path installed_file(const std::string& relative);

}  // namespace yoke
