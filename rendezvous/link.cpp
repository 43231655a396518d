#include "rendezvous/link.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/json.hpp"
#include "base/text.hpp"

namespace yoke::rendezvous {

pollfd Link::awaited() const {
  return {socket_.get(), static_cast<short>(outgoing_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
}

void Link::send_line(const std::string& line) {
  if (!socket_) return;
  outgoing_.append(line).append("\n");
  flush();
  if (outgoing_.size() > largest_backlog) close();
}

void Link::send(const Json& message) { send_line(dumped(message)); }

/// A write that fails does not close the link, as the peer's last lines may still be unread.
void Link::flush() {
  if (outgoing_.empty()) return;
  const auto sent =
      ::send(socket_.get(), outgoing_.data(), outgoing_.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  if (sent > 0) outgoing_.erase(0, sent);
}

void Link::take_in(std::size_t most_bytes) {
  if (socket_) flush();
  while (socket_) {
    std::array<char, 4096> chunk{};
    const auto got = recv(socket_.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (got > 0) incoming_.append(chunk.data(), got);
    if (got <= 0 || incoming_.size() > most_bytes) close();
  }
}

Words Link::receive(std::size_t most_bytes) {
  take_in(most_bytes);
  const auto end = incoming_.rfind('\n');
  if (end == std::string::npos) return {};
  auto lines = split(std::string_view(incoming_).substr(0, end), '\n');
  incoming_.erase(0, end + 1);
  return lines;
}

std::optional<std::string> Link::await_line(Clock::time_point deadline, std::size_t most_bytes) {
  for (;;) {
    take_in(largest_backlog);
    const auto end = incoming_.find('\n');
    if (std::min(end, incoming_.size()) > most_bytes) return std::nullopt;
    if (end != std::string::npos) {
      auto line = incoming_.substr(0, end);
      incoming_.erase(0, end + 1);
      return line;
    }
    if (!socket_ || Clock::now() >= deadline) return std::nullopt;
    wait_for({awaited()}, deadline);
  }
}

void Link::await_flush(Clock::time_point deadline) {
  while (socket_ && !outgoing_.empty() && Clock::now() < deadline) {
    wait_for({awaited()}, deadline);
    take_in(largest_backlog);
  }
  outgoing_.shrink_to_fit();
}

void wait_for(std::vector<pollfd> descriptors, Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  poll(descriptors.data(), descriptors.size(), static_cast<int>(std::max<long>(0, left.count())));
}

}  // namespace yoke::rendezvous
