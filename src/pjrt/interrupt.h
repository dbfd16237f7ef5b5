// Waiting in a way that hlow_engine_options' `interrupted` can end.
#pragma once

#include "pjrt/engine.h"

// Starts a thread that takes no signals. False if there can be no more threads.
bool worker_start(pthread_t *thread, void *(*work)(void *), void *context);
// Joins it, or gives false and leaves it running if the engine's owner interrupts first.
bool worker_await(const Engine *engine, pthread_t thread);
