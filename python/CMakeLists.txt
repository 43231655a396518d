# With build/python on PYTHONPATH, a checkout's package can be imported without installing it.
set(package ${PROJECT_BINARY_DIR}/python/yoke)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/yoke yoke/*.py yoke/*.typed)
foreach(module ${modules})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/yoke/${module} ${package}/${module} SYMBOLIC)
endforeach()

# The binding is for a Python whose PyTorch is the LibTorch of this build.
if(NOT YOKE_TRAINER)
  return()
endif()
torch_of_python(its_torch ${YOKE_PYTHON})
file(REAL_PATH "${its_torch}/lib/libtorch_cpu.so" its_library)
file(REAL_PATH ${YOKE_TORCH}/lib/libtorch_cpu.so our_library)
if(NOT SKBUILD AND NOT its_library STREQUAL our_library)
  message(NOTICE "${YOKE_PYTHON} does not import this PyTorch, so yoke.DataParallel is not built")
  return()
endif()
find_program(Python_EXECUTABLE ${YOKE_PYTHON})
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(SKBUILD AND NOT Python_FOUND)
  message(FATAL_ERROR "Python's headers were not found (Debian's python3-dev)")
elseif(NOT Python_FOUND)
  message(NOTICE "Python's headers were not found, so yoke.DataParallel is not built")
  return()
endif()

Python_add_library(_core MODULE WITH_SOABI binding/module.cpp)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package}
  CXX_VISIBILITY_PRESET hidden)
target_link_libraries(_core PRIVATE yoke_torch ${YOKE_TORCH}/lib/libtorch_python.so)

if(SKBUILD)
  # pip puts the package in PREFIX/lib/pythonX.Y/site-packages/yoke, and the rest in PREFIX.
  set_property(TARGET _core APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../../../lib)
  install(TARGETS _core DESTINATION ${SKBUILD_PLATLIB_DIR}/yoke)
endif()
