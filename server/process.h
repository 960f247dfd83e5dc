// Settings and signals that belong to the whole server process.
#pragma once

#include <stop_token>

namespace embag {

// Tunes the allocator and the libraries, and sends logs to standard output. Call it first.
void ConfigureProcess();

// Each of malloc's arenas keeps the memory that it has freed, and by default every thread that only
// waits for a GPU or for shards would get one. Call it before any other thread starts.
void ShareFreedMemory(int working_threads);

// Stopped by SIGTERM or SIGINT. Call it before any other thread starts.
std::stop_source StopOnSignal();

void WaitUntilStopped(const std::stop_token& stop);

// Exits without running destructors: the metrics server's takes two seconds to stop its threads.
[[noreturn]] void ExitNow(int status);

}  // namespace embag
