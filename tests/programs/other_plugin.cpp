// Another site plugin, whose options yrun must pass on without knowing them.

#include <initializer_list>

extern "C" {
#include <slurm/spank.h>

extern const char plugin_name[];
extern const char plugin_type[];
extern const unsigned int plugin_version;
extern const unsigned int spank_plugin_version;
SPANK_PLUGIN(other, 1)
}

int slurm_spank_init(spank_t spank, int /*count*/, char** /*arguments*/) {
  const auto text = [](const char* constant) { return const_cast<char*>(constant); };
  const auto accept = [](int, const char*, int) { return 0; };
  static spank_option image{text("box-image"), text("NAME"), text("takes a value"), 1, 0, accept};
  static spank_option writable{text("box-writable"), nullptr, text("takes none"), 0, 1, accept};
  static spank_option home{text("box-home"), text("DIR"), text("may take one"), 2, 2, accept};
  for (auto* option : {&image, &writable, &home}) spank_option_register(spank, option);
  return 0;
}
