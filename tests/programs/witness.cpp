// A library that notes, in the file that WITNESS_LOG names, the user ids of each process that loads
// it. It also claims to be a plugin for Slurm 17.11.

#include <unistd.h>

#include <cstdlib>
#include <fstream>

extern "C" {
extern const unsigned int plugin_version;
const unsigned int plugin_version = 17U << 16U | 11U << 8U;
}

[[gnu::constructor]] static void testify() {
  uid_t real = 0;
  uid_t effective = 0;
  uid_t saved = 0;
  getresuid(&real, &effective, &saved);
  if (const char* log = std::getenv("WITNESS_LOG")) {
    std::ofstream(log, std::ios::app) << real << ' ' << effective << ' ' << saved << '\n';
  }
}
