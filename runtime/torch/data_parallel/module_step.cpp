// yoke cannot know what a program will do next, so before each full batch the ranks compare a
// signature of the step with the last one's: the inputs' shapes, the loss function's code, the
// module's modes, frozen parameters and addresses, and the layout of the buckets. If it has changed
// on any rank, all drop their graph and warm up anew. The eager steps of a warm-up show which
// parameters get a gradient, and the replays are taken to do the same.
//
// Caveat: the default stream cannot be captured, and the program's other threads may rely on it. So
// only the step moves to a stream of its own, which is ordered with the program's on both edges.

#include "runtime/torch/data_parallel/module_step.hpp"

#include <ATen/ops/empty_like.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace yoke::data_parallel {
namespace {

/// A program that keeps changing its step would spend more on captures than it gains.
constexpr int most_dropped_graphs = 8;

std::optional<c10::Stream> stream_for_graphs(World& world, c10::Device device) {
  if (!step::can_use_cuda_graphs(world)) return std::nullopt;
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

/// Makes `later` wait for what `earlier` has been given so far. The host does not wait.
void order_streams(const c10::Stream& earlier, const c10::Stream& later) {
  c10::Event event(earlier.device_type());
  event.record(earlier);
  event.block(later);
}

void check_inputs(const step::Tensors& inputs) {
  for (const auto& input : inputs) {
    if (input.defined() && !input.requires_grad()) continue;
    throw std::logic_error(
        "train_step() takes inputs that are defined and do not require grad; compute the others in "
        "the loss function");
  }
}

/// Returns pinned copies of the inputs that are on the host. Their transfer to a GPU then does not
/// block, and the program may refill its own tensors before that has run.
step::Tensors staged(step::Tensors inputs, c10::Device device) {
  for (auto& input : inputs) {
    if (!device.is_cuda() || !input.is_cpu() || input.layout() != at::kStrided) continue;
    input = at::empty_like(input, input.options().pinned_memory(true)).copy_(input);
  }
  return inputs;
}

}  // namespace

ModuleStep::ModuleStep(World& world, const Replica& replica, DynamicReducer& reducer,
                       Timeline& timeline)
    : world_(world),
      replica_(replica),
      reducer_(reducer),
      graph_stream_(stream_for_graphs(world, replica.device())),
      step_(world, replica.device(), timeline, hooks(), graph_stream_.has_value()) {
  // Autograd accumulates a gradient on the stream that was current when its hook was made.
  if (graph_stream_) on_graph_stream([&] { reducer_.rebuild(); });
}

step::TrainStep::Hooks ModuleStep::hooks() {
  const auto finish = [this](bool capturing) {
    if (capturing) {
      reducer_.finish_captured();
    } else {
      reducer_.finish(batch_.number);
    }
  };
  return {.arm_all_reduce = [this] { reducer_.arm(batch_.weight); },
          .finish_all_reduce = finish,
          .clear_gradients = [this] { reducer_.clear(); }};
}

ModuleStep::Result ModuleStep::run(const step::Tensors& inputs,
                                   const DataParallel::LossFunction& loss, const Batch& batch) {
  check_inputs(inputs);
  batch_ = batch;
  const auto mean_loss = [&](const step::Tensors& on_device) -> step::Loss {
    const auto mean = loss(on_device);
    if (!mean.defined() || mean.numel() != 1) {
      throw std::logic_error(
          "the loss function of train_step() must return one number, the mean loss of this rank's "
          "samples");
    }
    return {mean.detach(), batch.weight > 0 ? mean : at::Tensor()};
  };
  reducer_.clear();
  const bool replayable = graph_stream_ && !gave_up_ && batch.may_replay && prepare_replay(inputs);
  const auto own_inputs = staged(inputs, replica_.device());
  Result result;
  on_graph_stream([&] { result.loss = step_.run({own_inputs}, mean_loss, replayable); });
  if (!replayable) return result;

  const auto& runner = *step_.graph_runner();
  result.replayed = runner.has_graph();
  if (result.replayed) {
    reducer_.expose_gradients(used_);
  } else {
    used_ = reducer_.have_gradients();
  }
  if (!runner.failure().empty()) say_no_graph(runner.failure());
  return result;
}

/// Collective. Returns whether the step may go to the graph runner.
bool ModuleStep::prepare_replay(const step::Tensors& inputs) {
  auto signature = replica_.signature();
  signature.push_back(reducer_.layout_version());
  signature.push_back(static_cast<std::int64_t>(batch_.loss_id));
  for (const auto& input : inputs) {
    signature.push_back(static_cast<std::int64_t>(input.scalar_type()));
    signature.push_back(input.dim());
    signature.insert(signature.end(), input.sizes().begin(), input.sizes().end());
  }
  std::uint8_t changed = signature != signature_ ? 1 : 0;
  world_.host().all_reduce({&changed, 1, DataType::uint8}, Reduction::max, nullptr);
  if (changed == 0) return true;

  signature_ = std::move(signature);
  auto& runner = *step_.graph_runner();
  if (runner.has_graph()) ++dropped_graphs_;
  runner.reset();
  if (dropped_graphs_ < most_dropped_graphs) return true;
  say_no_graph("the inputs' shapes or the model keep changing");
  return false;
}

void ModuleStep::on_graph_stream(const std::function<void()>& work) {
  if (!graph_stream_) return work();
  const c10::StreamGuard guard(*graph_stream_);
  order_streams(guard.original_stream(), *graph_stream_);
  work();
  order_streams(*graph_stream_, guard.original_stream());
}

void ModuleStep::say_no_graph(const std::string& why) {
  gave_up_ = true;
  world_.say("graph  none, as " + why);
}

}  // namespace yoke::data_parallel
