#pragma once

// The models and optimizers of own_model. They know nothing of yoke, and make their data from the
// samples' numbers.

#include <torch/torch.h>

#include <map>

namespace own_models {

class Settings {
 public:
  explicit Settings(const std::vector<std::string>& words) {
    for (const auto& word : words) {
      values_[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    }
  }

  [[nodiscard]] std::string text(const std::string& key, const std::string& otherwise = "") const {
    return values_.contains(key) ? values_.at(key) : otherwise;
  }
  [[nodiscard]] double number(const std::string& key, double otherwise) const {
    return values_.contains(key) ? std::stod(values_.at(key)) : otherwise;
  }
  [[nodiscard]] std::int64_t whole(const std::string& key, std::int64_t otherwise) const {
    return values_.contains(key) ? std::stoll(values_.at(key)) : otherwise;
  }

 private:
  std::map<std::string, std::string> values_;
};

struct Model : torch::nn::Module {
  /// Returns the mean over the samples, for one of the parameter_sets().
  virtual torch::Tensor loss(const torch::Tensor& samples, std::size_t set) = 0;
  virtual std::vector<std::vector<torch::Tensor>> parameter_sets() { return {parameters()}; }
  virtual void begin_epoch(std::int64_t /*epoch*/) {}

  static torch::Tensor inputs(const torch::Tensor& samples) {
    return (samples.unsqueeze(1) * torch::arange(1, 9, samples.options()).to(torch::kDouble)).sin();
  }

  torch::nn::Linear linear(const std::string& name, std::int64_t in, std::int64_t out) {
    return register_module(name, torch::nn::Linear(in, out));
  }

  std::function<void()> before_last_gradient;
};

/// Recomputes a layer in the backward pass, with a backward pass of its own, as activation
/// checkpointing does.
struct Recompute : torch::autograd::Function<Recompute> {
  static torch::Tensor forward(torch::autograd::AutogradContext* context, const torch::Tensor& x,
                               torch::nn::LinearImpl* layer) {
    context->save_for_backward({x});
    context->saved_data["layer"] = reinterpret_cast<std::int64_t>(layer);
    return layer->forward(x).tanh();
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 torch::autograd::variable_list outputs) {
    const torch::AutoGradMode with_gradients(true);
    const auto x = context->get_saved_variables()[0].detach().requires_grad_();
    // NOLINTNEXTLINE(performance-no-int-to-ptr): autograd stores numbers, not pointers
    reinterpret_cast<torch::nn::LinearImpl*>(context->saved_data["layer"].toInt())
        ->forward(x)
        .tanh()
        .backward(outputs[0]);
    return {x.grad(), {}};
  }
};

/// Is large enough for several buckets.
struct Untidy : Model {
  static constexpr std::int64_t width = 256;

  Untidy(const Settings& settings, const std::string& differ)
      : sparse(settings.whole("sparse", 0) > 0), recomputed(settings.whole("recomputed", 2)) {
    register_module("alias", shared);
    for (auto& parameter : thawed->parameters()) parameter.requires_grad_(false);
    if (differ == "shape") register_parameter("extra", torch::zeros({3}));
    if (differ == "width") never->weight.set_data(torch::zeros({1, 2}));
    if (differ == "frozen") head->bias.requires_grad_(false);
    if (differ == "layout") shared->weight.set_data(shared->weight.detach().t());
  }

  void begin_epoch(std::int64_t epoch) override {
    for (auto& parameter : thawed->parameters()) parameter.requires_grad_(epoch > 0);
  }

  std::vector<std::vector<torch::Tensor>> parameter_sets() override {
    loose = torch::ones({}, table.options()).requires_grad_();
    auto all = parameters();
    all.push_back(loose);
    return {all};
  }

  torch::Tensor loss(const torch::Tensor& samples, std::size_t /*set*/) override {
    auto x = (thawed(inputs(samples)) +
              torch::embedding(table, samples % 10, -1, false, sparse) * frozen)
                 .tanh();
    if (before_last_gradient && x.requires_grad()) {
      x.register_hook([this](const torch::Tensor&) { before_last_gradient(); });
    }
    x = shared(shared(x).tanh()).tanh();
    for (int pass = 0; pass < recomputed; ++pass) x = Recompute::apply(x, again.get());
    // In some batches no rank has one of these, and in the others few do.
    const auto chosen = (samples % 23 == 5).nonzero().flatten();
    if (chosen.numel() > 0) x = x.index_add(0, chosen, rare(x.index_select(0, chosen)));
    const auto target = inputs(samples).narrow(1, 0, 1).square();
    return (head(x) * loose - target).square().mean() + 0.1 * side(x).square().mean();
  }

  bool sparse;
  std::int64_t recomputed;  ///< how often one layer is
  torch::Tensor table = register_parameter("table", torch::randn({10, width}));
  torch::Tensor frozen = register_parameter("frozen", torch::rand({width}), false);
  torch::Tensor loose;  ///< that only the optimizer knows
  torch::nn::Linear thawed = linear("thawed", 8, width), shared = linear("shared", width, width),
                    again = linear("again", width, width), rare = linear("rare", width, width),
                    head = linear("head", width, 1), side = linear("side", width, 2),
                    never = linear("never", 1, 1);
};

/// Has fixed shapes and never waits for the device, so a CUDA graph can capture it. It still has an
/// unused layer, one that thaws, and a mask that is infinite on purpose.
struct Fixed : Model {
  void begin_epoch(std::int64_t epoch) override { first->weight.requires_grad_(epoch > 0); }

  torch::Tensor loss(const torch::Tensor& samples, std::size_t /*set*/) override {
    const auto x = inputs(samples);
    const auto hidden = first(x).tanh() + mask.exp();
    return (last(hidden) - x.narrow(1, 0, 1).square()).square().mean();
  }

  torch::nn::Linear first = linear("first", 8, 16), last = linear("last", 16, 1),
                    never = linear("never", 1, 1);
  torch::Tensor mask = register_parameter("mask", torch::full({16}, -INFINITY), false);
};

/// Has buffers and dropout.
struct Norm : Model {
  explicit Norm(const Settings& settings)
      : dropped(settings.number("dropout", 0.2)), grows(settings.whole("cache", 0) > 0) {}

  torch::Tensor loss(const torch::Tensor& samples, std::size_t /*set*/) override {
    seen.add_(samples.sum());
    if (grows) cache.resize_({samples[0].item<std::int64_t>()}).zero_();
    const auto x = torch::dropout(norm(first(inputs(samples))), dropped, true);
    return (last(x + mask.exp()) - 1).square().mean();
  }

  torch::nn::Linear first = linear("first", 8, 4), last = linear("last", 4, 1);
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(4));
  torch::Tensor mask = register_buffer("mask", torch::full({4}, -INFINITY));
  torch::Tensor seen = register_buffer("seen", torch::zeros({}));
  double dropped;
  bool grows;
  torch::Tensor cache = grows ? register_buffer("cache", torch::zeros({1})) : torch::Tensor();
};

/// Has parameters of other types and layouts.
struct Types : Model {
  torch::Tensor loss(const torch::Tensor& samples, std::size_t /*set*/) override {
    const auto x = inputs(samples);
    return ((x * complex).abs() + x * half + x * brain + x * strided +
            x.matmul(transposed.to(x.dtype())))
        .square()
        .mean();
  }

  torch::Tensor complex = register_parameter("complex", torch::randn({8}, torch::kComplexDouble));
  torch::Tensor half = register_parameter("half", torch::randn({8}).to(torch::kHalf));
  torch::Tensor brain = register_parameter("brain", torch::randn({8}).to(torch::kBFloat16));
  torch::Tensor strided =
      register_parameter("strided", torch::randn({16}).slice(0, 0, 16, 2).detach());
  torch::Tensor transposed = register_parameter("transposed", torch::randn({8, 8}).t().detach());
};

/// Two networks that are trained against each other, each with an optimizer.
struct Pair : Model {
  std::vector<std::vector<torch::Tensor>> parameter_sets() override {
    return {judge->parameters(), forger->parameters()};
  }

  torch::Tensor loss(const torch::Tensor& samples, std::size_t set) override {
    const auto real = inputs(samples);
    const auto fake = forger(real.flip(1));
    if (set == 1) return torch::softplus(-judge(fake)).mean();
    return (torch::softplus(-judge(real)) + torch::softplus(judge(fake.detach()))).mean();
  }

  torch::nn::Linear forger = linear("forger", 8, 8), judge = linear("judge", 8, 1);
};

inline std::shared_ptr<Model> make_model(const Settings& settings, const std::string& differ,
                                         torch::Device device) {
  const auto name = settings.text("model", "untidy");
  std::shared_ptr<Model> model;
  if (name == "untidy") model = std::make_shared<Untidy>(settings, differ);
  if (name == "norm") model = std::make_shared<Norm>(settings);
  if (name == "types") model = std::make_shared<Types>();
  if (name == "fixed") model = std::make_shared<Fixed>();
  if (name == "pair") model = std::make_shared<Pair>();
  model->to(device);
  if (name != "types") model->to(torch::kDouble);
  return model;
}

/// Is a user's own optimizer, with no state to save.
struct Descent : torch::optim::Optimizer {
  Descent(const std::vector<torch::Tensor>& parameters, double rate)
      : Optimizer(parameters, std::make_unique<torch::optim::SGDOptions>(rate)) {}

  torch::Tensor step(LossClosure /*closure*/) override {
    for (const auto& parameter : parameters()) {
      if (parameter.grad().defined()) {
        parameter.detach().sub_(parameter.grad(), param_groups()[0].options().get_lr());
      }
    }
    return {};
  }
};

inline std::unique_ptr<torch::optim::Optimizer> make_optimizer(
    const Settings& settings, const std::vector<torch::Tensor>& parameters) {
  using namespace torch::optim;
  const auto name = settings.text("optimizer", "sgd");
  const double rate = settings.number("rate", 0.002);
  if (name == "adam") return std::make_unique<Adam>(parameters, AdamOptions(rate).amsgrad(true));
  if (name == "adamw") {
    return std::make_unique<AdamW>(parameters, AdamWOptions(rate).weight_decay(0.1));
  }
  if (name == "rmsprop") {
    return std::make_unique<RMSprop>(parameters, RMSpropOptions(rate / 20).momentum(0.5));
  }
  if (name == "adagrad") return std::make_unique<Adagrad>(parameters, AdagradOptions(rate));
  if (name == "lbfgs") {
    return std::make_unique<LBFGS>(
        parameters, LBFGSOptions(0.5).max_iter(2).history_size(3).line_search_fn("strong_wolfe"));
  }
  if (name == "own") return std::make_unique<Descent>(parameters, rate);
  return std::make_unique<SGD>(
      parameters, SGDOptions(rate).momentum(0.9).weight_decay(settings.number("decay", 0.1)));
}

}  // namespace own_models
