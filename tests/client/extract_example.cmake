# Copies the first cpp block of PAGE to INC, which is left alone if it has that already.
cmake_minimum_required(VERSION 3.25)
file(READ ${PAGE} text)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${text}")
set(code "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT ${INC} CONTENT "@code@" @ONLY)
file(TOUCH ${INC}.stamp)
