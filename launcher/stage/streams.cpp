#include "launcher/stage/streams.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "launcher/last_line.hpp"

namespace yoke::launcher {
namespace {

constexpr std::size_t longest_line = 1 << 20;
/// One rank may read standard input this many bytes ahead of another.
constexpr std::size_t largest_backlog = 256 << 20;
using Chunk = std::array<char, 65536>;

}  // namespace

void Streams::add(Descriptor input, Descriptor output, Descriptor errors,
                  const std::string& label) {
  for (const auto* pipe : {&input, &output, &errors}) fcntl(pipe->get(), F_SETFL, O_NONBLOCK);
  inputs_.push_back({std::move(input)});
  outputs_.push_back({std::move(output), STDOUT_FILENO, label, {}});
  outputs_.push_back({std::move(errors), STDERR_FILENO, label, {}});
}

bool Streams::write_out(const Output& output, std::string_view text) {
  if (write_all(output.target, text)) return true;
  if (output.target == STDOUT_FILENO && errno != EPIPE) output_error_ = errno;
  return false;
}

/// Forwards a rank's complete lines. Returns whether there may be more to read at once.
bool Streams::forward_output(Output& output) {
  Chunk chunk;
  const auto got = read(output.pipe.get(), chunk.data(), chunk.size());
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (got > 0) output.partial.append(chunk.data(), got);
  const bool all = got <= 0 || output.partial.size() > longest_line;
  // A carriage return also ends an unlabelled line, so that progress bars work.
  const char* line_ends = output.label.empty() ? "\r\n" : "\n";
  const auto ready = all ? output.partial.size() : output.partial.find_last_of(line_ends) + 1;
  std::string text;
  for (std::size_t start = 0, end = 0; start < ready; start = end) {
    end = std::min(ready - 1, output.partial.find('\n', start)) + 1;
    text.append(output.label).append(output.partial, start, end - start);
  }
  if (!output.label.empty() && !text.empty() && !text.ends_with('\n')) text += '\n';
  output.partial.erase(0, ready);
  if (output.target == STDERR_FILENO) last_lines_ += take_last_line(text);
  // If the reader has gone, closing the pipe gives the rank the SIGPIPE that it would get alone.
  if (!write_out(output, text) || got <= 0) output.pipe.reset();
  return static_cast<bool>(output.pipe);
}

bool Streams::wants_input() const {
  // Reading the terminal from the background would stop the job.
  if (input_ended_ || backlog_.size() > largest_backlog ||
      (isatty(0) != 0 && tcgetpgrp(0) != getpgrp())) {
    return false;
  }
  return std::any_of(inputs_.begin(), inputs_.end(),
                     [&](auto& input) { return input.pipe && input.sent == backlog_.size(); });
}

void Streams::read_input() {
  Chunk chunk;
  const auto got = read(STDIN_FILENO, chunk.data(), chunk.size());
  if (got > 0) backlog_.append(chunk.data(), got);
  input_ended_ = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
}

void Streams::send_input() {
  std::size_t sent_to_all = backlog_.size();
  for (auto& input : inputs_) {
    if (input.pipe && input.sent < backlog_.size()) {
      const auto put =
          write(input.pipe.get(), backlog_.data() + input.sent, backlog_.size() - input.sent);
      if (put > 0) input.sent += put;
      if (put < 0 && errno == EPIPE) input.pipe.reset();
    }
    if (input_ended_ && input.sent == backlog_.size()) input.pipe.reset();
    if (input.pipe) sent_to_all = std::min(sent_to_all, input.sent);
  }
  backlog_.erase(0, sent_to_all);
  for (auto& input : inputs_) input.sent -= std::min(input.sent, sent_to_all);
}

bool Streams::pump(int wake, int milliseconds) {
  std::vector<pollfd> fds{{wake, POLLIN, 0}, {wants_input() ? STDIN_FILENO : -1, POLLIN, 0}};
  for (const auto& output : outputs_) fds.push_back({output.pipe.get(), POLLIN, 0});
  for (const auto& input : inputs_) {
    if (input.sent < backlog_.size()) fds.push_back({input.pipe.get(), POLLOUT, 0});
  }
  if (poll(fds.data(), fds.size(), milliseconds) <= 0) return false;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (fds[2 + i].revents != 0) forward_output(outputs_[i]);
  }
  if (fds[1].revents != 0) read_input();
  send_input();
  return fds[0].revents != 0;
}

bool Streams::finish() {
  for (auto& output : outputs_) {
    // The loop is bounded, because a rank's child process may still be writing.
    for (int chunks = 0; chunks < 64 && output.pipe && forward_output(output); ++chunks) continue;
    if (!output.partial.empty()) write_out(output, output.label + output.partial);
  }
  write_all(STDERR_FILENO, last_lines_);
  return !last_lines_.empty();
}

}  // namespace yoke::launcher
