#include "yoke/torch/gradients.hpp"

#include "runtime/torch/step/reducer.hpp"

namespace yoke {

/// The released header knows the Reducer under this name.
class Buckets : public step::Reducer {
  using Reducer::Reducer;
};

GradientSum::GradientSum(World& world, std::vector<at::Tensor> parameters, bool compress)
    : buckets_(std::make_unique<Buckets>(world, std::move(parameters), compress)) {}
GradientSum::~GradientSum() = default;
void GradientSum::arm() { buckets_->arm(1); }
void GradientSum::finish() { buckets_->finish(); }
void GradientSum::clear() { buckets_->clear(); }

}  // namespace yoke
