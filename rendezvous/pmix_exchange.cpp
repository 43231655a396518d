// The stage reaches Slurm's PMIx server through a child process, the relay. The parent sends each
// all-gather down one pipe, the relay runs it as a PMIx fence, and the result comes back up another
// pipe. Closing the first pipe makes the relay finalize PMIx and exit.

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdint>
#include <stdexcept>
#include <system_error>

#include "base/text.hpp"
#include "rendezvous/exchange.hpp"
#include "rendezvous/pmix_client.hpp"

namespace yoke::rendezvous {
namespace {

bool read_exactly(int fd, void* into, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const auto got = read(fd, static_cast<char*>(into) + done, bytes - done);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    if (got > 0) done += got;
  }
  return true;
}

/// A message is a count, then that many strings, each after its length.
void send_message(const Descriptor& pipe, const Words& message) {
  std::string bytes;
  const auto add = [&](std::uint64_t number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  add(message.size());
  for (const auto& part : message) {
    add(part.size());
    bytes += part;
  }
  write_all(pipe.get(), bytes);
}

/// Returns the next message, or an empty one once the other end has closed.
Words receive_message(const Descriptor& pipe) {
  std::uint64_t number = 0;
  if (!read_exactly(pipe.get(), &number, sizeof number)) return {};
  Words message(number);
  for (auto& part : message) {
    if (!read_exactly(pipe.get(), &number, sizeof number)) return {};
    part.resize(number);
    if (!read_exactly(pipe.get(), part.data(), number)) return {};
  }
  return message;
}

/// Answers each request {"gather", data} with {"", data...}, or with {error}. A request {status}
/// aborts the job step.
void run_relay(int tasks, const Descriptor& requests, const Descriptor& answers) {
  try {
    PmixClient client;
    if (client.size() != tasks) {
      throw std::runtime_error(
          fmt::format("PMIx knows {} tasks, and Slurm {}", client.size(), tasks));
    }

    for (auto request = receive_message(requests); !request.empty();
         request = receive_message(requests)) {
      if (request.size() == 1) return PmixClient::abort(to_count(request[0]).value_or(1));
      auto all = client.exchange(client.unused_key("yoke.stage"), request[1], exchange_limit);
      all.insert(all.begin(), "");
      send_message(answers, all);
    }
  } catch (const std::exception& error) {
    send_message(answers, {error.what()});
    receive_message(requests);  // This keeps the parent from writing to a closed pipe.
  }
}

class PmixExchange : public Exchange {
 public:
  PmixExchange(int node, int tasks) : node_(node), child_(fork()) {
    if (child_ < 0) {
      throw std::system_error(errno, std::generic_category(), "cannot start the PMIx relay");
    }
    if (child_ == 0) {
      // The relay blocks signals, because Slurm signals every process of a task.
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      requests_.writer.reset();
      run_relay(tasks, requests_.reader, answers_.writer);
      _exit(0);
    }
    requests_.reader.reset();
    answers_.writer.reset();
  }

  ~PmixExchange() override { disconnect(); }

  /// Waits for all of this node's relays to exit. When a task disconnects, the server drops it from
  /// any open fence, so no program may start a fence before then.
  void hand_over() override {
    disconnect();
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    for (const pid_t relay : relays_here_) {
      while (kill(relay, 0) == 0 && std::chrono::steady_clock::now() < end) usleep(500);
    }
  }

  Words all_gather(const std::string& mine) override {
    send_message(requests_.writer, {"gather", fmt::format("{} {}\n", node_, child_) + mine});
    auto answer = receive_message(answers_.reader);
    if (answer.empty()) throw std::runtime_error("the PMIx relay died");
    if (!answer[0].empty()) throw std::runtime_error(answer[0]);
    answer.erase(answer.begin());
    relays_here_.clear();
    for (auto& part : answer) {
      const auto sender = words(part.substr(0, part.find('\n')));
      if (to_count(sender.at(0)) == node_) relays_here_.push_back(std::stoi(sender.at(1)));
      part.erase(0, part.find('\n') + 1);
    }
    return answer;
  }

  void abort(int status) override { send_message(requests_.writer, {std::to_string(status)}); }

 private:
  void disconnect() {
    if (!requests_.writer) return;
    requests_.writer.reset();
    waitpid(child_, nullptr, 0);
  }

  Pipe requests_, answers_;
  int node_;
  pid_t child_;
  std::vector<pid_t> relays_here_;
};

}  // namespace

std::unique_ptr<Exchange> pmix_exchange(int node, int tasks) {
  return std::make_unique<PmixExchange>(node, tasks);
}

}  // namespace yoke::rendezvous
