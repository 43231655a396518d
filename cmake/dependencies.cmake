# The system's libraries. Nothing is downloaded.

find_package(PkgConfig REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.1)
pkg_check_modules(pmix REQUIRED IMPORTED_TARGET pmix>=4)
pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx>=1.10)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Boost CONFIG REQUIRED COMPONENTS program_options)
find_package(ZLIB REQUIRED)
find_path(SLURM_INCLUDE_DIR slurm/spank.h REQUIRED)
