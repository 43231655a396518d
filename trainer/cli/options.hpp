#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trainer/cli/flags.hpp"
#include "trainer/models/recipe.hpp"
#include "yoke/pacer.hpp"
#include "yoke/scaling.hpp"
#include "yoke/world.hpp"

namespace yoke::trainer {

enum class Precision { automatic, fp32, bf16, fp16 };
enum class KernelMode { automatic, fused, library };

enum class Strategy { allreduce, local, async };

/// Says how the ranks share the work and what they learn. The members' names are stored keys.
struct Parallelism {
  Strategy strategy = Strategy::allreduce;
  std::int64_t sync_every = 1;  ///< It is 1 unless the strategy is local.
  std::int64_t max_staleness = 8;
  bool adasum = false;
  int stages = 1;

  /// Returns whether all ranks sum the gradients of the whole model in every step.
  [[nodiscard]] bool is_plain() const {
    return strategy == Strategy::allreduce && !adasum && stages == 1;
  }
  [[nodiscard]] bool is_async() const { return strategy == Strategy::async; }
};

/// Holds the flags as values. What is empty is left to the model's recipe.
struct Options {
  Flags flags;

  std::string data, val_data, stage, model, init, freeze;
  std::optional<std::int64_t> image_size;
  std::optional<double> val_fraction;
  std::optional<Augmentation> augment;

  bool auto_batch = false;
  std::optional<std::int64_t> batch_per_gpu, global_batch, micro_batch;
  std::optional<double> lr, warmup_epochs;
  std::optional<std::int64_t> lr_batch;
  std::optional<Scaling> lr_scaling;
  Schedule::Decay schedule = Schedule::Decay::cosine;

  std::optional<OptimizerKind> optimizer;
  std::optional<double> momentum, weight_decay, clip, label_smoothing;
  std::optional<bool> nesterov;
  std::optional<bool> balanced_classes;
  double ema = 0;
  std::optional<std::int64_t> epochs, steps, patience;
  std::int64_t seed = 0;

  WorldOptions world;
  Precision precision = Precision::automatic;
  KernelMode kernels = KernelMode::automatic;
  bool sync_bn = false, compress = false, balance = false;
  std::optional<bool> cuda_graph;  ///< It is empty for auto.
  Parallelism parallel;
  std::optional<std::int64_t> bucket_bytes;
  bool tunes_buckets = false;
  std::int64_t memory_limit = 0;
  std::optional<std::int64_t> cache_bytes;

  std::string out;
  PacerOptions pace;
  bool trace = false, tensorboard = false, evaluate = false, dry_run = false;
  std::string predict;
  std::int64_t top = 1;
};

/// Throws std::invalid_argument, naming the flag and what it takes.
Options interpret(const Flags& flags);

/// Returns whether a value of --model is a path. No built-in model's name has a dot or a slash.
bool is_model_file(const std::string& model);

/// Returns whether a flag names data or weights, which may move between two starts of a run.
bool is_path_flag(const std::string& name);

/// Returns whether two valid spellings of a stored flag's value mean the same.
bool is_same_value(const std::string& name, const std::string& one, const std::string& other);

/// Returns nothing unless `name` is fp32, bf16 or fp16.
std::optional<Precision> precision_named(const std::string& name);

std::string name_of(Augmentation augment);
std::string name_of(Precision precision);
std::string name_of(KernelMode mode);
std::string name_of(OptimizerKind optimizer);
std::string name_of(Strategy strategy);
std::string name_of(Scaling scaling);
std::string name_of(Schedule::Decay decay);

}  // namespace yoke::trainer
