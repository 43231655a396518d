// If the number of ranks is not a power of two, the first ranks pair off, and one of each pair acts
// for both. In each round, two ranks then swap halves of what they hold, so a rank sends under
// twice the model in all. The two updates that a round combines are by then spread over several
// ranks, which add up their parts of the dot products.

#include "runtime/torch/step/adasum.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/linalg_vecdot.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <bit>

#include "runtime/torch/step/exchange.hpp"

namespace yoke::step {
namespace {

/// Takes a row of a.a, b.b and a.b for each layer, and writes the combination over `result`.
void combine(const at::Tensor& a, const at::Tensor& b, const at::Tensor& dots,
             const at::Tensor& layers, const at::Tensor& result) {
  const auto squares = dots.narrow(1, 0, 2);
  const auto factors = at::where(squares > 0, 1 - dots.narrow(1, 2, 1) / (2 * squares), 1)
                           .to(at::kFloat)
                           .index_select(0, layers);
  result.copy_((a * factors.narrow(1, 0, 1)).addcmul_(b, factors.narrow(1, 1, 1)));
}

}  // namespace

Adasum::Adasum(comm::Group& group, const FlatTensors& updates)
    : group_(group), layer_count_(std::ssize(updates.views())) {
  const auto blocks = updates.flat().view({-1, FlatTensors::block});
  const auto layers = at::zeros({blocks.size(0)}, at::kLong);
  for (std::int64_t layer = 0; const auto& view : updates.views()) {
    const auto count = (view.numel() + FlatTensors::block - 1) / FlatTensors::block;
    layers.narrow(0, view.storage_offset() / FlatTensors::block, count).fill_(layer++);
  }
  whole_ = {blocks, layers.to(blocks.device())};
}

at::Tensor Adasum::dot_products(const at::Tensor& a, const at::Tensor& b,
                                const at::Tensor& layers) const {
  const auto of_blocks =
      at::stack({at::linalg_vecdot(a, a), at::linalg_vecdot(b, b), at::linalg_vecdot(a, b)}, 1)
          .to(at::kDouble);
  return at::zeros({layer_count_, 3}, of_blocks.options()).index_add_(0, layers, of_blocks);
}

void Adasum::reduce() const {
  const auto& [blocks, layers] = whole_;
  const int rank = group_.rank();
  const auto count = static_cast<int>(std::bit_floor(static_cast<unsigned>(group_.size())));
  const int pairs = group_.size() - count;
  if (rank >= 2 * pairs) return halve_and_double(rank - pairs, count, pairs);
  if (rank % 2 == 1) {
    exchange(group_, rank - 1, blocks, {});
    return exchange(group_, rank - 1, {}, blocks);
  }
  const auto other = at::empty_like(blocks);
  exchange(group_, rank + 1, {}, other);
  combine(blocks, other, dot_products(blocks, other, layers), layers, blocks);
  halve_and_double(rank / 2, count, pairs);
  exchange(group_, rank + 1, blocks, {});
}

/// This rank has a `position` among the `count` ranks that are left after so many `pairs`.
void Adasum::halve_and_double(int position, int count, int pairs) const {
  const auto peer_at = [&](int distance) {
    const int other = position ^ distance;
    return other < pairs ? 2 * other : other + pairs;
  };
  struct Round {
    int peer;
    at::Tensor kept, given;
  };
  std::vector<Round> rounds;
  auto held = whole_;
  for (int distance = 1; distance < count; distance *= 2) {
    const bool is_first = (position & distance) == 0;
    const auto blocks = held.blocks.tensor_split(2);
    const auto& given = blocks[is_first ? 1 : 0];
    held = {blocks[is_first ? 0 : 1], held.layers.tensor_split(2)[is_first ? 0 : 1]};
    const auto theirs = at::empty_like(held.blocks);
    exchange(group_, peer_at(distance), given, theirs);

    const auto& a = is_first ? held.blocks : theirs;
    const auto& b = is_first ? theirs : held.blocks;
    const auto dots = dot_products(a, b, held.layers);
    const auto more = at::empty_like(dots);
    for (int within = 1; within <= distance; within *= 2) {
      exchange(group_, peer_at(within), dots, more);
      dots.add_(more);
    }
    combine(a, b, dots, held.layers, held.blocks);
    rounds.push_back({peer_at(distance), held.blocks, given});
  }
  for (auto round = rounds.rbegin(); round != rounds.rend(); ++round) {
    exchange(group_, round->peer, round->kept, round->given);
  }
}

}  // namespace yoke::step
