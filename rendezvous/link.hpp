#pragma once

#include <nlohmann/json.hpp>
#include <poll.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/process.hpp"

namespace yoke::rendezvous {

using Json = nlohmann::json;
using Clock = std::chrono::steady_clock;

/// Sends and receives lines on a socket. Only the functions that await something block. The link
/// closes itself if the peer has gone, or lets too much pile up.
class Link {
 public:
  Link() = default;
  explicit Link(Descriptor socket) : socket_(std::move(socket)) {}

  explicit operator bool() const { return static_cast<bool>(socket_); }
  void close() { socket_.reset(); }

  /// Returns what to poll for. Call receive() after the poll.
  [[nodiscard]] pollfd awaited() const;

  void send_line(const std::string& line);
  void send(const Json& message);

  /// Returns the whole lines that have arrived. No more than `most_bytes` may be waiting.
  Words receive(std::size_t most_bytes = largest_backlog);

  /// Returns the next line, or nothing if the link closes or the deadline passes first. A line may
  /// be no longer than `most_bytes`.
  std::optional<std::string> await_line(Clock::time_point deadline,
                                        std::size_t most_bytes = largest_backlog);

  /// Returns once all lines are sent, the link has closed, or the deadline has passed.
  void await_flush(Clock::time_point deadline);

 private:
  static constexpr std::size_t largest_backlog = 256 << 20;

  void flush();
  void take_in(std::size_t most_bytes);

  Descriptor socket_;
  std::string incoming_, outgoing_;
};

/// Waits until one of the descriptors is ready, or until the deadline.
void wait_for(std::vector<pollfd> descriptors, Clock::time_point deadline);

}  // namespace yoke::rendezvous
