#include <fmt/format.h>

#include "rendezvous/exchange.hpp"
#include "rendezvous/pmix_client.hpp"

namespace yoke::rendezvous {
namespace {

class PmixRankExchange : public Exchange {
 public:
  PmixRankExchange(int rank, int size, std::chrono::seconds limit) : limit_(limit) {
    if (client_.rank() == rank && client_.size() == size) return;
    throw std::invalid_argument(
        fmt::format("RANK and WORLD_SIZE say {} of {}, and PMIx says {} of {}; do not set them",
                    rank, size, client_.rank(), client_.size()));
  }

  Words all_gather(const std::string& mine) override {
    // A script may run several programs in turn as the same rank, and no key may be used twice.
    const auto key = client_.unused_key("yoke.rank");
    try {
      return client_.exchange(key, mine, limit_);
    } catch (const std::runtime_error& error) {
      const auto [absent, present] = client_.roll_call(key);
      if (absent.empty()) throw;
      throw Absent(error.what(), absent, present.front() == client_.rank());
    }
  }

 private:
  PmixClient client_;
  std::chrono::seconds limit_;
};

}  // namespace

std::unique_ptr<Exchange> pmix_rank_exchange(int rank, int size, std::chrono::seconds limit) {
  return std::make_unique<PmixRankExchange>(rank, size, limit);
}

}  // namespace yoke::rendezvous
