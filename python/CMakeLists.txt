# With build/python on PYTHONPATH, a checkout's package can be imported without installing it.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/yoke ${PROJECT_BINARY_DIR}/python/yoke SYMBOLIC)
