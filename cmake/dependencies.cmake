# This file finds the system's libraries. Nothing is downloaded.

find_package(PkgConfig REQUIRED)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.1)
pkg_check_modules(pmix REQUIRED IMPORTED_TARGET pmix>=4.1.3) # Older ones lack PMIx_Info_load.
pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx>=1.10)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Boost CONFIG REQUIRED COMPONENTS program_options)
find_package(ZLIB REQUIRED)
find_path(SLURM_INCLUDE_DIR slurm/spank.h)

# A conda environment's libraries need its C++ runtime, which may be newer than the compiler's.
# This function sets `result` to the first newer runtime under the given prefixes, or to nothing.
function(find_newer_cxx_runtime result)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
    OUTPUT_VARIABLE own OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(REAL_PATH ${own} own)
  string(REGEX MATCH "[0-9.]+$" own ${own})
  set(${result} "" PARENT_SCOPE)
  foreach(prefix ${ARGN})
    if(EXISTS ${prefix}/lib/libstdc++.so.6)
      file(REAL_PATH ${prefix}/lib/libstdc++.so.6 theirs)
      string(REGEX MATCH "[0-9.]+$" theirs ${theirs})
      if(theirs STRGREATER own)
        set(${result} ${prefix}/lib/libstdc++.so.6 PARENT_SCOPE)
        return()
      endif()
    endif()
  endforeach()
endfunction()

find_newer_cxx_runtime(cxx_runtime ${CMAKE_PREFIX_PATH})
