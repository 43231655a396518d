#include "launcher/stage/followers.hpp"

#include <csignal>

namespace yoke::launcher {
namespace {

class Leader : public Exchange {
 public:
  Leader(std::unique_ptr<Exchange> exchange, std::vector<pid_t> followers)
      : exchange_(std::move(exchange)), followers_(std::move(followers)) {}

  Words all_gather(const std::string& mine) override {
    for (const pid_t follower : followers_) kill(follower, SIGRTMIN);
    return exchange_->all_gather(mine);
  }

  void abort(int status) override { exchange_->abort(status); }

 private:
  std::unique_ptr<Exchange> exchange_;
  std::vector<pid_t> followers_;
};

}  // namespace

std::unique_ptr<Exchange> lead_or_follow(std::unique_ptr<Exchange> exchange, int task,
                                         const std::vector<int>& neighbours) {
  const bool leads = task == neighbours.front();
  // Signals to the step are for its ranks.
  sigset_t signals;
  sigfillset(&signals);
  if (!leads) pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const auto all = exchange->all_gather(std::to_string(getpid()));
  std::vector<pid_t> pids;
  for (const int neighbour : neighbours) pids.push_back(std::stoi(all[neighbour]));
  if (leads) return std::make_unique<Leader>(std::move(exchange), std::vector(pids.begin() + 1, pids.end()));

  sigemptyset(&signals);
  sigaddset(&signals, SIGRTMIN);
  constexpr timespec pause{0, 100'000'000};
  while (kill(pids.front(), 0) == 0) {
    if (sigtimedwait(&signals, nullptr, &pause) == SIGRTMIN) exchange->all_gather({});
  }
  return nullptr;
}

}  // namespace yoke::launcher
