#include "runtime/comm/ucx_communicator.hpp"

#include <fmt/format.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "runtime/comm/collectives.hpp"

namespace yoke::comm {
namespace {

using namespace std::chrono_literals;

class UcxLinks : public Links {
 public:
  UcxLinks(std::unique_ptr<UcxTransport> transport, int own_rank, int ranks, health::Pulse& pulse)
      : Links(own_rank, ranks), transport_(std::move(transport)), pulse_(pulse) {}

  void transfer(int to, Bytes out, int from, Bytes in) override {
    try {
      sending_ = receiving_ = {true, UCS_OK, 0};
      if (from != nobody) transport_->receive(from, in.data(), in.size(), receiving_);
      if (to != nobody) transport_->send(to, rank, out.data(), out.size(), sending_);
      wait(to, from);
      if (receiving_.status == UCS_ERR_MESSAGE_TRUNCATED ||
          (receiving_.status == UCS_OK && receiving_.received != in.size())) {
        throw CommunicationError(
            fmt::format("rank {} is in another collective, or has a buffer of another size", from));
      }
      if (receiving_.status != UCS_OK) lost(from, receiving_.status);
      sent += out.size();
    } catch (const CommunicationError& error) {
      failure_ = error.what();
      transport_->abandon();
      throw;
    }
  }

  /// Throws again what a transfer has thrown.
  void check() const {
    if (!failure_.empty()) throw CommunicationError(failure_);
  }

  bool spin = false;
  std::atomic<std::uint64_t> sent = 0;

 private:
  [[noreturn]] static void lost(int peer, ucs_status_t status) {
    throw CommunicationError(fmt::format("the link to rank {} failed: {}", peer, ucs_status_string(status)));
  }

  void wait(int to, int from) {
    health::Wait wait(pulse_);
    auto busy_at = health::Clock::now();
    while (!sending_.done || (!receiving_.done && sending_.status == UCS_OK)) {
      if (transport_->progress()) {
        busy_at = health::Clock::now();
      } else if (!spin || health::Clock::now() > busy_at + 2ms) {
        transport_->sleep(100ms);
        if (wait.expired()) {
          throw CommunicationError(
              fmt::format("no answer from rank {} in {} s", receiving_.done ? to : from, pulse_.timeout.count()));
        }
      }
    }
    if (sending_.status != UCS_OK) lost(to, sending_.status);
  }

  std::unique_ptr<UcxTransport> transport_;
  health::Pulse& pulse_;
  UcxTransport::Transfer sending_, receiving_;
  std::string failure_;
};

/// Sums that were started wait in a queue. A thread of their own works it off, and so does the next blocking call.
class UcxCommunicator : public Communicator {
 public:
  UcxCommunicator(std::unique_ptr<UcxTransport> transport, int rank, int size, bool may_spin, health::Pulse& pulse)
      : links_(std::move(transport), rank, size, pulse), may_spin_(may_spin) {}

  void all_reduce(Buffer buffer, Reduction reduction, Stream /*stream*/) override {
    const auto turn = catch_up(may_spin_);
    comm::all_reduce(links_, buffer, reduction);
  }

  void broadcast(void* data, std::size_t bytes, int root, Stream /*stream*/) override {
    if (root < 0 || root >= links_.size) {
      throw std::invalid_argument(fmt::format("there is no rank {} to broadcast from", root));
    }
    const auto turn = catch_up(may_spin_);
    comm::broadcast(links_, {static_cast<std::byte*>(data), bytes}, root);
  }

  void all_gather(const void* mine, void* all, std::size_t bytes, Stream /*stream*/) override {
    const auto turn = catch_up(may_spin_);
    comm::all_gather(links_, mine, {static_cast<std::byte*>(all), bytes * links_.size});
  }

  void barrier() override {
    std::uint8_t nothing = 0;
    all_reduce({&nothing, 1, DataType::uint8}, Reduction::max, nullptr);
  }

  void start_sum(Buffer buffer, Stream /*stream*/) override {
    if (links_.size == 1) return;
    {
      const std::lock_guard lock(queue_mutex_);
      queue_.push_back(buffer);
    }
    queued_.notify_one();
    if (!worker_.joinable()) worker_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
  }

  [[nodiscard]] std::string_view backend() const override { return "ucx"; }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return links_.sent; }

 private:
  /// Takes the links, and finishes what is queued.
  std::unique_lock<std::mutex> catch_up(bool spin) {
    std::unique_lock turn(links_mutex_);
    links_.check();
    links_.spin = spin;
    for (std::unique_lock lock(queue_mutex_); !queue_.empty(); lock.lock()) {
      const Buffer buffer = queue_.front();
      queue_.pop_front();
      lock.unlock();
      comm::all_reduce(links_, buffer, Reduction::sum);
    }
    return turn;
  }

  void work(const std::stop_token& stop) {
    try {
      for (std::unique_lock lock(queue_mutex_); queued_.wait(lock, stop, [&] { return !queue_.empty(); });
           lock.lock()) {
        lock.unlock();
        catch_up(false);  // this thread shares its core with the backward pass
      }
    } catch (const CommunicationError&) {
      return;  // the next blocking call throws it
    }
  }

  UcxLinks links_;
  bool may_spin_;
  std::mutex links_mutex_, queue_mutex_;
  std::deque<Buffer> queue_;
  std::condition_variable_any queued_;
  std::jthread worker_;
};

}  // namespace

std::unique_ptr<Communicator> ucx_communicator(std::unique_ptr<UcxTransport> transport, int rank, int size,
                                               bool may_spin, health::Pulse& pulse) {
  return std::make_unique<UcxCommunicator>(std::move(transport), rank, size, may_spin, pulse);
}

}  // namespace yoke::comm
