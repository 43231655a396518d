// plain_rank MODE: a program on join_world() that tells yoke nothing of its progress. Its time-out
// is one second.
//
//   sleep   rank 1 takes longer than that to come to a barrier
//   nccl    asks for a communicator. The time-out is then 5 s, in which UCX must connect too
//   stop    stops with status 75, without unwinding. The time-out is then ten minutes
//   wait    each rank prints its process id, and then waits for ever
//   leave   the same, but rank 1 returns 3

#include <unistd.h>

#include <iostream>
#include <thread>

#include "yoke/world.hpp"

// NOLINTNEXTLINE(bugprone-exception-escape): join_world() reports it
int main(int argc, char** argv) {
  using namespace std::chrono_literals;
  const std::string mode = argc > 1 ? argv[1] : "";
  auto timeout = 1s;
  if (mode == "stop") timeout = 600s;
  if (mode == "nccl") timeout = 5s;
  const auto world = yoke::join_world({.timeout = timeout});
  if (mode == "stop") world->stop(75);
  if (mode == "nccl") return world->open_nccl() != nullptr ? 0 : 1;
  if (mode == "sleep") {
    std::this_thread::sleep_for(world->rank() == 1 ? 5s : 0s);
    world->host().barrier();
    return 0;
  }
  std::cout << "rank " + std::to_string(world->rank()) + " is process " + std::to_string(getpid()) +
                   '\n'
            << std::flush;
  if (mode == "leave" && world->rank() == 1) return 3;
  std::this_thread::sleep_for(1h);
}
