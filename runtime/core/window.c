#include "runtime/core/window.h"

#include "runtime/core/error.h"
#include "runtime/core/holders.h"
#include "runtime/core/objects.h"
#include "runtime/os/libc.h"

enum { kNoPage = -1 };

int64_t planish_rt_first_block_seen(int64_t position, int64_t window) {
  return position < window ? 0 : (position - window + 1) / kPlanishPagePositions;
}

static int64_t window_page_of(const planish_session* session, int64_t block) {
  return block < session->num_window_blocks ? session->window_table[block] : kNoPage;
}

static bool is_seen_from(int64_t length, int64_t window, int64_t block) {
  return block >= planish_rt_first_block_seen(length, window) && block < blocks_for(length);
}

/* The first block from `block` on whose page can be taken, or kNoPage. One block behind the window stays too, so that
 * going back a few tokens never needs a checkpoint. */
static int64_t next_spare_block(const planish_session* session, int64_t block) {
  const int64_t window = session->window;
  for (; block < planish_rt_first_block_seen(session->sequence_length, window) - 1; ++block) {
    bool is_spare = window_page_of(session, block) != kNoPage;
    for (int64_t i = 0; i < session->num_checkpoints && is_spare; ++i)
      is_spare = !is_seen_from(session->checkpoints[i].length, window, block);
    if (is_spare) return block;
  }
  return kNoPage;
}

/* The result may lie past the pool. */
static int64_t next_free_page(const planish_session* session, int64_t page) {
  for (;; ++page) {
    const planish_holder holder = planish_rt_holder(session, PLANISH_WINDOW_PAGES, page);
    if (holder == kPlanishNobody || holder == kPlanishEmptied) return page;
  }
}

int64_t planish_rt_count_window_pages(const planish_session* session, int64_t blocks) {
  int64_t spare = 0;
  int64_t count = 0;
  for (int64_t block = session->sequence_length / kPlanishPagePositions; block < blocks; ++block) {
    if (window_page_of(session, block) != kNoPage) continue;
    if (spare != kNoPage) spare = next_spare_block(session, spare);
    if (spare == kNoPage) {
      count = next_free_page(session, count) + 1;
    } else {
      ++spare;
    }
  }
  return count;
}

static planish_status widen_window_table(planish_session* session, int64_t columns) {
  if (columns <= session->num_window_blocks) return PLANISH_OK;
  int64_t* table = calloc(2 * columns, sizeof *table);
  if (!table) return planish_rt_fail(PLANISH_OUT_OF_MEMORY, "no memory for a table of %ld pages", columns);
  for (int64_t block = 0; block < 2 * columns; ++block) table[block] = window_page_of(session, block);
  free(session->window_table);
  session->window_table = table;
  session->num_window_blocks = 2 * columns;
  return PLANISH_OK;
}

planish_status planish_rt_assign_window_pages(planish_session* session, int64_t blocks, int64_t columns) {
  PLANISH_TRY(widen_window_table(session, columns));
  int64_t* table = session->window_table;
  int64_t spare = 0;
  int64_t page = 0;
  for (int64_t block = session->sequence_length / kPlanishPagePositions; block < blocks; ++block) {
    if (table[block] != kNoPage) continue;
    if (spare != kNoPage) spare = next_spare_block(session, spare);
    if (spare == kNoPage) {
      page = next_free_page(session, page);
      PLANISH_TRY(planish_rt_set_holder(session, PLANISH_WINDOW_PAGES, page, kPlanishOwnSequence));
      table[block] = page++;
    } else {
      table[block] = table[spare];
      table[spare] = kNoPage;
    }
  }
  return PLANISH_OK;
}

void planish_rt_trim_window_pages(planish_session* session) {
  for (int64_t block = blocks_for(session->sequence_length); block < session->num_window_blocks; ++block) {
    if (session->window_table[block] == kNoPage) continue;
    session->holders[PLANISH_WINDOW_PAGES][session->window_table[block]] = kPlanishNobody;
    session->window_table[block] = kNoPage;
  }
}

bool planish_rt_has_window_at(const planish_session* session, int64_t length) {
  const int64_t window = session->window;
  for (int64_t block = planish_rt_first_block_seen(length, window); window > 0 && block < blocks_for(length); ++block) {
    if (window_page_of(session, block) == kNoPage) return false;
  }
  return true;
}

planish_status planish_rt_find_window_page(const planish_session* session, int64_t position, int64_t* page) {
  PLANISH_REQUIRE(session);
  PLANISH_REQUIRE(page);
  PLANISH_TRY(planish_rt_check_index("position", position, session->sequence_length));
  const int64_t block = position / kPlanishPagePositions;
  *page = session->window > 0 ? window_page_of(session, block) : block;
  return PLANISH_OK;
}
