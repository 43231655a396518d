#include "runtime/torch/parallel/keeper.hpp"

#include <ATen/Context.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>

#include "yoke/summary.hpp"

namespace yoke::parallel {
namespace {

Listing operator+(Listing first, const Listing& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Collective.
std::string difference_from_rank_0(World& world, const Listing& mine) {
  const auto text = to_text(mine);
  return first_difference(parse_listing(text), parse_listing(world.broadcast(text)), "on rank 0");
}

/// A program may make several runs in turn, as for the folds of a cross-validation.
std::filesystem::path default_folder(const Listing& model) {
  static int earlier_runs = 0;
  std::ifstream file("/proc/self/cmdline", std::ios::binary);
  const std::string command_line(std::istreambuf_iterator<char>(file), {});
  return RunFolder::default_path(command_line + to_text(model) + std::to_string(earlier_runs++));
}

}  // namespace

Keeper::Keeper(World& world, Replica& replica, Optimizers& optimizers, const DataParallelOptions& options)
    : world_(world), replica_(replica), optimizers_(optimizers), options_(options) {
  world.together([&] {
    check(options);
    replica.check();
  });
  compare_ranks();
  course_ = fresh_course();
  folder_.emplace(world, options.out.empty() ? default_folder(course_.model) : options.out);
  std::vector<std::string> notes;
  if (const auto checkpoint = folder_->load()) {
    world.together([&] { notes = resume_from(*checkpoint); });
  } else {
    const bool trained = folder_->holds(RunFolder::model_file);
    world.together([&] {
      if (!trained) return;
      throw std::invalid_argument(folder_->path().string() +
                                  " holds a trained model and no checkpoint to go on from. Choose another folder");
    });
    replica.copy_from_rank_0();
  }
  std::vector<std::string> rates;
  world.together([&] {
    rates = optimizers.scale_for(course_);
    if (course_.batch_at(0, options.drop_last) > 0) return;
    throw std::invalid_argument(
        fmt::format("with .drop_last, {} samples do not fill a global batch of {}; set a smaller .global_batch",
                    course_.samples, course_.global_batch));
  });
  introduce(rates, notes);
}

void Keeper::compare_ranks() {
  const auto require_same = [&](const char* what, const Listing& mine) {
    const auto difference = difference_from_rank_0(world_, mine);
    world_.together([&] {
      if (!difference.empty()) throw std::invalid_argument(fmt::format("the ranks' {} differ: {}", what, difference));
    });
  };
  require_same("models", replica_.listing(true));
  auto optimizers = optimizers_.listing();
  const auto rates = optimizers_.rates();
  for (std::size_t i = 0; i < rates.size(); ++i)
    optimizers[i].second += fmt::format(" at the rate {}", fmt::join(rates[i], " and "));
  require_same("optimizers", optimizers);
  require_same("options", list_options(options_));

  const auto frozen = world_.gather(difference_from_rank_0(world_, replica_.list_frozen()));
  const auto first = std::ranges::find_if(frozen, [](const std::string& line) { return !line.empty(); });
  if (first == frozen.end()) return;
  world_.say(
      fmt::format("warning: on rank {}, {}; what any rank trains is updated on all", first - frozen.begin(), *first));
}

Course Keeper::fresh_course() {
  // The program's own torch::manual_seed(), if it has called that.
  auto seed = at::globalContext().defaultGenerator(at::kCPU).current_seed();
  world_.host().broadcast(&seed, sizeof seed, 0, nullptr);
  return {.model = parse_listing(to_text(replica_.listing(false) + optimizers_.listing())),
          .settings = list_settings(options_),
          .samples = options_.samples,
          .global_batch = options_.global_batch > 0 ? options_.global_batch : options_.batch * world_.size(),
          .planned_epochs = options_.epochs,
          .seed = seed,
          .world_size = world_.size(),
          .first_rates = optimizers_.rates()};
}

std::vector<std::string> Keeper::resume_from(const Checkpoint& checkpoint) {
  std::vector notes{fmt::format("from step {}", checkpoint.step)};
  const auto stored = parse_course(checkpoint.state, folder_->path());
  course_ = resume(stored, course_, folder_->path(), notes);
  first_step_ = course_.step;
  const auto tensors = decode_safetensors(checkpoint.tensors).tensors;
  replica_.restore(tensors, stored.world_size == world_.size());
  optimizers_.restore(with_prefix(tensors, "optimizer."), stored.first_rates, replica_.device(), notes);
  return notes;
}

void Keeper::introduce(const std::vector<std::string>& rates, const std::vector<std::string>& notes) {
  const int ranks = world_.size();
  world_.say(fmt::format("world  {} rank{} on {} over {}", ranks, ranks == 1 ? "" : "s",
                         world_.cuda_device() ? "GPUs" : "CPUs", world_.device().backend()));
  world_.say(fmt::format("model  {}, {} parameters", replica_.name(), replica_.parameter_count()));
  world_.say("batch  " + describe_batch(course_.global_batch, ranks));
  for (const auto& line : rates) world_.say("rate   " + line);
  world_.say("out    " + folder_->path().string());
  for (const auto& line : notes) world_.say("resume " + line);
}

NamedTensors Keeper::settled_state() {
  // An aborted collective releases its stream with the sum undone. The barrier then throws, before anything is saved.
  synchronize(replica_.device());
  world_.device().barrier();
  return replica_.state();
}

void Keeper::save(bool wait, const Telemetry& telemetry) {
  world_.progress("a save", course_.step);
  TensorFile file{settled_state(), {}};
  if (const auto ruined = world_.broadcast(world_.rank() == 0 ? replica_.first_ruined() : ""); !ruined.empty()) {
    publish("failed", &telemetry);
    world_.say(
        fmt::format("parameter {} has become NaN by step {}, and is not saved. Lower the rate, clip the gradients, "
                    "or lengthen .warmup_epochs",
                    ruined, course_.step));
    release();
    world_.stop(1);
  }
  if (const auto name = drifted_ ? "" : replica_.first_drifted(); !name.empty()) {
    drifted_ = true;
    world_.say(
        fmt::format("warning: parameter {} is no longer the same on all ranks, and rank 0's is saved. Change "
                    "gradients only after DataParallel's backward(), and in the same way on every rank",
                    name));
  }
  folder_->save(
      [&] {
        for (const auto& [name, bytes] : optimizers_.state()) file.tensors["optimizer." + name] = bytes;
        return Checkpoint{course_.step, to_text(course_), encode_safetensors(file)};
      },
      wait);
}

void Keeper::publish(const std::string& status, const Telemetry* telemetry) {
  world_.progress("a save", course_.step);
  Summary summary{.status = status,
                  .folder = folder_->path(),
                  .model = replica_.name(),
                  .parameters = replica_.parameter_count(),
                  .epochs = options_.epochs,
                  .epoch_size = course_.samples,
                  .global_batch = course_.global_batch,
                  .peak_rate = optimizers_.peak_rate(),
                  .resumed_from_step = first_step_,
                  .steps = course_.step,
                  .samples_seen = course_.samples_seen,
                  .telemetry = telemetry};
  if (course_.loss_steps > 0) summary.train_loss = course_.loss_sum / static_cast<double>(course_.loss_steps);
  for (int rank = 0; rank < world_.size(); ++rank)
    summary.batches.push_back(share(course_.global_batch, rank, world_.size()).count);
  if (status == "done" || status == "stopped") {
    summary.digests = world_.gather(replica_.digest_of_parameters());
    const auto weights = with_prefix(settled_state(), "model.");
    folder_->write(RunFolder::model_file, [&] { return encode_safetensors({weights, {{"format", "pt"}}}); });
  }
  folder_->write(RunFolder::summary_file, [&] { return to_json(world_, summary); });
}

}  // namespace yoke::parallel
