// Waiting in a way that hlow_engine_options' `interrupted` can end.
#pragma once

#include "pjrt/engine.h"

// Joins a thread, or gives false and leaves it running if the engine's owner interrupts first.
bool worker_await(const Engine *engine, pthread_t thread);
