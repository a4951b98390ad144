add_executable(released_api released_api.cc)
target_link_libraries(released_api PRIVATE gpuferry::client)
gpuferry_precompile(wire released_api)
