#pragma once

#include "rendezvous/link.hpp"

namespace yoke::watch {

using rendezvous::Clock;
using rendezvous::Json;
using rendezvous::Link;
using rendezvous::wait_for;
using Seconds = std::chrono::duration<double>;

/// Every part of the watch sends its heartbeat this often.
inline constexpr std::chrono::milliseconds beat_period(500);

}  // namespace yoke::watch
