// Shares a step's work with threads that the caller lends. A thread that comes late takes less.

#include "engine.h"

#if defined(__unix__) || defined(__APPLE__)
#include <sched.h>
#else
static void sched_yield(void) {}
#endif

// A job's fields are read only after a piece is won, and stay put until every piece is finished.
static bool run_a_piece(Team *team, size_t thread) {
  size_t untaken = atomic_load(&team->untaken);
  do {
    if (untaken == 0) return false;
  } while (!atomic_compare_exchange_weak(&team->untaken, &untaken, untaken - 1));
  team->job(team->context, team->pieces - untaken, thread);
  atomic_fetch_add(&team->finished, 1);
  return true;
}

void tw_share(Team *team, Job *job, const void *context, size_t pieces) {
  if (pieces == 1 || !atomic_load(&team->open)) {
    for (size_t piece = 0; piece < pieces; piece++) job(context, piece, 0);
    return;
  }
  team->job = job;
  team->context = context;
  team->pieces = pieces;
  atomic_store(&team->finished, 0);
  atomic_store(&team->untaken, pieces);
  while (run_a_piece(team, 0)) continue;
  while (atomic_load(&team->finished) < pieces) sched_yield();
}

void tw_help_team(Team *team, size_t thread) {
  while (atomic_load(&team->open))
    if (!run_a_piece(team, thread)) sched_yield();
}
