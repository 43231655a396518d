#include "base/cache.hpp"

#include <set>
#include <thread>

#include "tests/unit/catch.hpp"
#include "tests/unit/scratch.hpp"

namespace yoke {

TEST_CASE("writers that race for an entry of the cache all adopt one value") {
  const Scratch scratch;
  std::vector<std::string> adopted(8);
  {
    std::vector<std::jthread> writers;
    for (std::size_t i = 0; i < adopted.size(); ++i) {
      writers.emplace_back([&, i] {
        adopted[i] = Cache(scratch.path() / "new").keep("key", std::string(50'000, char('a' + i)));
      });
    }
  }
  CHECK(std::set(adopted.begin(), adopted.end()).size() == 1);
  CHECK(Cache(scratch.path() / "new").find("key") == adopted[0]);
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.path() / "new"), {}) == 1);
}

TEST_CASE("an entry that is damaged, or is another key's, is made anew") {
  const Scratch scratch;
  Cache cache(scratch.path());
  // These two keys have the same CRC-32, and so the same file.
  cache.keep("plumless", "first");
  CHECK_FALSE(cache.find("buckeroo"));
  CHECK(cache.keep("buckeroo", "second") == "second");
  const auto file = std::filesystem::directory_iterator(scratch.path())->path();
  for (const std::uintmax_t lost : {1, 12}) {
    REQUIRE(cache.find("buckeroo") == "second");
    std::filesystem::resize_file(file, std::filesystem::file_size(file) - lost);
    CHECK_FALSE(cache.find("buckeroo"));
    CHECK(cache.keep("buckeroo", "second") == "second");
  }
  CHECK(cache.failure().empty());
}

TEST_CASE("a cache that cannot be written gives the value back, and says why") {
  const Scratch scratch;
  scratch.write("file", "");
  Cache cache(scratch.path() / "file/below");
  CHECK(cache.keep("key", "value") == "value");
  CHECK_THAT(cache.failure(), contains("file/below: Not a directory"));
}

}  // namespace yoke
