add_library(yoke_base STATIC
  cache.cpp checksum.cpp durable.cpp last_words.cpp process.cpp text.cpp)
target_link_libraries(yoke_base PUBLIC fmt::fmt ${CMAKE_DL_LIBS} PRIVATE ZLIB::ZLIB)
# The plugin must not come to need zlib.
set_source_files_properties(cache.cpp checksum.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# This library needs only Boost's headers. It is apart so that the plugin and libyoke lack it.
add_library(yoke_csv STATIC csv.cpp)
target_link_libraries(yoke_csv PRIVATE Boost::headers)
