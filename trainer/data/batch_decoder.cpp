#include "trainer/data/batch_decoder.hpp"

#include <cstring>

#include "trainer/data/reading.hpp"

namespace yoke::trainer {
namespace {

std::vector<int> own_and_spare_cpus(const World& world) {
  const auto& self = world.members()[world.rank()];
  auto cpus = self.cpus;
  cpus.insert(cpus.end(), self.spare_cpus.begin(), self.spare_cpus.end());
  return cpus;
}

}  // namespace

BatchDecoder::BatchDecoder(World& world, const Dataset& data)
    : world_(world), data_(data), pool_(own_and_spare_cpus(world)) {}

std::string BatchDecoder::failure() {
  const std::lock_guard lock(failure_mutex_);
  return failure_;
}

std::string BatchDecoder::attempt(std::int64_t sample, const std::function<void()>& read) {
  // After one failure the job is ending, and each further file would only wait for its own retries.
  if (!failure().empty()) return {};
  std::string failed;
  try {
    read();
  } catch (const ReadFailure& error) {
    failed = error.what();
  } catch (const std::bad_alloc&) {
    failed = "there is not enough memory to decode " + data_.files->path(sample);
  } catch (const std::exception& error) {
    return error.what();
  }
  const std::lock_guard lock(failure_mutex_);
  if (failure_.empty()) failure_ = failed;
  return {};
}

void BatchDecoder::submit(Samples samples, const Augmenter& augmenter,
                          std::shared_ptr<std::uint8_t> pixels) {
  const auto count = samples.size();
  // The threads share it, since clear() may drop a batch that they are still working on.
  const auto work = std::make_shared<Work>();
  work->samples = std::move(samples);
  work->pixels = std::move(pixels);
  work->errors.resize(count);
  for (const auto sample : work->samples) work->views.push_back(augmenter.view_of(sample));
  auto done = pool_.for_each(count, [this, work](std::size_t i) {
    const auto sample = work->samples[i];
    auto* image = work->pixels.get() + i * data_.shape.size();
    work->errors[i] = attempt(sample, [&] { data_.files->load(sample, work->views[i], image); });
    if (!failure().empty()) work->incomplete = true;
    world_.progress();
  });
  queue_.emplace_back(work, std::move(done));
}

std::string BatchDecoder::try_files(const Samples& samples) {
  std::vector<std::string> errors(samples.size());
  const auto check = [&](std::size_t i) {
    errors[i] = attempt(samples[i], [&] { data_.files->check(samples[i]); });
    world_.progress();
  };
  pool_.for_each(samples.size(), check).get();
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (!errors[i].empty()) bad_files_[samples[i]] = errors[i];
  }
  return failure();
}

std::string BatchDecoder::wait(std::size_t batches) {
  for (std::size_t i = 0; i < std::min(batches, queue_.size()); ++i) queue_[i].second.wait();
  return failure();
}

Samples BatchDecoder::take() {
  auto [work, done] = std::move(queue_.front());
  queue_.pop_front();
  done.get();
  if (work->incomplete) throw ReadFailure(failure());
  auto* pixels = work->pixels.get();
  const auto bytes = static_cast<std::size_t>(data_.shape.size());
  Samples readable;
  for (std::size_t i = 0; i < work->samples.size(); ++i) {
    if (!work->errors[i].empty()) {
      bad_files_[work->samples[i]] = work->errors[i];
      continue;
    }
    if (readable.size() != i) {
      std::memcpy(pixels + readable.size() * bytes, pixels + i * bytes, bytes);
    }
    readable.push_back(work->samples[i]);
  }
  return readable;
}

}  // namespace yoke::trainer
