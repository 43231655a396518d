#pragma once

// A gate connects the processes of one job step over TCP, with no port from the user and no other
// way to exchange one. Only a process that knows the job step's secret gets through.

#include <list>
#include <map>
#include <string>

#include "rendezvous/gate_address.hpp"
#include "rendezvous/link.hpp"

namespace yoke::rendezvous {

/// Tries each of the gate's ports once. Returns a closed link if the gate is not open.
Link call(const GateAddress& address, int caller);

/// Listens until all the expected callers have come.
class Gate {
 public:
  /// Throws std::system_error if it cannot listen.
  Gate(GateAddress address, std::size_t expected);

  void add_awaited(std::vector<pollfd>& descriptors) const;

  /// Advances the greetings, and adds each caller that has proved itself to `links`, under its
  /// number. Call it after each poll.
  void admit(std::map<int, Link>& links);

 private:
  struct Caller {
    Link link;
    std::string nonce;
    Clock::time_point deadline;
  };

  void hear(Caller& caller, std::map<int, Link>& links) const;

  GateAddress address_;
  std::size_t expected_;
  Descriptor listener_;
  int port_ = 0;
  std::list<Caller> callers_;
};

}  // namespace yoke::rendezvous
