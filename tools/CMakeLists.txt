add_executable(yoke_tool main.cpp plan_command.cpp)
set_target_properties(yoke_tool PROPERTIES OUTPUT_NAME yoke)
target_link_libraries(yoke_tool PRIVATE yoke_slurm yoke_discovery Boost::program_options nlohmann_json::nlohmann_json)
