#include "slurm/program.hpp"

#include <elf.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>

namespace yoke::slurm {

namespace {

template <class T>
T read_at(std::ifstream& file, std::uint64_t offset) {
  T value{};
  file.seekg(static_cast<std::streamoff>(offset))
      .read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

}  // namespace

bool built_on_yoke(const std::string& program, const Environment& environment) {
  std::ifstream file(find_program(program, environment).value_or(""), std::ios::binary);
  const auto header = read_at<Elf64_Ehdr>(file, 0);
  if (!std::equal(ELFMAG, &ELFMAG[SELFMAG], header.e_ident) ||
      header.e_ident[EI_CLASS] != ELFCLASS64) {
    return false;
  }
  const auto section = [&](std::uint64_t i) {
    return read_at<Elf64_Shdr>(file, header.e_shoff + i * sizeof(Elf64_Shdr));
  };
  for (int i = 0; i < header.e_shnum && file; ++i) {
    const auto dynamic = section(i);
    if (dynamic.sh_type != SHT_DYNAMIC) continue;
    const auto strings = section(dynamic.sh_link).sh_offset;
    for (std::uint64_t at = 0; at < dynamic.sh_size && file; at += sizeof(Elf64_Dyn)) {
      const auto entry = read_at<Elf64_Dyn>(file, dynamic.sh_offset + at);
      if (entry.d_tag != DT_NEEDED) continue;
      const auto name = read_at<std::array<char, 10>>(file, strings + entry.d_un.d_val);
      if (std::string_view(name.data(), name.size()) == "libyoke.so") return true;
    }
  }
  return false;
}

}  // namespace yoke::slurm
