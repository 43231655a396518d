// Seeded mutations of good inputs. A reader may accept or refuse each, and must not crash, hang or
// throw anything else. Under the address preset, it must also stay within its memory.
// YOKE_FUZZ_ROUNDS makes the run longer.

#include <zlib.h>

#include <functional>

#include "base/text.hpp"
#include "runtime/torch/io/safetensors_header.hpp"
#include "slurm/gpus.hpp"
#include "slurm/request.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch.hpp"
#include "tools/scale/spreadsheet.hpp"
#include "trainer/cli/options.hpp"
#include "trainer/data/arrays.hpp"
#include "trainer/data/image.hpp"
#include "trainer/data/jpeg_huffman.hpp"
#include "trainer/data/shards.hpp"
#include "trainer/data/table_listing.hpp"
#include "trainer/exported/archive.hpp"
#include "trainer/exported/program.hpp"

using namespace yoke;
using namespace std::string_literals;

namespace {

void mutate(std::string& text, Random& random) {
  static const Words tokens{"\0"s,
                            "\xff\xff\xff\xff",
                            "\x7f\xff\xff\xff",
                            "-1",
                            "99999999999999999999",
                            "[",
                            "]",
                            ",",
                            "-",
                            "=",
                            "\"",
                            "(x",
                            "\n",
                            "{",
                            ":",
                            " ",
                            "1e999"};
  const auto place = [&] {
    return static_cast<std::size_t>(random.below(
        random.below(2) == 0 ? std::ssize(text) + 1 : std::min<long>(std::ssize(text), 40) + 1));
  };
  const auto at = place();
  const auto& token = tokens[random.below(std::ssize(tokens))];
  switch (random.below(6)) {
    case 0:
      text.resize(at);
      break;
    case 1:
      text.erase(at, random.below(8));
      break;
    case 2:
      text.insert(at, token);
      break;
    case 3:
      text.replace(at, token.size(), token);
      break;
    case 4:
      text.insert(at, text.substr(place(), random.below(32)));
      break;
    default:
      text.replace(
          at, 1, 1,
          static_cast<char>(random.below(2) == 0 ? random.below(256) : '0' + random.below(10)));
  }
}

void fuzz(const std::string& good, const std::function<void(const std::string&)>& read) {
  const char* wanted = std::getenv("YOKE_FUZZ_ROUNDS");
  const int rounds = to_count(wanted == nullptr ? "" : wanted).value_or(1500);
  REQUIRE_NOTHROW(read(good));
  int refused = 0;
  for (int round = 0; round < rounds; ++round) {
    Random random({static_cast<std::uint64_t>(round)});
    auto input = good;
    for (auto changes = random.below(3); changes >= 0; --changes) mutate(input, random);
    INFO("round " << round);
    try {
      read(input);
    } catch (const std::invalid_argument&) {
      ++refused;
    }
  }
  // Both sides of the reader were reached.
  CHECK(refused > 0);
  CHECK(refused < rounds);
}

void read_all(const std::optional<trainer::Arrays>& arrays) {
  if (!arrays) return;
  REQUIRE(arrays->stored * arrays->shape.size() < 1 << 22);  // or a header's claim was believed
  std::vector<std::uint8_t> pixels(arrays->stored * arrays->shape.size());
  std::vector<std::int32_t> labels(arrays->stored);
  arrays->read(pixels.data(), labels.data(), [] {});
}

std::string gzipped(const std::string& bytes, const Scratch& scratch) {
  const auto path = scratch.path() / ".gz";
  auto* file = gzopen(path.c_str(), "wb");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
  return read_file(path).value_or("");
}

}  // namespace

TEST_CASE("fuzz: IDX") {
  const Scratch scratch;
  const auto images = "\0\0\x08\x03\0\0\0\x03\0\0\0\x04\0\0\0\x04"s + std::string(48, 'x');
  const auto labels = "\0\0\x08\x01\0\0\0\x03\0\x01\x02"s;
  const auto read = [&](const std::string& image_file, const std::string& label_file) {
    scratch.write("train-images", image_file);
    scratch.write("train-labels", label_file);
    read_all(trainer::find_idx(scratch.path()));
  };
  fuzz(images, [&](const auto& input) { read(input, labels); });
  fuzz(labels, [&](const auto& input) { read(images, input); });
  fuzz(images, [&](const auto& input) { read(gzipped(input, scratch), labels); });
  fuzz(gzipped(images, scratch), [&](const auto& input) { read(input, labels); });
}

TEST_CASE("fuzz: the fast Huffman decoder agrees with libjpeg's, or gives way to it") {
  using trainer::Huffman;
  const auto outcome = [](const std::string& file, Huffman huffman) -> std::string {
    try {
      const auto image = trainer::decode_jpeg(file, 1 << 16, huffman);
      return {image.rgb.begin(), image.rgb.end()};
    } catch (const std::runtime_error& error) {
      return error.what();
    } catch (const trainer::IrregularJpeg&) {
      throw std::invalid_argument("irregular");
    }
  };
  for (const std::string name : {"standard-tables.jpg", "restarts.jpg"}) {
    const auto file = read_file(YOKE_FIXTURES "/jpeg/" + name).value_or("");
    fuzz(file, [&](const auto& input) {
      const auto fast = outcome(input, Huffman::fast);
      REQUIRE((fast == outcome(input, Huffman::of_libjpeg)));
      if (fast.size() != 75 * 43 * 3) throw std::invalid_argument(fast);
    });
  }
}

TEST_CASE("fuzz: an exported model") {
  namespace exported = trainer::exported;
  const auto file =
      read_file(YOKE_FIXTURES "/exported-run-format-1/program-bc9a0db5.pt2").value_or("");
  const auto good = exported::unpack(file);
  fuzz(file, [&](const auto& input) {
    const auto archive = exported::unpack(input);
    REQUIRE((archive.program == good.program && archive.tensors == good.tensors));
  });
  fuzz(good.program, [](const auto& input) {
    const auto program = exported::parse_program(input);
    for (const auto output : program.training.outputs) {
      REQUIRE(output.index < program.training.slots);
    }
  });
}

TEST_CASE("fuzz: a shard, and a table of labels") {
  const Scratch scratch;
  const auto folder = scratch.path().string();
  for (const char* name : {"0.jpg", "1.jpg"}) scratch.write(name, "a picture");
  scratch.write("0.cls", "7\n");
  scratch.write("1.json", R"({"label": "cat"})");
  REQUIRE(capture({"sh", "-c", "cd " + folder + " && tar -b1 -cf good 0.* 1.*"},
                  current_environment(), std::chrono::seconds(60)));
  fuzz(read_file(folder + "/good").value(), [&](const auto& input) {
    scratch.write("shard", input);
    const auto index = trainer::index_archive(folder + "/shard", [] {});
    for (const auto& [name, extent] : index.images) {
      REQUIRE(extent.offset + extent.size <= std::ssize(input));
    }
    trainer::list_shards("shard", {trainer::shard_of("shard", index, true)}, true);
  });
  fuzz("Pets\nid,\"label\",split\n0,cat,train\n1.jpg,cat,val\n", [&](const auto& input) {
    scratch.write("labels.csv", input);
    trainer::list_table({folder + "/labels.csv"});
  });
}

TEST_CASE("fuzz: CIFAR") {
  const Scratch scratch;
  fuzz(std::string(std::size_t{2} * 3073, '\x01'), [&](const auto& input) {
    scratch.write("data_batch_1.bin", input);
    scratch.write("batches.meta.txt", input.substr(0, 60));
    read_all(trainer::find_cifar(scratch.path()));
  });
}

TEST_CASE("fuzz: safetensors") {
  const std::string data(24, 'x');
  const auto file = files::format_safetensors(
      {{{"a", "F32", {2, 3}, data}, {"b", "I64", {3}, data}}, {{"k", "v"}}});
  const auto read = [](const std::string& input) {
    for (const auto& tensor : files::parse_safetensors(input).tensors) {
      REQUIRE(tensor.bytes.data() + tensor.bytes.size() <= input.data() + input.size());
    }
  };
  fuzz(file, read);
  // With the length kept right, so that the header itself is reached.
  fuzz(file.substr(8, file.size() - 8 - 48), [&](const auto& header) {
    const std::uint64_t length = header.size();
    read(std::string(reinterpret_cast<const char*>(&length), 8) + header + data + data);
  });
}

TEST_CASE("fuzz: the config file and synthetic data") {
  fuzz(
      "lr = 0.1\r\nmodel: mlp # x\ngpu-memory-limit = '2G'\naugment=crop,flip\ncheckpoint-every "
      "10m\nsync-bn\n",
      [](const auto& input) { trainer::interpret(trainer::parse_config(input, "f")); });
  fuzz("3x8x8:10:64", [](const auto& input) { trainer::synthetic(input); });
}

TEST_CASE("fuzz: a table of hours or of images a second") {
  const auto read = [](const std::string& input) {
    tools::study(tools::parse_spreadsheet(input, "f").measured, {}, 0.75);
  };
  fuzz("GPUs;\"Hours\"\r\n1;53\r\n2;26,5\r\n4;16:30\r\n8;13 h\r\n", read);
  fuzz("GPU scaling\nnodes,total GPUs,note,img/s\n1,1,\"a,\n\"\"b\",950\n1,2,,1800\n2,4,c,3500\n",
       read);
  fuzz(
      "\xFF\xFE"
      "1\0 \0005\0\n\0008\0 \0001\0"s,
      read);
}

TEST_CASE("fuzz: Slurm's command line and lists") {
  const slurm::Site site{{"pmix"}, true, {{"n", 16, {{"a", 4}}, 2, 1000}}};
  fuzz("-lN2 --gres=gpu:a:4,x:1 --mem-per-cpu 2G --exclusive -G a:2 --ntasks-per-gpu=2 -K prog -x",
       [&](const auto& input) {
         slurm::request(slurm::parse_srun(words(input), [](auto&) { return false; }), {}, site, {},
                        {});
       });
  fuzz("n[009-011,7],m5,r[1-2]c[0-1]", [](const auto& input) { slurm::expand_hosts(input); });
  fuzz("2(x3),1", [](const auto& input) { slurm::expand_counts(input); });
  // These leave it to srun to refuse what they cannot count.
  const auto count = [](const std::vector<slurm::GpuCount>& gpus) {
    REQUIRE(slurm::total(gpus) >= 0);
    if (slurm::total(gpus) == 0) throw std::invalid_argument("no GPU");
  };
  fuzz("gpu:a100:2(IDX:0,3),scratch:10,gres/gpu=1",
       [&](const auto& input) { count(slurm::gpus_in_gres(input)); });
  fuzz("a100:2,v100:1", [&](const auto& input) { count(slurm::gpus_in_option(input)); });
  fuzz("--plan --ranks-per-gpu=2", [](const auto& input) { slurm::parse_settings(words(input)); });
  fuzz("0-3,8", [](const auto& input) { topology::parse_indexes(input); });
  fuzz(" Nodes=n[1-2] CPU_IDs=0-3 GRES=gpu:a:2(IDX:0,3)",
       [](const auto& input) { slurm::parse_job_nodes(input); });
  const slurm::Inventory driver{
      {{"0000:01:00.0", "GPU-aa", true, {"MIG-cc"}}, {"0000:02:00.0", "GPU-bb", true, {}}}, true};
  fuzz("0,GPU-bb,MIG-cc",
       [&](const auto& input) { slurm::read_grant({{"CUDA_VISIBLE_DEVICES", input}}, driver); });
}
