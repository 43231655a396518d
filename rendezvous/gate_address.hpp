#pragma once

#include <string>

namespace yoke::rendezvous {

/// Says where a gate listens, and how a caller proves itself there. See gate.hpp.
struct GateAddress {
  std::string host;
  std::string secret;     ///< It has 32 hexadecimal digits.
  std::string name;       ///< It differs between the gates that share a secret.
  int reserved_port = 0;  ///< The gate leaves this port to the program.
};

}  // namespace yoke::rendezvous
