// The all-reduce works in three stages. If the number of ranks is not a power of two, the first
// ranks pair off, and one of each pair acts for both. The remaining ranks then reduce-scatter the
// buffer by recursive halving and all-gather it in reverse order. Last, each pair shares the
// result. A small buffer is not halved: the ranks exchange all of it in every round.
//
// The order of the additions is part of the contract, since it decides every bit of the result.

#include "runtime/comm/collectives.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/comm/reduce.hpp"

namespace yoke::comm {
namespace {

/// Up to this size, the latency of a round costs more than the bytes that it moves.
constexpr std::size_t small_buffer_bytes = 16 << 10;
/// Incoming data is reduced in chunks that fit in the CPU's cache.
constexpr std::size_t chunk_bytes = 256 << 10;

Bytes chunk_at(Bytes whole, std::size_t offset) {
  const auto rest = whole.subspan(std::min(offset, whole.size()));
  return rest.first(std::min(chunk_bytes, rest.size()));
}

struct PeerReducer {
  Links& links;
  DataType type;
  Reduction reduction;

  /// Sends `out` to a peer, and reduces what the peer sends into `kept`. The two buffers may be the
  /// same.
  void exchange(int peer, Bytes out, Bytes kept) const {
    links.scratch.resize(chunk_bytes);
    for (std::size_t offset = 0; offset < std::max(out.size(), kept.size());
         offset += chunk_bytes) {
      const Bytes sent = chunk_at(out, offset);
      const Bytes mine = chunk_at(kept, offset);
      const int to = sent.empty() ? Links::nobody : peer;
      const int from = mine.empty() ? Links::nobody : peer;
      links.transfer(to, sent, from, {links.scratch.data(), mine.size()});
      reduce({mine.data(), mine.size() / size_of(type), type}, links.scratch.data(), reduction);
    }
  }
};

}  // namespace

// This is Rabenseifner's algorithm, or recursive doubling for small buffers (Thakur, Rabenseifner
// and Gropp, 2005). Both pair ranks at distance 1, 2, 4 and so on. So both add in the same order,
// and the largest halves stay within a node.
void all_reduce(Links& links, Buffer buffer, Reduction reduction) {
  const auto element = size_of(buffer.type);
  const Bytes all(static_cast<std::byte*>(buffer.data), buffer.count * element);
  if (all.empty()) return;
  const PeerReducer reducer{links, buffer.type, reduction};

  // The first ranks pair off, so that a power of two remains.
  const auto remaining = static_cast<int>(std::bit_floor(static_cast<unsigned>(links.size)));
  const int pairs = links.size - remaining;
  const bool paired = links.rank < 2 * pairs;
  if (paired && links.rank % 2 == 1) {
    reducer.exchange(links.rank - 1, all, {});
    return links.transfer(Links::nobody, {}, links.rank - 1, all);
  }
  if (paired) reducer.exchange(links.rank + 1, {}, all);
  const int virtual_rank = paired ? links.rank / 2 : links.rank - pairs;

  struct Round {
    int peer;
    Bytes kept, given;
  };
  std::vector<Round> rounds;
  Bytes kept = all;
  for (int distance = 1; distance < remaining; distance *= 2) {
    const int other = virtual_rank ^ distance;
    const int peer = other < pairs ? 2 * other : other + pairs;
    if (all.size() <= small_buffer_bytes) {
      reducer.exchange(peer, all, all);
      continue;
    }
    const auto half = kept.size() / element / 2 * element;
    Bytes given = kept.subspan(half);
    kept = kept.first(half);
    if (other < virtual_rank) std::swap(kept, given);
    reducer.exchange(peer, given, kept);
    rounds.push_back({peer, kept, given});
  }
  for (auto round = rounds.rbegin(); round != rounds.rend(); ++round) {
    links.transfer(round->peer, round->kept, round->peer, round->given);
  }
  if (paired) links.transfer(links.rank + 1, all, Links::nobody, {});
}

// The data travels down a binomial tree.
void broadcast(Links& links, Bytes data, int root) {
  if (data.empty()) return;
  const int virtual_rank = (links.rank - root + links.size) % links.size;
  for (auto distance = static_cast<int>(std::bit_ceil(static_cast<unsigned>(links.size))) / 2;
       distance > 0; distance /= 2) {
    if (virtual_rank % (2 * distance) == distance) {
      links.transfer(Links::nobody, {}, (virtual_rank - distance + root) % links.size, data);
    }
    if (virtual_rank % (2 * distance) == 0 && virtual_rank + distance < links.size) {
      links.transfer((virtual_rank + distance + root) % links.size, data, Links::nobody, {});
    }
  }
}

// This is Bruck's algorithm: each round doubles a run of blocks that starts with the rank's own.
void all_gather(Links& links, const void* mine, Bytes all) {
  const auto block = all.size() / links.size;
  if (block == 0) return;
  std::memcpy(all.data(), mine, block);
  for (int held = 1; held < links.size; held *= 2) {
    const auto bytes = std::min(held, links.size - held) * block;
    links.transfer((links.rank - held + links.size) % links.size, all.first(bytes),
                   (links.rank + held) % links.size, all.subspan(held * block, bytes));
  }
  std::rotate(all.begin(), all.end() - static_cast<std::ptrdiff_t>(links.rank * block), all.end());
}

}  // namespace yoke::comm
