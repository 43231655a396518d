# An installation has three components, which are also the packages:
#   tools    holds the plugin, yrun, yoke and the manual. It needs the Slurm it was built for.
#   runtime  holds libyoke.
#   trainer  holds libyoke_torch and the trainer. It needs the PyTorch it was built with.
# The programs find each other by relative paths, so bin/, lib/ and libexec/ stay side by side.

install(TARGETS yrun yoke_tool DESTINATION bin COMPONENT tools)
install(TARGETS yoke-stage yoke-watch DESTINATION libexec/yoke COMPONENT tools)
install(DIRECTORY ../launcher/watch/python DESTINATION libexec/yoke COMPONENT tools
  PATTERN __pycache__ EXCLUDE)
install(TARGETS yoke DESTINATION lib COMPONENT runtime)
install(TARGETS yoke-network-test DESTINATION libexec/yoke COMPONENT runtime)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/include/yoke DESTINATION include COMPONENT runtime)
if(TARGET yoke_cuda)
  install(TARGETS yoke_cuda DESTINATION lib/yoke COMPONENT runtime)
endif()
if(YOKE_TRAINER)
  install(TARGETS trainer DESTINATION bin COMPONENT trainer)
  install(TARGETS yoke_torch DESTINATION lib COMPONENT trainer)
  install(TARGETS trainer_module DESTINATION lib/yoke COMPONENT trainer)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/torch/include/yoke
    DESTINATION include COMPONENT trainer)
endif()
foreach(module yoke_torch_cuda kernels_cuda)
  if(TARGET ${module})
    install(TARGETS ${module} DESTINATION lib/yoke COMPONENT trainer)
  endif()
endforeach()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(yoke-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/yoke-config.cmake.in yoke-config.cmake @ONLY)
install(FILES
  ${CMAKE_CURRENT_BINARY_DIR}/yoke-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/yoke-config-version.cmake
  ${PROJECT_SOURCE_DIR}/cmake/half_types.cmake
  DESTINATION lib/cmake/yoke COMPONENT runtime)
if(YOKE_TRAINER)
  configure_file(cmake/yoke-torch.cmake.in yoke-torch.cmake @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/yoke-torch.cmake
    DESTINATION lib/cmake/yoke COMPONENT trainer)
endif()

# The prefix is known only when installing.
foreach(file yoke.conf modulefile)
  set(template "${CMAKE_CURRENT_SOURCE_DIR}/${file}.in")
  install(CODE "
    get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}\" ABSOLUTE)
    set(version ${PROJECT_VERSION})
    configure_file(\"${template}\" \"${CMAKE_CURRENT_BINARY_DIR}/${file}\" @ONLY)"
    COMPONENT tools)
endforeach()
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/modulefile
  DESTINATION share/modulefiles/yoke RENAME ${PROJECT_VERSION} COMPONENT tools)

# A program's completion and its man page both take the options from its --help.
function(describe_program target name component)
  set(page ${CMAKE_CURRENT_BINARY_DIR}/${name}.1)
  add_custom_command(OUTPUT ${page}
    COMMAND ${CMAKE_COMMAND} "-Demulator=${CMAKE_CROSSCOMPILING_EMULATOR}"
            -Dprogram=$<TARGET_FILE:${target}>
            -Dsource=${CMAKE_CURRENT_SOURCE_DIR}/man/${name}.1.in
            -Dpage=${page} -P ${CMAKE_CURRENT_SOURCE_DIR}/man/fill_in.cmake
    DEPENDS ${target} man/${name}.1.in man/fill_in.cmake)
  add_custom_target(${name}_page ALL DEPENDS ${page})
  install(FILES ${page} DESTINATION share/man/man1 COMPONENT ${component})
  install(FILES completion.bash
    DESTINATION share/bash-completion/completions RENAME ${name} COMPONENT ${component})
endfunction()

describe_program(yrun yrun tools)
describe_program(yoke_tool yoke tools)
if(YOKE_TRAINER)
  describe_program(trainer trainer trainer)
endif()
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/yoke COMPONENT tools)

# The manual keeps the layout of the sources, so that its links work.
install(FILES ../README.md ../CONTRIBUTING.md ../LICENSE DESTINATION share/doc/yoke COMPONENT tools)
install(DIRECTORY ../docs ../examples ../sbatch_examples DESTINATION share/doc/yoke COMPONENT tools
  PATTERN .* EXCLUDE PATTERN __pycache__ EXCLUDE)

if(TARGET spank_yoke)
  install(TARGETS spank_yoke DESTINATION lib COMPONENT tools)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/yoke.conf DESTINATION share/yoke COMPONENT tools)
  install(FILES man/spank_yoke.8 DESTINATION share/man/man8 COMPONENT tools)
  include(debian.cmake)
endif()
