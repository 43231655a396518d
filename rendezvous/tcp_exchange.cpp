// One member, the hub, opens a gate and takes in a line from each of the others. It answers each
// with one line that holds all the contributions. Every line is hexadecimal, with a word for each
// contribution.
//
// If a member does not come, the hub knows which, and is the one to say so. The others wait a
// little longer than the hub, for the job step to be ended.

#include <boost/algorithm/hex.hpp>
#include <fmt/format.h>
#include <sys/resource.h>

#include <thread>

#include "base/text.hpp"
#include "rendezvous/exchange.hpp"
#include "rendezvous/gate.hpp"

namespace yoke::rendezvous {
namespace {

using namespace std::chrono_literals;

/// The mark keeps an empty contribution from vanishing.
std::string to_word(const std::string& bytes) { return '.' + boost::algorithm::hex(bytes); }
std::string from_word(const std::string& word) { return boost::algorithm::unhex(word.substr(1)); }

/// Raises the soft limit of open files while it lives. A hub needs one for each member.
class MoreOpenFiles {
 public:
  MoreOpenFiles() {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit most{before_.rlim_max, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &most);
  }
  ~MoreOpenFiles() { setrlimit(RLIMIT_NOFILE, &before_); }
  MoreOpenFiles(const MoreOpenFiles&) = delete;
  MoreOpenFiles& operator=(const MoreOpenFiles&) = delete;

 private:
  rlimit before_{};
};

class Hub : public Exchange {
 public:
  explicit Hub(const TcpMember& self) : self_(self), gate_(self.gate, self.size - 1) {}

  Words all_gather(const std::string& mine) override {
    const auto deadline = Clock::now() + self_.limit;
    admit_all(deadline);
    Words all(self_.size);
    all[self_.number] = to_word(mine);
    for (auto& [number, link] : links_) all.at(number) = link.await_line(deadline).value_or("");
    require_all([&](int number) { return !all[number].empty(); });
    // One answer at a time is in memory, since each is as large as the job.
    const auto answer = join(all, " ");
    for (auto& [number, link] : links_) {
      link.send_line(answer);
      link.await_flush(Clock::now() + self_.limit);
    }
    std::ranges::transform(all, all.begin(), from_word);
    return all;
  }

 private:
  void admit_all(Clock::time_point deadline) {
    while (std::ssize(links_) + 1 < self_.size && Clock::now() < deadline) {
      std::vector<pollfd> descriptors;
      gate_.add_awaited(descriptors);
      wait_for(descriptors, std::min(deadline, Clock::now() + 1s));
      gate_.admit(links_);
    }
    require_all([&](int number) { return number == self_.number || links_.contains(number); });
  }

  template <class Test>
  void require_all(Test has_come) const {
    std::vector<int> absent;
    for (int number = 0; number < self_.size; ++number) {
      if (!has_come(number)) absent.push_back(number);
    }
    if (absent.empty()) return;
    throw Absent(fmt::format("not every rank had reached {} over TCP in {} s", self_.gate.host,
                             self_.limit.count()),
                 absent, true);
  }

  const TcpMember self_;
  const MoreOpenFiles more_open_files_;
  Gate gate_;
  std::map<int, Link> links_;
};

class Spoke : public Exchange {
 public:
  explicit Spoke(TcpMember self) : self_(std::move(self)) {}

  Words all_gather(const std::string& mine) override {
    if (!link_) dial();
    link_.send_line(to_word(mine));
    auto all = words(link_.await_line(Clock::now() + self_.limit + 2s).value_or(""));
    if (std::ssize(all) != self_.size) {
      throw std::runtime_error(
          fmt::format("the first rank on {} has not gathered the ranks", self_.gate.host));
    }
    std::ranges::transform(all, all.begin(), from_word);
    return all;
  }

 private:
  void dial() {
    const auto deadline = Clock::now() + self_.limit;
    for (auto pause = 2ms; !(link_ = call(self_.gate, self_.number));
         pause = std::min(pause * 3 / 2, 500ms)) {
      if (Clock::now() > deadline) {
        throw std::runtime_error(fmt::format(
            "the first rank on {} could not be reached in {} s. It has not started, or a firewall "
            "blocks TCP ports 9999 to 31999",
            self_.gate.host, self_.limit.count()));
      }
      std::this_thread::sleep_for(pause);
    }
  }

  const TcpMember self_;
  Link link_;
};

}  // namespace

std::unique_ptr<Exchange> tcp_exchange(const TcpMember& self) {
  if (self.is_hub) return std::make_unique<Hub>(self);
  return std::make_unique<Spoke>(self);
}

}  // namespace yoke::rendezvous
