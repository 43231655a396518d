// UcxLinks turns the transport into blocking point-to-point transfers, on which the algorithms of
// collectives.cpp run. start_sum() only queues a buffer, and a worker thread all-reduces the queue
// during the backward pass. Every blocking collective first takes the links and drains the queue
// itself, so all ranks run their collectives in the same order.
//
// Caveats: after a failed transfer the transport is abandoned, and every later collective throws
// the same error. The worker thread keeps its error for the next blocking call to throw.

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
  UcxLinks(std::unique_ptr<UcxTransport> transport, int own_rank, int ranks,
           ProgressCounters& counters, std::stop_token give_up)
      : Links(own_rank, ranks),
        transport_(std::move(transport)),
        counters_(counters),
        give_up_(std::move(give_up)) {}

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
      if (receiving_.status != UCS_OK) throw_link_failed(from, receiving_.status);
      sent += out.size();
    } catch (const CommunicationError& error) {
      failure_ = error.what();
      transport_->abandon();
      throw;
    }
  }

  /// Throws the error of an earlier transfer, if one has failed.
  void rethrow_failure() const {
    if (!failure_.empty()) throw CommunicationError(failure_);
  }

  bool spin = false;
  std::atomic<std::uint64_t> sent = 0;

 private:
  [[noreturn]] static void throw_link_failed(int peer, ucs_status_t status) {
    throw CommunicationError(
        fmt::format("the link to rank {} failed: {}", peer, ucs_status_string(status)));
  }

  void wait(int to, int from) {
    CollectiveWait wait(counters_);
    auto busy_at = Clock::now();
    while (!sending_.done || (!receiving_.done && sending_.status == UCS_OK)) {
      if (transport_->progress()) {
        busy_at = Clock::now();
      } else if (!spin || Clock::now() > busy_at + 2ms) {
        transport_->sleep(100ms);
        if (wait.expired() || give_up_.stop_requested()) {
          throw CommunicationError(fmt::format("no answer from rank {} in {} s",
                                               receiving_.done ? to : from,
                                               counters_.timeout.count()));
        }
      }
    }
    if (sending_.status != UCS_OK) throw_link_failed(to, sending_.status);
  }

  std::unique_ptr<UcxTransport> transport_;
  ProgressCounters& counters_;
  std::stop_token give_up_;
  UcxTransport::Transfer sending_, receiving_;
  std::string failure_;
};

class UcxCommunicator : public Group {
 public:
  UcxCommunicator(std::unique_ptr<UcxTransport> transport, int rank, int size, bool may_spin,
                  ProgressCounters& counters, std::stop_token give_up)
      : links_(std::move(transport), rank, size, counters, std::move(give_up)),
        may_spin_(may_spin) {}

  void all_reduce(Buffer buffer, Reduction reduction, Stream /*stream*/) override {
    const auto links_lock = lock_and_drain(may_spin_);
    comm::all_reduce(links_, buffer, reduction);
  }

  void broadcast(void* data, std::size_t bytes, int root, Stream /*stream*/) override {
    if (root < 0 || root >= links_.size) {
      throw std::invalid_argument(fmt::format("there is no rank {} to broadcast from", root));
    }
    const auto links_lock = lock_and_drain(may_spin_);
    comm::broadcast(links_, bytes_at(data, bytes), root);
  }

  void all_gather(const void* mine, void* all, std::size_t bytes, Stream /*stream*/) override {
    const auto links_lock = lock_and_drain(may_spin_);
    comm::all_gather(links_, mine, bytes_at(all, bytes * links_.size));
  }

  void barrier() override {
    std::uint8_t unused = 0;
    all_reduce({&unused, 1, DataType::uint8}, Reduction::max, nullptr);
  }

  void start_sum(Buffer buffer, Stream /*stream*/) override {
    if (links_.size == 1) return;
    {
      const std::lock_guard lock(queue_mutex_);
      queue_.push_back(buffer);
    }
    queued_.notify_one();
    if (!worker_.joinable()) {
      worker_ = std::jthread([this](const std::stop_token& stop) { run_worker(stop); });
    }
  }

  void exchange(Message out, Message in, Stream /*stream*/) override {
    const auto links_lock = lock_and_drain(may_spin_);
    links_.exchange(out, in);
  }

  [[nodiscard]] int rank() const override { return links_.rank; }
  [[nodiscard]] int size() const override { return links_.size; }
  [[nodiscard]] std::string_view backend() const override { return "ucx"; }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return links_.sent; }

 private:
  /// Locks the links, and runs the all-reduces that are queued. The caller keeps the lock.
  std::unique_lock<std::mutex> lock_and_drain(bool spin) {
    std::unique_lock links_lock(links_mutex_);
    links_.rethrow_failure();
    links_.spin = spin;
    for (std::unique_lock lock(queue_mutex_); !queue_.empty(); lock.lock()) {
      const Buffer buffer = queue_.front();
      queue_.pop_front();
      lock.unlock();
      comm::all_reduce(links_, buffer, Reduction::sum);
    }
    return links_lock;
  }

  void run_worker(const std::stop_token& stop) {
    try {
      for (std::unique_lock lock(queue_mutex_);
           queued_.wait(lock, stop, [&] { return !queue_.empty(); }); lock.lock()) {
        lock.unlock();
        lock_and_drain(false);  // this thread must not spin: the backward pass uses its core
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

std::unique_ptr<Group> ucx_communicator(std::unique_ptr<UcxTransport> transport, int rank, int size,
                                        bool may_spin, ProgressCounters& counters,
                                        std::stop_token give_up) {
  return std::make_unique<UcxCommunicator>(std::move(transport), rank, size, may_spin, counters,
                                           std::move(give_up));
}

}  // namespace yoke::comm
