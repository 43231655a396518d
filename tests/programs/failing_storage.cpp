// A library for LD_PRELOAD that makes storage fail. These variables direct it:
//
//     FAIL_CALL    read, which includes pread, or readdir; or open, which is only logged
//     FAIL_PATH    a pattern, as for fnmatch(), of the full paths on which that call fails
//     FAIL_ERRNO   the error's number
//     FAIL_AFTER   how many such calls of a process succeed first
//     FAIL_TIMES   how many then fail, if not all
//     FAIL_LOG     a file that gets a line for each failure

#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace {

std::string setting(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

bool fails(const char* call, int descriptor) {
  static std::atomic<long> calls = 0;
  if (setting("FAIL_CALL") != call) return false;
  std::error_code error;
  const auto path =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), error);
  if (fnmatch(setting("FAIL_PATH").c_str(), path.c_str(), 0) != 0) return false;
  const long number = calls++ - std::stol(setting("FAIL_AFTER", "0"));
  if (number < 0 || number >= std::stol(setting("FAIL_TIMES", "1000000"))) return false;
  std::ofstream(setting("FAIL_LOG", "/dev/null"), std::ios::app) << path.string() << '\n';
  errno = std::stoi(setting("FAIL_ERRNO"));
  return true;
}

template <class Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// The assembler names keep these apart from the declarations in libc's headers.
ssize_t failing_read(int descriptor, void* into, size_t bytes) __asm__("read");
ssize_t failing_pread(int descriptor, void* into, size_t bytes, off_t at) __asm__("pread");
int logged_open(const char* path, int flags, mode_t mode) __asm__("open");
dirent* failing_readdir(DIR* folder) __asm__("readdir");
dirent* failing_readdir64(DIR* folder) __asm__("readdir64");

ssize_t failing_read(int descriptor, void* into, size_t bytes) {
  static auto* const next = original<decltype(failing_read)>("read");
  return fails("read", descriptor) ? -1 : next(descriptor, into, bytes);
}

ssize_t failing_pread(int descriptor, void* into, size_t bytes, off_t at) {
  static auto* const next = original<decltype(failing_pread)>("pread");
  return fails("read", descriptor) ? -1 : next(descriptor, into, bytes, at);
}

int logged_open(const char* path, int flags, mode_t mode) {
  static auto* const next = original<decltype(logged_open)>("open");
  const int descriptor = next(path, flags, mode);
  if (descriptor >= 0) fails("open", descriptor);
  return descriptor;
}

dirent* failing_readdir(DIR* folder) {
  static auto* const next = original<decltype(failing_readdir)>("readdir");
  return fails("readdir", dirfd(folder)) ? nullptr : next(folder);
}

dirent* failing_readdir64(DIR* folder) { return failing_readdir(folder); }
