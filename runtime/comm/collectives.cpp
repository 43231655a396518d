#include "runtime/comm/collectives.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/comm/reduce.hpp"

namespace yoke::comm {
namespace {

/// Up to this size, rounds cost more than bytes.
constexpr std::size_t small_bytes = 16 << 10;
/// What arrives is summed in pieces that fit in the cache.
constexpr std::size_t piece_bytes = 256 << 10;

Bytes piece(Bytes whole, std::size_t offset) {
  const auto rest = whole.subspan(std::min(offset, whole.size()));
  return rest.first(std::min(piece_bytes, rest.size()));
}

struct Reducer {
  Links& links;
  DataType type;
  Reduction reduction;

  /// Sends `out` to a peer, and combines what it sends into `kept`. The two may be the same.
  void trade(int peer, Bytes out, Bytes kept) const {
    links.scratch.resize(piece_bytes);
    for (std::size_t offset = 0; offset < std::max(out.size(), kept.size()); offset += piece_bytes) {
      const Bytes sent = piece(out, offset);
      const Bytes mine = piece(kept, offset);
      links.transfer(sent.empty() ? Links::nobody : peer, sent, mine.empty() ? Links::nobody : peer,
                     {links.scratch.data(), mine.size()});
      reduce({mine.data(), mine.size() / size_of(type), type}, links.scratch.data(), reduction);
    }
  }
};

}  // namespace

// Rabenseifner's algorithm, or recursive doubling for small buffers (Thakur, Rabenseifner and Gropp, 2005). Both pair
// ranks at distance 1, 2, 4 and so on, so both make the same sums, and the largest halves stay within a node.
void all_reduce(Links& links, Buffer buffer, Reduction reduction) {
  const auto element = size_of(buffer.type);
  const Bytes all(static_cast<std::byte*>(buffer.data), buffer.count * element);
  if (all.empty()) return;
  const Reducer reducer{links, buffer.type, reduction};

  // The first ranks pair off, so that a power of two remains.
  const auto remaining = static_cast<int>(std::bit_floor(static_cast<unsigned>(links.size)));
  const int pairs = links.size - remaining;
  const bool paired = links.rank < 2 * pairs;
  if (paired && links.rank % 2 == 1) {
    reducer.trade(links.rank - 1, all, {});
    return links.transfer(Links::nobody, {}, links.rank - 1, all);
  }
  if (paired) reducer.trade(links.rank + 1, {}, all);
  const int place = paired ? links.rank / 2 : links.rank - pairs;

  struct Round {
    int peer;
    Bytes kept, given;
  };
  std::vector<Round> rounds;
  Bytes kept = all;
  for (int distance = 1; distance < remaining; distance *= 2) {
    const int other = place ^ distance;
    const int peer = other < pairs ? 2 * other : other + pairs;
    if (all.size() <= small_bytes) {
      reducer.trade(peer, all, all);
      continue;
    }
    const auto half = kept.size() / element / 2 * element;
    Bytes given = kept.subspan(half);
    kept = kept.first(half);
    if (other < place) std::swap(kept, given);
    reducer.trade(peer, given, kept);
    rounds.push_back({peer, kept, given});
  }
  for (auto round = rounds.rbegin(); round != rounds.rend(); ++round) {
    links.transfer(round->peer, round->kept, round->peer, round->given);
  }
  if (paired) links.transfer(links.rank + 1, all, Links::nobody, {});
}

// A binomial tree.
void broadcast(Links& links, Bytes data, int root) {
  if (data.empty()) return;
  const int place = (links.rank - root + links.size) % links.size;
  for (auto distance = static_cast<int>(std::bit_ceil(static_cast<unsigned>(links.size))) / 2; distance > 0;
       distance /= 2) {
    if (place % (2 * distance) == distance) {
      links.transfer(Links::nobody, {}, (place - distance + root) % links.size, data);
    }
    if (place % (2 * distance) == 0 && place + distance < links.size) {
      links.transfer((place + distance + root) % links.size, data, Links::nobody, {});
    }
  }
}

// Bruck's algorithm: each round doubles a run of blocks that starts with the rank's own.
void all_gather(Links& links, const void* mine, Bytes all) {
  const auto block = all.size() / links.size;
  if (block == 0) return;
  std::memcpy(all.data(), mine, block);
  for (int held = 1; held < links.size; held *= 2) {
    const auto bytes = std::min(held, links.size - held) * block;
    links.transfer((links.rank - held + links.size) % links.size, all.first(bytes), (links.rank + held) % links.size,
                   all.subspan(held * block, bytes));
  }
  std::rotate(all.begin(), all.end() - static_cast<std::ptrdiff_t>(links.rank * block), all.end());
}

}  // namespace yoke::comm
