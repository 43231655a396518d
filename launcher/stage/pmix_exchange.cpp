#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdint>
#include <stdexcept>
#include <system_error>

#include "launcher/stage/exchange.hpp"
#include "slurm/pmix_client.hpp"
#include "topology/text.hpp"

namespace yoke::launcher {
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
void send(const Descriptor& pipe, const Words& message) {
  std::string bytes;
  const auto add = [&](std::uint64_t number) { bytes.append(reinterpret_cast<const char*>(&number), sizeof number); };
  add(message.size());
  for (const auto& part : message) {
    add(part.size());
    bytes += part;
  }
  write_all(pipe.get(), bytes);
}

/// Empty once the other end has closed.
Words receive(const Descriptor& pipe) {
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

/// Answers each request {"gather", data} with {"", data...}, or with {error}. A request {status} aborts the step.
void relay(const slurm::Task& task, const Descriptor& requests, const Descriptor& answers) {
  try {
    slurm::PmixClient client;
    if (client.size() != task.size) {
      throw std::runtime_error(fmt::format("PMIx knows {} tasks, and Slurm {}", client.size(), task.size));
    }

    for (auto request = receive(requests); !request.empty(); request = receive(requests)) {
      if (request.size() == 1) return slurm::PmixClient::abort(to_count(request[0]).value_or(1));
      auto all = client.exchange(client.unused_key("yoke.stage"), request[1], exchange_limit);
      all.insert(all.begin(), "");
      send(answers, all);
    }
  } catch (const std::exception& error) {
    send(answers, {error.what()});
    receive(requests);  // so that the parent does not write to a closed pipe
  }
}

class PmixExchange : public Exchange {
 public:
  explicit PmixExchange(const slurm::Task& task) : node_(task.node), child_(fork()) {
    if (child_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start the PMIx relay");
    if (child_ == 0) {
      // Slurm signals every process of a task.
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      requests_.writer.reset();
      relay(task, requests_.reader, answers_.writer);
      _exit(0);
    }
    requests_.reader.reset();
    answers_.writer.reset();
  }

  ~PmixExchange() override { disconnect(); }

  /// The server drops a task from any fence that is open when it disconnects. So no program may start one until all of
  /// this node's relays have gone.
  void hand_over() override {
    disconnect();
    const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    for (const pid_t relay : relays_here_) {
      while (kill(relay, 0) == 0 && std::chrono::steady_clock::now() < end) usleep(500);
    }
  }

  Words all_gather(const std::string& mine) override {
    send(requests_.writer, {"gather", fmt::format("{} {}\n", node_, child_) + mine});
    auto answer = receive(answers_.reader);
    if (answer.empty() || !answer[0].empty()) {
      throw std::runtime_error(answer.empty() ? "the PMIx relay died" : answer[0]);
    }
    answer.erase(answer.begin());
    relays_here_.clear();
    for (auto& part : answer) {
      const auto sender = words(part.substr(0, part.find('\n')));
      if (to_count(sender.at(0)) == node_) relays_here_.push_back(std::stoi(sender.at(1)));
      part.erase(0, part.find('\n') + 1);
    }
    return answer;
  }

  void abort(int status) override { send(requests_.writer, {std::to_string(status)}); }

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

std::unique_ptr<Exchange> pmix_exchange(const slurm::Task& task) { return std::make_unique<PmixExchange>(task); }

}  // namespace yoke::launcher
