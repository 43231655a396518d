// A rank whose GPU or UCX fails still comes to the rendezvous, with the error in its RankInfo. So
// all ranks learn of it, one prints it, and none waits for a time-out.

#include "runtime/bootstrap/start_up.hpp"

#include <algorithm>

#include "runtime/health/stop_signals.hpp"

namespace yoke::bootstrap {
namespace {

using comm::UcxTransport;

/// Returns null, with the reason in `error`, if UCX cannot start.
std::unique_ptr<UcxTransport> open_ucx(UcxTransport::Kind kind, std::string& address,
                                       std::string& error) {
  try {
    auto transport = std::make_unique<UcxTransport>(kind);
    address = transport->address();
    return transport;
  } catch (const CommunicationError& failure) {
    error = failure.what();
    return nullptr;
  }
}

/// Drops the transport unless every rank has one.
void set_peers(std::unique_ptr<UcxTransport>& transport, const Rendezvous& met,
               std::string RankInfo::* address) {
  std::vector<UcxTransport::Peer> peers;
  for (const auto& rank : met.ranks()) {
    peers.push_back({rank.*address, rank.machine == met.ranks()[met.rank()].machine});
    if (peers.back().address.empty()) transport.reset();
  }
  if (transport) transport->set_peers(std::move(peers));
}

struct StartUpFailure {
  int rank = 0;
  std::string message;
  int status = 1;
};

/// Returns the first error that the job cannot do without. All ranks find the same one.
std::optional<StartUpFailure> find_failure(const std::vector<RankInfo>& ranks) {
  const auto size = static_cast<int>(ranks.size());
  const auto named = [&](int rank, const std::string& error) {
    return name_of(rank, ranks[rank].member) + ": " + error;
  };
  const bool everywhere = std::ranges::count(ranks, "", &RankInfo::error) == 0;
  for (int rank = 0; rank < size; ++rank) {
    const auto& error = ranks[rank].error;
    if (error.empty()) continue;
    return StartUpFailure{rank, everywhere ? error : named(rank, error), ranks[rank].status};
  }
  // NCCL can carry the host's messages too.
  if (size == 1 || nccl_can_serve(ranks)) return std::nullopt;
  for (int rank = 0; rank < size; ++rank) {
    if (!ranks[rank].data_address.empty()) continue;
    return StartUpFailure{rank, named(rank, ranks[rank].ucx_error)};
  }
  return std::nullopt;
}

}  // namespace

StartedRank start_rank(const WorldOptions& options, const Environment& environment,
                       const char* for_cpus) {
  StartedRank started;
  auto self = describe_self(environment);
  try {
    started.gpu = open_gpu(options.device, environment, for_cpus, self);
  } catch (const std::exception& error) {
    self.error = error.what();
    self.status = status_for(error);
  }
  if (value_of(environment, "WORLD_SIZE") != "1") {
    started.heartbeats =
        open_ucx(UcxTransport::Kind::watchful, self.heartbeat_address, self.ucx_error);
    started.data = open_ucx(UcxTransport::Kind::fast, self.data_address, self.ucx_error);
  }

  Rendezvous met(self, environment, options.timeout);
  health::catch_stop_signals();
  if (const auto failure = find_failure(met.ranks())) {
    if (failure->rank == met.rank()) say(failure->message);
    // The first rank to exit ends the job step, so none may until the message is out.
    met.barrier();
    throw Stopped{failure->status, failure->message};
  }
  set_peers(started.data, met, &RankInfo::data_address);
  set_peers(started.heartbeats, met, &RankInfo::heartbeat_address);
  started.rank = met.rank();
  started.ranks = met.ranks();
  return started;
}

}  // namespace yoke::bootstrap
