#include "runtime/torch/step/weight_sync.hpp"

#include "yoke/torch/tensors.hpp"

namespace yoke::step {

WeightSync::WeightSync(comm::Group& group, std::vector<at::Tensor> parameters, Rule rule)
    : group_(group),
      parameters_(std::move(parameters)),
      rule_(rule),
      common_(parameters_, parameters_.front().options()),
      moved_(parameters_, parameters_.front().options()) {
  if (rule == Rule::adasum) adasum_.emplace(group, moved_);
}

void WeightSync::synchronize() const {
  if (group_.size() == 1) return;
  moved_.copy_from(parameters_);
  const auto& moved = moved_.flat().sub_(common_.flat());
  if (adasum_) {
    adasum_->reduce();
  } else {
    sum_over(group_, moved.div_(group_.size()), rule_ == Rule::mean_in_bfloat16);
  }
  common_.flat().add_(moved);
  common_.copy_to(parameters_);
}

void sum_over(Communicator& ranks, const at::Tensor& tensor, bool compress) {
  const auto wire = compress ? tensor.to(at::kBFloat16) : tensor;
  all_reduce(ranks, wire);
  if (compress) tensor.copy_(wire);
}

}  // namespace yoke::step
