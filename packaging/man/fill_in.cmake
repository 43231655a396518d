# cmake [-Demulator=...] -Dprogram=... -Dsource=... -Dpage=... -P fill_in.cmake
# Replaces each "@help [COMMAND]@" in the source with the program's --help text.

file(READ ${source} text)
string(REGEX MATCHALL "@help[a-z ]*@" marks "${text}")
foreach(mark ${marks})
  string(REGEX REPLACE "@help ?|@" "" command "${mark}")
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env --unset=SLURM_PROCID ${emulator} ${program} ${command} --help
    OUTPUT_VARIABLE help OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  string(REPLACE "\\" "\\e" help "${help}")
  string(REPLACE "-" "\\-" help "${help}")
  string(REPLACE "${mark}" ".nf\n${help}\n.fi" text "${text}")
endforeach()
file(WRITE ${page} "${text}")
