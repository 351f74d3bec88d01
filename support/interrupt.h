// Lets Ctrl-C stop long work at points where nothing is left half done.
#pragma once

namespace kintile {

/// Installs a function that throws if work should stop. Any thread may call it.
void set_interrupt_check(void (*check)());

/// Runs that function, at most every few milliseconds on each thread.
void poll_interrupt();

}  // namespace kintile
