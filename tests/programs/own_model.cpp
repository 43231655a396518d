// own_model [KEY=VALUE...] is a user's program on DataParallel, with all that makes a model untidy.
// With plain=1 it is the same program in one process without yoke, for the ranks to agree with. It
// computes in doubles, so that they agree closely.
//
//   model=untidy|norm|types|pair|fixed
//   optimizer=sgd|adam|adamw|rmsprop|adagrad|lbfgs|own, with rate=X and clip=X
//   samples, batch, epochs, out, global_batch, shuffle, drop_last, checkpoint_steps, compress and
//   trace are DataParallel's options.
//
//   train_step=1  uses train_step(), and with graph=0 no CUDA graph
//   pieces=N      accumulates over micro-batches, and every=N over batches
//   loader=1      takes a DataLoader
//   steps=N       leaves both loops
//   runs=N        trains so many times
//   afterwards=S  has rank 0 work on for so many seconds
//   fault=NAME    says what the last rank does in step fault_step; see misbehave()

#include <csignal>
#include <fstream>
#include <iostream>
#include <thread>

#include "tests/programs/own_models.hpp"
#include "yoke/torch/sampler.hpp"
#include "yoke/torch/tensors.hpp"

namespace {

using namespace std::chrono_literals;
using namespace own_models;

struct Indices : torch::data::datasets::BatchDataset<Indices, torch::Tensor> {
  torch::Tensor get_batch(c10::ArrayRef<std::size_t> indices) override {
    return torch::tensor(std::vector<std::int64_t>(indices.begin(), indices.end()));
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return std::nullopt; }
};

class Program {
 public:
  Program(const Settings& settings, yoke::World* world)
      : set_(settings),
        world_(world),
        is_last_(world != nullptr && world->rank() == world->size() - 1),
        device_(world != nullptr ? yoke::prepare_device(*world) : torch::kCPU) {
    // Ranks start with different weights, and only rank 0's may count.
    torch::manual_seed(world != nullptr ? world->rank() : 0);
    model_ = make_model(set_, is_last_ ? set_.text("differ") : "", device_);
    for (auto& parameters : model_->parameter_sets()) {
      optimizers_.push_back(make_optimizer(set_, parameters));
    }
  }

  void train_alone() {
    for (std::int64_t epoch = 0; epoch < set_.whole("epochs", 2); ++epoch) {
      model_->begin_epoch(epoch);
      for (const auto& indices : torch::arange(samples()).split(set_.whole("batch", 8))) {
        learn(indices);
      }
      decay();
    }
    yoke::TensorFile file;
    for (const auto& each : model_->named_parameters()) {
      file.tensors[each.key()] = each->is_complex() ? torch::view_as_real(each->detach()) : *each;
    }
    std::ofstream("plain.safetensors", std::ios::binary) << yoke::encode_safetensors(file);
  }

  void train_together() {
    yoke::DataParallel::Optimizers optimizers;
    for (const auto& optimizer : optimizers_) optimizers.emplace_back(*optimizer);
    auto& parallel = parallel_.emplace(*world_, *model_, optimizers, options());
    const auto loader = torch::data::make_data_loader(
        Indices(), yoke::Sampler(parallel),
        torch::data::DataLoaderOptions(100).workers(2).drop_last(set_.whole("loader", 0) == 2));
    const auto enough = [&] { return parallel.steps() >= set_.whole("steps", INT64_MAX); };
    for (const auto epoch : parallel.epochs()) {
      model_->begin_epoch(epoch);
      if (is_last_ && set_.text("fault") == "long_validation") validate_for(4s);
      for (const auto& indices :
           set_.whole("loader", 0) > 0 ? parallel.batches(*loader) : parallel.batches()) {
        if (set_.whole("show", 0) > 0) show(epoch, indices);
        if (misbehave()) learn(indices);
        if (enough()) break;
      }
      decay();
      if (is_last_ && set_.text("fault") == "long_validation") validate_for(4s);
      if (set_.whole("show", 0) > 0) print("buffers " + digest_of_buffers());
      if (enough()) break;
    }
    if (world_->rank() == 0) validate_for(std::chrono::seconds(set_.whole("afterwards", 0)));
    print("finished");
  }

 private:
  [[nodiscard]] std::int64_t samples() const { return set_.whole("samples", 100); }

  [[nodiscard]] yoke::DataParallelOptions options() const {
    return {.samples = samples() + (is_last_ && set_.text("differ") == "samples" ? 1 : 0),
            .batch = set_.whole("batch", 8),
            .epochs = set_.whole("epochs", 2),
            .out = set_.text("out", "run"),
            .global_batch = set_.whole("global_batch", 0),
            .warmup_epochs = set_.text("warmup").empty() ? std::nullopt
                                                         : std::optional(set_.number("warmup", 0)),
            .shuffle = set_.whole("shuffle", 1) > 0,
            .drop_last = set_.whole("drop_last", 0) > 0,
            .checkpoint_steps = set_.whole("checkpoint_steps", 0),
            .compress = set_.whole("compress", 0) > 0,
            .trace = set_.whole("trace", 0) > 0};
  }

  torch::Tensor backward(const torch::Tensor& loss) {
    if (parallel_ && set_.text("fault") != "plain_backward") return parallel_->backward(loss);
    loss.backward();
    return loss;
  }

  void step(torch::optim::Optimizer& optimizer,
            const std::function<torch::Tensor()>& closure = nullptr) {
    if (parallel_) {
      parallel_->step(optimizer, closure);
    } else {
      optimizer.step(closure);
    }
  }

  void learn_with_train_step(const torch::Tensor& indices) {
    yoke::TrainStepOptions options{.cuda_graph = set_.whole("graph", 1) > 0};
    if (!set_.text("clip").empty()) options.max_gradient_norm = set_.number("clip", 0);
    const auto loss = [this](const std::vector<torch::Tensor>& inputs) {
      const auto mean = model_->loss(inputs[0], 0);
      return set_.text("fault") == "many_losses" ? mean.expand({2}) : mean;
    };
    parallel_->train_step({indices}, loss, options);
  }

  /// Steps each optimizer in turn.
  void learn(const torch::Tensor& indices) {
    if (parallel_ && set_.whole("train_step", 0) > 0) return learn_with_train_step(indices);
    const bool whole = ++accumulated_ == set_.whole("every", 1);
    for (std::size_t i = 0; i < optimizers_.size(); ++i) {
      const auto gradients = [&] {
        if (accumulated_ == 1) optimizers_[i]->zero_grad(set_.whole("set_to_none", 1) > 0);
        const auto pieces = indices.chunk(set_.whole("pieces", 1));
        torch::Tensor loss;
        for (const auto& piece : pieces) {
          if (loss.defined()) loss.backward();
          loss = model_->loss(piece.to(device_), i) * piece.size(0) / indices.size(0);
        }
        if (set_.whole("overlap", 0) > 0) watch_overlap();
        if (std::exchange(overflows_, false)) loss = loss * INFINITY;
        if (whole) return backward(loss);
        loss.backward();
        return loss;
      };
      if (set_.text("optimizer") == "lbfgs") {
        step(*optimizers_[i], gradients);
        continue;
      }
      const auto loss = gradients();
      // Loss scaling skips an update in this way.
      if (set_.whole("skip_overflow", 0) > 0 && !loss.isfinite().item<bool>()) {
        optimizers_[i]->zero_grad();
      }
      if (!whole) continue;
      if (set_.text("fault") == "late_backward") model_->loss(indices.to(device_), i).backward();
      if (set_.number("clip", 0) > 0) {
        torch::nn::utils::clip_grad_norm_(model_->parameters(), set_.number("clip", 0));
      }
      step(*optimizers_[i]);
    }
    if (whole) accumulated_ = 0;
  }

  /// Lowers the learning rates as LibTorch's schedulers do.
  void decay() {
    for (const auto& optimizer : optimizers_) {
      for (auto& group : optimizer->param_groups()) {
        group.options().set_lr(0.8 * group.options().get_lr());
      }
    }
  }

  /// Says whether bytes have left by the end of the backward pass.
  void watch_overlap() {
    model_->before_last_gradient = [this, before = world_->device().bytes_sent()] {
      const auto end = std::chrono::steady_clock::now() + 2s;
      while (world_->device().bytes_sent() == before && std::chrono::steady_clock::now() < end) {
        std::this_thread::sleep_for(1ms);
      }
      print(world_->device().bytes_sent() > before ? "overlapped" : "not overlapped");
    };
  }

  /// Returns whether to learn from the batch.
  bool misbehave() {
    const auto fault = set_.text("fault");
    if (fault == "slow_data") std::this_thread::sleep_for(30ms);
    if (is_last_ && fault == "slow_rank") {
      model_->before_last_gradient = [] { std::this_thread::sleep_for(30ms); };
    }
    if (fault == "infinite_weight" && parallel_->steps() == set_.whole("fault_step", 3)) {
      model_->named_parameters()["never.weight"].detach().fill_(INFINITY);
    }
    if (!is_last_ || parallel_->steps() != set_.whole("fault_step", 3) ||
        std::exchange(misbehaved_, true))
      return true;
    if (fault == "signal" || set_.whole("signal", 0) > 0) (void)std::raise(SIGUSR1);
    if (fault == "kill") (void)std::raise(SIGKILL);
    if (fault == "stall") std::this_thread::sleep_for(1h);
    if (fault == "throw") throw std::runtime_error("a made-up fault");
    if (fault == "retry") retry_after_a_failed_pass();
    if (fault == "no_graph") parallel_->backward(torch::ones({}));
    if (fault == "new_group") {
      optimizers_[0]->add_param_group({{torch::ones({1}).requires_grad_()}});
    }
    if (fault == "drift") model_->parameters().back().detach().add_(1);
    overflows_ = fault == "overflow";
    return fault != "skip";
  }

  void retry_after_a_failed_pass() {
    model_->before_last_gradient = [] { throw std::bad_alloc(); };
    try {
      parallel_->backward(model_->loss(torch::arange(4, device_), 0));
    } catch (const std::exception&) {
      parallel_->backward({});
    }
  }

  void validate_for(std::chrono::seconds time) {
    const torch::NoGradGuard no_grad;
    for (const auto end = std::chrono::steady_clock::now() + time;
         std::chrono::steady_clock::now() < end;) {
      model_->loss(torch::arange(4, device_), 0);
    }
  }

  [[nodiscard]] std::string digest_of_buffers() const {
    const auto buffers = model_->named_buffers().pairs();
    return yoke::digest({buffers.begin(), buffers.end()});
  }

  void show(std::int64_t epoch, const torch::Tensor& indices) const {
    auto line = "epoch " + std::to_string(epoch) + " has";
    for (const auto& index : indices.unbind()) {
      line += ' ' + std::to_string(index.item<std::int64_t>());
    }
    print(line);
  }

  void print(const std::string& line) const {
    std::cout << std::to_string(world_->rank()) + ": " + line + '\n' << std::flush;
  }

  const Settings& set_;
  yoke::World* world_;
  bool is_last_;
  torch::Device device_;
  std::shared_ptr<Model> model_;
  std::vector<std::unique_ptr<torch::optim::Optimizer>> optimizers_;
  std::optional<yoke::DataParallel> parallel_;
  std::int64_t accumulated_ = 0;
  bool misbehaved_ = false, overflows_ = false;
};

void run(const Settings& settings) {
  if (settings.whole("plain", 0) > 0) return Program(settings, nullptr).train_alone();
  const auto world =
      yoke::join_world({.timeout = std::chrono::seconds(settings.whole("timeout", 60))});
  for (auto run = settings.whole("runs", 1); run > 0; --run) {
    Program(settings, world.get()).train_together();
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): join_world() reports it
int main(int argc, char** argv) {
  const Settings settings({argv + 1, argv + argc});
  if (settings.whole("catch", 0) == 0) return run(settings), 0;
  try {
    run(settings);
  } catch (const std::exception& error) {
    std::cerr << "caught " << error.what() << '\n';
    return 7;
  }
}
