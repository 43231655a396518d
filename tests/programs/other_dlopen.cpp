// To be preloaded: stands between a program and dlopen(), as later releases of UCX do. $ORIGIN is
// then this library's.

#include <dlfcn.h>

void* dlopen(const char* file, int mode) noexcept {
  void* volatile module =
      reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"))(file, mode);  // no tail call
  return module;
}
