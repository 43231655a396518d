#include "launcher/stage/followers.hpp"

#include <csignal>

namespace yoke::launcher {
namespace {

int join_signal() { return SIGRTMIN; }
int leave_signal() { return SIGRTMIN + 1; }

class Leader : public rendezvous::Exchange {
 public:
  Leader(std::unique_ptr<rendezvous::Exchange> exchange, std::vector<pid_t> followers)
      : exchange_(std::move(exchange)), followers_(std::move(followers)) {}

  Words all_gather(const std::string& mine) override {
    for (const pid_t follower : followers_) kill(follower, join_signal());
    return exchange_->all_gather(mine);
  }

  void hand_over() override {
    for (const pid_t follower : followers_) kill(follower, leave_signal());
    exchange_->hand_over();
  }

  void abort(int status) override { exchange_->abort(status); }

 private:
  std::unique_ptr<rendezvous::Exchange> exchange_;
  std::vector<pid_t> followers_;
};

}  // namespace

std::unique_ptr<rendezvous::Exchange> lead_or_follow(std::unique_ptr<rendezvous::Exchange> exchange,
                                                     int task, const std::vector<int>& neighbours) {
  const bool leads = task == neighbours.front();
  // A follower blocks all signals, because signals to the job step are meant for its ranks.
  sigset_t signals;
  sigfillset(&signals);
  if (!leads) pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const auto all = exchange->all_gather(std::to_string(getpid()));
  std::vector<pid_t> pids;
  for (const int neighbour : neighbours) pids.push_back(std::stoi(all[neighbour]));
  if (leads) {
    return std::make_unique<Leader>(std::move(exchange), std::vector(pids.begin() + 1, pids.end()));
  }

  sigemptyset(&signals);
  sigaddset(&signals, join_signal());
  sigaddset(&signals, leave_signal());
  constexpr timespec pause{0, 100'000'000};
  for (int signal = 0; signal != leave_signal() && kill(pids.front(), 0) == 0;) {
    signal = sigtimedwait(&signals, nullptr, &pause);
    if (signal == join_signal()) exchange->all_gather({});
  }
  exchange->hand_over();
  return nullptr;
}

}  // namespace yoke::launcher
