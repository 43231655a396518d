// The worker's side. It sends each request to all servers at once, and waits for all replies.

#include "runtime/comm/parameter_server.hpp"

#include <fmt/format.h>

#include "runtime/comm/shard_server.hpp"

namespace yoke::comm {
namespace {

std::vector<UcxTransport::Peer> peers_of(World& world, const UcxTransport& transport) {
  const auto& members = world.members();
  std::vector<UcxTransport::Peer> peers;
  for (auto& address : world.gather(transport.address())) {
    const bool is_near = members[peers.size()].machine == members[world.rank()].machine;
    peers.push_back({std::move(address), is_near});
  }
  return peers;
}

class UcxParameterServer final : public ParameterServer {
 public:
  UcxParameterServer(World& world, ProgressCounters& counters, Setup setup)
      : rank_(world.rank()), counters_(counters), setup_(setup), shards_(world.size()) {
    std::unique_ptr<UcxTransport> serving;
    world.together([&] {
      transport_ = std::make_unique<UcxTransport>(UcxTransport::Kind::fast);
      serving = std::make_unique<UcxTransport>(UcxTransport::Kind::fast);
    });
    transport_->set_peers(peers_of(world, *serving));
    serving->set_peers(peers_of(world, *transport_));
    server_.emplace(std::move(serving), rank_, world.size(), shard_of(setup.weights, rank_),
                    setup.max_lead);
  }

  // After a failure, transfers may be pending.
  ~UcxParameterServer() override { transport_->abandon(); }

  Range begin_round(std::int64_t batches, std::int64_t wanted) override {
    return ask({Kind::begin, ++round_, batches, wanted}).batches;
  }
  Answer push(bool hurry) override { return ask({Kind::push, round_, 0, 1, hurry ? 1 : 0}); }
  void end_round() override { ask({Kind::end}); }
  void read() override { ask({Kind::read}); }

 private:
  using Kind = ShardRequest::Kind;

  struct Shard {
    Answer answer;
    ShardTransfer sending, receiving;
  };

  [[nodiscard]] std::span<float> shard_of(std::span<float> whole, int server) const {
    const auto floats = whole.size() / shards_.size();
    return whole.subspan(server * floats, floats);
  }

  Answer ask(const ShardRequest& request) {
    request_ = request;
    const auto bytes = setup_.weights.size_bytes() / shards_.size();
    // Each rank starts with the next one, so that the workers do not queue at one server.
    for (std::size_t turn = 1; turn <= shards_.size(); ++turn) {
      const auto server = static_cast<int>((rank_ + turn) % shards_.size());
      auto& [answer, sending, receiving] = shards_[server];
      transport_->receive(server, &answer, sizeof answer, receiving.header);
      transport_->receive(server, shard_of(setup_.weights, server).data(), bytes, receiving.floats);
      transport_->send(server, rank_, &request_, sizeof request_, sending.header);
      transport_->send(server, rank_, shard_of(setup_.update, server).data(),
                       request.kind == Kind::push ? bytes : 0, sending.floats);
    }
    CollectiveWait wait(counters_);
    for (int server = 0; server < std::ssize(shards_); ++server) {
      wait_for(shards_[server].sending, server, wait);
      wait_for(shards_[server].receiving, server, wait);
    }
    return shards_.front().answer;
  }

  /// It never spins, because this rank's server needs the core.
  void wait_for(const ShardTransfer& transfer, int server, CollectiveWait& wait) {
    while (!transfer.done()) {
      if (transport_->progress()) continue;
      transport_->sleep(std::chrono::milliseconds(100));
      server_->rethrow_failure();
      if (!wait.expired()) continue;
      throw CommunicationError(fmt::format("no answer from the parameter server of rank {} in {} s",
                                           server, counters_.timeout.count()));
    }
    if (transfer.status() == UCS_OK) return;
    throw CommunicationError(fmt::format("the link to the parameter server of rank {} failed: {}",
                                         server, ucs_status_string(transfer.status())));
  }

  const int rank_;
  ProgressCounters& counters_;
  const Setup setup_;
  std::vector<Shard> shards_;
  ShardRequest request_;
  std::int64_t round_ = 0;
  std::unique_ptr<UcxTransport> transport_;
  std::optional<ShardServer> server_;
};

}  // namespace

std::unique_ptr<ParameterServer> open_parameter_server(World& world, ProgressCounters& counters,
                                                       ParameterServer::Setup setup) {
  return std::make_unique<UcxParameterServer>(world, counters, setup);
}

}  // namespace yoke::comm
